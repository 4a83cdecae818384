#include <stepgrad/autograd/profiler.hpp>

#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

TEST_CASE("a profiler has a row for each op of each layer, and none for the ops within them") {
  nn::Sequential model(nn::Linear(4, 3), nn::Softmax());
  optim::SGD sgd(model.parameters());
  const Tensor x = randn({2, 4});
  model(x);

  const Profiler profiler;
  for (int step = 0; step < 3; ++step) {
    backward(sum(model(x)));
    sgd.step();
  }
  std::map<std::string, ProfileRow> rows;
  for (const ProfileRow& row : profiler.rows()) rows[row.layer + ":" + row.op] = row;
  CHECK(rows.size() == 4);
  for (const char* name : {"0:linear", "1:softmax", ":sum", ":optimizer step"})
    CHECK(rows.at(name).calls == 3);
  CHECK(rows.at("0:linear").backward_ms > 0);
  CHECK(rows.at(":optimizer step").backward_ms == 0);
  CHECK(to_string(profiler).find("softmax") != std::string::npos);
}

TEST_CASE("an inner profiler takes over until it ends, also after an op has thrown") {
  const Profiler outer;
  {
    const Profiler inner;
    CHECK(fails([] { zeros({2}) + zeros({3}); }, {"add"}));
    exp(zeros({2}));
    CHECK(inner.rows().size() == 2);
  }
  abs(zeros({2}));
  REQUIRE(outer.rows().size() == 1);
  CHECK(outer.rows()[0].op == "abs");
}

}  // namespace
}  // namespace stepgrad::testing
