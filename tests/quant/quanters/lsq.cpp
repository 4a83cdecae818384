#include "quant/fixtures.hpp"

using namespace stepgrad;
using namespace stepgrad::quant;
using namespace stepgrad::testing;

namespace {

double three_sigma(const std::vector<float>& values) {
  const auto count = static_cast<double>(values.size());
  double mean = 0;
  for (const float value : values) mean += value / count;
  double variance = 0;
  for (const float value : values)
    variance += (value - mean) * (value - mean) / std::max(count - 1, 1.0);
  return std::max(std::abs(mean - 3 * std::sqrt(variance)),
                  std::abs(mean + 3 * std::sqrt(variance)));
}

// `samples` is the batch size of an activation, and 1 for a weight.
void check_gradients_of(LsqQuanter& quanter, const Tensor& x, double samples) {
  const Grid grid = quanter.grid();
  const Tensor upstream = randn(x.shape());
  const Tensor y = quanter(x.set_requires_grad());
  CHECK(close(y, on_grid(x, grid), 0));
  backward(y, upstream);

  const PlainQuantization plain(x, grid, upstream);
  const Tensor g = per_step(x, grid.granularity, [&](const std::vector<float>& sharers) {
    return 1 / std::sqrt(static_cast<double>(sharers.size()) / samples * grid.format.highest());
  });
  CHECK(std::ranges::count(plain.dx.to_vector(), 0.0F) > 0);
  CHECK(close(x.grad(), plain.dx, 0));
  CHECK(close(quanter.step.grad(), g * plain.step, 1e-4));
  const Tensor dbeta = g * plain.outside;
  if (quanter.offset.defined()) CHECK(close(quanter.offset.grad(), dbeta, 1e-4));
  if (quanter.zero_point.defined())
    CHECK(close(quanter.zero_point.grad(), -quanter.step * dbeta, 1e-4));
}

}  // namespace

TEST_CASE("an activation's first batch sets its grid") {
  const auto start = [](const LsqPlusActOptions& options, float low, float high) {
    const auto quanter = lsq_plus_act(options)({});
    (*quanter)(tensor<float>({low, high}));
    return quanter->grid();
  };
  const Grid real = start({.bits = 4, .offset = Offset::Real}, 1, 4);
  CHECK(real.format == kInt4);
  CHECK(close(real.scales, scalar(0.2)));
  CHECK(close(real.offsets, scalar(1 + 0.2 * 8)));

  const Grid shifted = start({.bits = 4}, -0.5, 2.5);
  CHECK(shifted.format == kUInt4);
  CHECK(close(shifted.scales, scalar(0.2)));
  CHECK(close(shifted.zero_points, scalar(2.5)));
  CHECK(close(start({.bits = 4}, 1, 3).scales, scalar(0.2)));
  CHECK(close(start({.bits = 4}, 1, 3).zero_points, scalar(0)));
  CHECK(close(start({.bits = 4}, -3, -1).zero_points, scalar(15)));

  CHECK(close(start({.bits = 4, .offset = Offset::None}, -4, 1).scales, scalar(0.5)));
  CHECK(close(start({.bits = 4, .offset = Offset::None}, -4, 7).scales, scalar(1)));
  CHECK(close(start({.bits = 4, .offset = Offset::None, .all_positive = true}, -9, 3).scales,
              scalar(0.2)));
}

TEST_CASE("a weight's step starts at three deviations over half the codes") {
  manual_seed(1);
  const Tensor weight = randn({4, 7, 2, 3}) + 0.3;
  for (const int bits : {2, 5, 8}) {
    for (const Granularity& granularity :
         {per_tensor(), per_channel(0), per_channel(1), per_group(3, 1)}) {
      const auto quanter = lsq_plus_weight({bits, granularity})({.weight_shape = weight.shape()});
      (*quanter)(weight);
      CHECK(close(quanter->grid().scales,
                  per_step(weight, granularity, three_sigma) / (1 << (bits - 1))));
    }
  }
}

TEST_CASE("the warm-up blends each number with its own past, and ends") {
  for (const Offset offset : {Offset::Real, Offset::ZeroPoint}) {
    LsqQuanter quanter({kUInt4, {}, offset}, {});
    double step = 0;
    double shift = 0;
    for (int batch = 1; batch <= 23; ++batch) {
      const auto low = static_cast<float>(-batch);
      quanter(tensor<float>({low, 5}));
      const double share = batch == 1 ? 1 : batch <= 20 ? 0.1 : 0;
      const double estimate = (5.0 - low) / 15;
      step += share * (estimate - step);
      shift += share * ((offset == Offset::Real ? low : -low / estimate) - shift);
      CHECK(close(quanter.step, scalar(step)));
      CHECK(close(offset == Offset::Real ? quanter.offset : quanter.zero_point, scalar(shift)));
    }
  }
}

