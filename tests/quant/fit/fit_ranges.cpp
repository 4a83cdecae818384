#include "quant/fit/fit_cases.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;
using namespace stepgrad::quant;

namespace {

// The values of the lowest and the highest code of an unsigned grid.
std::pair<double, double> ends_of(const Grid& grid) {
  const double zero = std::nearbyint(grid.zero_points.item());
  return {-zero * grid.scales.item(), (grid.format.highest() - zero) * grid.scales.item()};
}

}  // namespace

TEST_CASE("fit_ranges: what hardswish makes 0 no longer stretches the range before it") {
  const Spec spec{kUInt8, per_tensor(), Offset::ZeroPoint};
  for (const QuanterFactory& kind : {lsq(spec), min_max_observer(spec), mse_observer(spec),
                                     percentile_observer(spec), moving_average_observer(spec)}) {
    manual_seed(0);
    nn::Sequential net(Stub(), nn::Hardswish(), nn::Linear(8, 4));
    const Tensor x = concat({rand({256, 7}) * 6 - 3, rand({256, 1}) * -100}, 1);
    const Tensor wanted = outputs_of(net, x);
    prepare(net, {.rules = {{by_name("0"), kind}}});
    calibrate_on(net, x);
    REQUIRE(ends_of(quanter_at(net, "0.quanter").grid()).first < -90);
    fit_ranges(net, feeding(net, x));
    const auto ends = ends_of(quanter_at(net, "0.quanter").grid());
    CHECK(ends.first > -5);
    CHECK(ends.first < -2.9);
    CHECK(ends.second == doctest::Approx(3).epsilon(0.1));
    convert(net);
    // Steps of 8 / 255 have errors of 0.009, which weights below 1 / sqrt(8) do not enlarge.
    CHECK(std::sqrt(mean_square(net(x) - wanted)) < 0.009);
  }
}

TEST_CASE(
    "fit_ranges: a channel that the next product ignores is clipped, unless the grid is frozen") {
  for (const bool frozen : {false, true}) {
    manual_seed(0);
    nn::Sequential net(nn::Linear(tensor({1.0F, 0.0F}, {1, 2})));
    const Tensor x = rand({256, 2}) * tensor({1.0F, 20.0F});
    prepare(net, {.activation = min_max_observer({kUInt4, per_tensor(), Offset::ZeroPoint})});
    calibrate_on(net, x);
    freeze_quanters(net, frozen);
    fit_ranges(net, feeding(net, x));
    const double high = ends_of(quanter_at(net, "0.input_quanter").grid()).second;
    CHECK(high == doctest::Approx(frozen ? 20 : 1).epsilon(0.1));
  }
}
