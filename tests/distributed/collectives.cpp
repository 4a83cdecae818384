#include <cstdlib>

#include "distributed/ranks.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;
using namespace stepgrad::distributed;

TEST_CASE("the job has the ranks that were launched, and Alone hides them") {
  const char* launched = std::getenv("STEPGRAD_TEST_RANKS");
  CHECK(size() == (launched != nullptr ? std::stoi(launched) : 1));
  CHECK(identical(all_gather(full({1}, rank())), arange(size())));
  CHECK(alone(size) == 1);
  CHECK(alone(rank) == 0);
  CHECK(alone([] { return all_reduce(ones({})).item(); }) == 1);
}

TEST_CASE("all_reduce combines the ranks' values and leaves its input alone") {
  const int ranks = size();
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Int64}) {
    const auto pair = [&](int a, int b) { return cast(tensor<int64_t>({a, b}), dtype); };
    const Tensor x = pair(rank() + 1, -rank());
    CHECK(identical(all_reduce(x), pair(ranks * (ranks + 1) / 2, -ranks * (ranks - 1) / 2)));
    CHECK(identical(all_reduce(x, Reduce::Min), pair(1, 1 - ranks)));
    CHECK(identical(all_reduce(x, Reduce::Max), pair(ranks, 0)));
    CHECK(identical(x, pair(rank() + 1, -rank())));
  }
  CHECK(fails([] { all_reduce(zeros({2}, DType::UInt8)); }, {"all_reduce", "uint8"}));
}

TEST_CASE("collectives pair elements by index, however each rank lays them out") {
  const Tensor x = reshape(arange(6), {2, 3});
  const Tensor by_columns = transpose(tensor(transpose(x, 0, 1).to_vector(), {3, 2}), 0, 1);
  const Tensor mine = rank() == 0 ? by_columns : x;
  CHECK(identical(all_reduce(mine), x * size()));
  CHECK(identical(broadcast(mine + rank()), x));
}

TEST_CASE("all_gather joins uneven and empty shares") {
  for (const int64_t count : {7, 1}) {
    const Tensor x = cast(reshape(arange(2 * count), {2, count}), DType::Int8);
    CHECK(identical(all_gather(own(x, 1), -1), x));
    const int64_t mine = own(x, 1).size(1);
    CHECK(mine == count / size() + (rank() < count % size()));
  }
}

TEST_CASE("ranks that make different calls all get an error, and can go on") {
  if (size() == 1) return;
  const bool first = rank() == 0;
  const std::vector<std::string> message = {"another is elsewhere"};
  CHECK(fails([&] { all_reduce(zeros({first ? 2 : 3})); }, message));
  CHECK(fails([&] { all_reduce(zeros({2}), first ? Reduce::Min : Reduce::Max); }, message));
  CHECK(fails([&] { first ? barrier() : void(broadcast(zeros({2}))); }, message));
  CHECK(all_reduce(ones({})).item() == size());
}

TEST_CASE("a file that rank 0 cannot write is an error on every rank") {
  const SharedFile file;
  const std::filesystem::path nowhere = file.path / "absent";
  nn::Linear layer(2, 2);
  CHECK(fails([&] { Checkpoint({{"model", layer}}).save(nowhere); }, {"absent", "cannot write"}));
  CHECK(fails([&] { quant::save(layer, nowhere); }, {"absent", "cannot write"}));
  CHECK(all_reduce(ones({})).item() == size());
}