TEST_CASE("steps per channel warm up channel by channel") {
  LsqQuanter quanter({kUInt4, per_channel()}, {.channels = 2});
  quanter(tensor<float>({15, 30}, {1, 2}));
  quanter(tensor<float>({30, 15}, {1, 2}));
  CHECK(close(quanter.step, tensor<float>({1.1F, 1.9F})));
}

TEST_CASE("gradients follow the closed form, with g from the values that share a step") {
  manual_seed(2);
  const Shape shape{3, 7, 2, 2};
  for (const Offset offset : {Offset::None, Offset::ZeroPoint, Offset::Real}) {
    for (const Granularity& granularity : {per_tensor(), per_channel(1), per_group(4, 1)}) {
      for (const bool is_weight : {false, true}) {
        if (!is_weight && granularity.sharing == Sharing::Group) continue;
        INFO(to_string(granularity), " offset ", offset, " weight ", is_weight);
        const Site site = is_weight ? Site{.weight_shape = shape} : Site{.channels = 7};
        LsqQuanter quanter({kInt4, granularity, offset}, site, {.batch_init = 1});
        quanter(randn(shape));
        check_gradients_of(quanter, randn(shape) * 3, is_weight ? 1 : 3);
      }
    }
  }
}

TEST_CASE(
    "an optimizer moves steps by a factor and offsets by a share of the range, without decay") {
  for (const Offset offset : {Offset::Real, Offset::ZeroPoint}) {
    LsqQuanter quanter({kUInt4, {}, offset}, {});
    quanter(tensor<float>({-10, 20}));
    optim::SGD sgd(quanter.parameters(), {.lr = 0.1, .weight_decay = 0.5});
    const Tensor shift = offset == Offset::Real ? quanter.offset : quanter.zero_point;
    shift.set_grad(scalar(0.2));
    sgd.step();
    CHECK(close(shift, scalar(offset == Offset::Real ? -10 - 15 * 2 * 0.02 : 5 - 15 * 0.02)));
    quanter.step.set_grad(scalar(0.3));
    shift.set_grad(scalar(100));
    sgd.step();
    CHECK(close(quanter.step, scalar(2 * std::exp(-10 * 0.03))));
    if (offset == Offset::ZeroPoint) CHECK(shift.item() == 0);
  }
}

TEST_CASE("padding is a true zero under every kind of offset") {
  for (const Offset offset : {Offset::None, Offset::ZeroPoint, Offset::Real}) {
    manual_seed(3);
    const Tensor weight = randn({3, 2, 3, 3});
    const Tensor x = randn({2, 2, 4, 4}) + 1.3;
    nn::Sequential model(nn::Conv2d(weight, {}, {.padding = 1}));
    prepare(model, {lsq_plus_act({.bits = 3, .offset = offset}), lsq_plus_weight({.bits = 4})});
    const Tensor trained = model(x);
    const Tensor expected =
        conv2d(pad(on_grid(x, quanter_at(model, "0.input_quanter").grid()), {1, 1, 1, 1}),
               on_grid(weight, quanter_at(model, "0.weight_quanter").grid()));
    CHECK(close(trained, expected));
    convert(model);
    CHECK(identical(model(x), trained));
  }
}

TEST_CASE("LSQ refuses what it cannot do") {
  CHECK(fails([] { lsq_plus_act({.bits = 9}); }, {"9", "2 to 8"}));
  CHECK(fails([] { lsq_plus_weight({.bits = 1}); }, {"1", "2 to 8"}));
  CHECK(fails([] { LsqQuanter({}, {}, {.batch_init = 0}); }, {"batch_init"}));
  CHECK(fails(
      [] {
        LsqQuanter({{Encoding::E4M3}, {}, Offset::ZeroPoint}, {});
      },
      {"no zero points"}));
  CHECK(fails([] { LsqQuanter({kInt4, per_group(2)}, {}); }, {"for weights"}));
  CHECK(fails([] { LsqQuanter({kInt4, per_channel()}, {}); }, {"ActivationAxes"}));
  LsqQuanter quanter({kInt4, per_channel()}, {.channels = 2});
  CHECK(fails([&] { quanter(ones({1, 3})); }, {"[1, 3]", "[2]"}));
  CHECK(fails([&] { quanter(full({1, 2}, NAN)); }, {"NaN"}));
  quanter.eval();
  CHECK(fails([&] { quanter(ones({1, 2})); }, {"seen no data"}));
}
