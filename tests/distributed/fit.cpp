#include "distributed/ranks.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;
using namespace stepgrad::quant;

TEST_CASE("all ranks take the fit of rank 0, whatever batches they have") {
  manual_seed(0);
  nn::Sequential net(nn::Linear(8, 8), nn::ReLU(), nn::Linear(8, 3));
  const Tensor x = own(randn({96, 8}));
  prepare(net, presets::lsq_plus(3, 4));
  calibrate(net, [&] { net(x); });
  const StateDict before = copy_of(net.state_dict());
  fit_ranges(net, [&] { net(x); });
  fit_weights(net, [&] { net(x); });
  CHECK_FALSE(identical(net.state_dict(), before));
  CHECK(same_on_all_ranks(net.state_dict()));
}

TEST_CASE("layers that are divided among the ranks are fitted as whole ones") {
  manual_seed(0);
  nn::Sequential single(nn::Linear(8, 7), nn::ReLU(), nn::Linear(7, 3, {.bias = false}));
  nn::Sequential net(
      nn::ColumnParallelLinear(single[0].as<nn::Linear>(), {.gather_output = false}), nn::ReLU(),
      nn::RowParallelLinear(single[2].as<nn::Linear>(), {.input_is_parallel = true}));
  const Tensor x = randn({64, 8});
  const auto fit = [&](nn::Layer& model) {
    prepare(model, presets::lsq_plus(3, 8));
    calibrate(model, [&] { model(x); });
    CHECK(fit_weights(model, [&] { model(x); }).size() == 2);
    model.eval();
    return model(x);
  };
  const Tensor expected = alone([&] { return fit(single); });
  CHECK(close(fit(net), expected, 1e-4));
}
