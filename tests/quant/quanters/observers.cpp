#include "quant/fixtures.hpp"

using namespace stepgrad;
using namespace stepgrad::quant;
using namespace stepgrad::testing;

namespace {

constexpr Spec kAffine{kUInt8, {}, Offset::ZeroPoint};

double least(const std::vector<float>& values) { return std::ranges::min(values); }
double greatest(const std::vector<float>& values) { return std::ranges::max(values); }

double quantile(std::vector<float> values, double share) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(share * static_cast<double>(values.size() - 1))];
}

std::shared_ptr<Observer> shown(const QuanterFactory& factory, const Tensors& batches,
                                const Site& site = {}) {
  auto observer = std::dynamic_pointer_cast<Observer>(factory(site));
  for (const Tensor& batch : batches) (*observer)(batch);
  return observer;
}

std::vector<QuanterFactory> all_observers(const Spec& spec) {
  return {abs_max_observer(spec), min_max_observer(spec), moving_average_observer(spec),
          percentile_observer(spec), mse_observer(spec)};
}

double squared_error(const Tensor& x, const Grid& grid) {
  const Tensor error = fake_quantize(x, grid) - x;
  return sum(error * error).item();
}

}  // namespace

TEST_CASE("observers pass values through, and learn nothing in evaluation or from NaN") {
  for (const QuanterFactory& factory : all_observers({kInt4})) {
    const auto observer = shown(factory, {});
    const Tensor x = randn({3, 5});
    CHECK(identical((*observer)(x), x));
    const StateDict before = copy_of(observer->state_dict());
    CHECK(fails([&] { (*observer)(tensor<float>({9, NAN})); }, {"NaN or infinity"}));
    CHECK(fails([&] { (*observer)(tensor<float>({9, INFINITY})); }, {"NaN or infinity"}));
    (*observer)(zeros({0, 5}));
    observer->eval();
    (*observer)(x * 1000);
    CHECK(identical(observer->state_dict(), before));
  }
}

TEST_CASE("min-max and abs-max cover all batches of an activation") {
  manual_seed(1);
  const Tensors batches = {randn({2, 3, 5}) * 2, randn({4, 3, 5}) + 1, randn({1, 3, 5})};
  const Tensor all = concat(batches);
  for (const Granularity& granularity : {per_tensor(), per_channel(1), per_channel(-1)}) {
    const int axis = granularity.axis.value_or(1);
    const Site site{.channel_axis = axis, .channels = all.size(axis)};
    const Tensor low = per_step(all, granularity, least);
    const Tensor high = per_step(all, granularity, greatest);
    const auto min_max =
        shown(min_max_observer({kUInt8, granularity, Offset::ZeroPoint}), batches, site);
    CHECK(identical(min_max->range().min, low));
    CHECK(identical(min_max->range().max, high));
    CHECK(close(min_max->grid().scales, (high - low) / 255));
    CHECK(close(min_max->grid().zero_points, round(-low * 255 / (high - low))));
    const auto largest = shown(abs_max_observer({kInt4, granularity}), batches, site);
    CHECK(close(largest->grid().scales, maximum(-low, high) / 7));
    CHECK(!largest->grid().zero_points.defined());
  }
}

TEST_CASE("a weight's range is that of its latest values, at every granularity") {
  manual_seed(2);
  const Tensor weight = randn({3, 7, 2, 2});
  for (const Granularity& granularity :
       {per_tensor(), per_channel(0), per_channel(3), per_group(3, 1), per_group(99, 1)}) {
    const Spec spec{kInt4, granularity, Offset::Real};
    for (const QuanterFactory& factory :
         {min_max_observer(spec), percentile_observer(spec, {100})}) {
      const auto observer = shown(factory, {weight * 50, weight}, {.weight_shape = weight.shape()});
      CHECK(identical(observer->range().min, per_step(weight, granularity, least)));
      CHECK(identical(observer->range().max, per_step(weight, granularity, greatest)));
      CHECK(observer->grid().granularity == granularity);
    }
  }
}

TEST_CASE("the moving average starts from zero") {
  const Tensors batches = {tensor<float>({-1, 2}), tensor<float>({-6, 3}), tensor<float>({0, 4})};
  const double state = 0.81 + 0.9 + 1;
  CHECK(close(shown(moving_average_observer(), {batches[0]})->range().max, scalar(2)));
  const auto symmetric = shown(moving_average_observer(), batches);
  CHECK(close(symmetric->grid().scales, scalar((0.81 * 2 + 0.9 * 6 + 4) / state / 127)));
  const Range both = shown(moving_average_observer(kAffine, {0.5}), batches)->range();
  CHECK(close(both.min, scalar((-0.25 - 3) / 1.75)));
  CHECK(close(both.max, scalar((0.5 + 1.5 + 4) / 1.75)));
}

TEST_CASE("percentiles match sorting to within a bin") {
  manual_seed(3);
  const Tensors batches = {randn({2000, 2}) * 0.01, randn({2000, 2}), randn({2000, 2}) * 3 + 1};
  const Tensor all = concat(batches);
  const double bin = 4 * max(abs(all)).item() / 4096;
  for (const Granularity& granularity : {per_tensor(), per_channel(1)}) {
    for (const double percent : {60.0, 90.0, 99.0}) {
      const auto near = [&](const Tensor& found, const Tensor& x, double share) {
        // Neighbouring order statistics are as good a percentile as one another.
        const auto at = [&](double shift) {
          return per_step(x, granularity,
                          [&](auto values) { return quantile(std::move(values), share + shift); });
        };
        return min(found - at(-3e-4)).item() >= -bin && max(found - at(3e-4)).item() <= bin;
      };
      const auto range = [&](Offset offset) {
        return shown(percentile_observer({{}, granularity, offset}, {percent}), batches,
                     {.channels = 2})
            ->range();
      };
      CHECK(near(range(Offset::None).max, abs(all), percent / 100));
      CHECK(near(range(Offset::ZeroPoint).min, all, 0.5 - percent / 200));
      CHECK(near(range(Offset::ZeroPoint).max, all, 0.5 + percent / 200));
    }
  }
}

TEST_CASE("the MSE observer comes close to a brute-force search") {
  manual_seed(4);
  const Tensor normal = randn({4000});
  for (const Tensor& x : {normal, relu(normal), swish(normal * 2), normal * abs(normal) - 1}) {
    const double reach = max(abs(x)).item();
    for (const Spec& spec : {Spec{{Encoding::Signed, 2}}, Spec{kInt4}, Spec{},
                             Spec{{Encoding::Unsigned, 2}, {}, Offset::ZeroPoint},
                             Spec{kUInt4, {}, Offset::ZeroPoint}}) {
      INFO(to_string(spec.format), " reach ", reach);
      const int last_zero =
          spec.offset == Offset::None ? 0 : static_cast<int>(spec.format.highest());
      double best = INFINITY;
      for (int zero = 0; zero <= last_zero; ++zero) {
        for (int i = 1; i <= 150; ++i) {
          const Tensor step = scalar(reach * i / 100 / spec.format.highest());
          best = std::min(best, squared_error(x, {spec.format, {}, step, scalar(zero)}));
        }
      }
      CHECK(squared_error(x, shown(mse_observer(spec), {x})->grid()) <= 1.1 * best);
    }
  }
}

TEST_CASE("the MSE observer treats each channel on its own") {
  manual_seed(5);
  const Tensor x = randn({500, 3}) * tensor<float>({0.01F, 1, 70});
  const Tensor together =
      shown(mse_observer({kInt4, per_channel()}), {x}, {.channels = 3})->grid().scales;
  CHECK(close(together, per_step(x, per_channel(1), [](const auto& values) {
                return shown(mse_observer({kInt4}), {tensor(values)})->grid().scales.item();
              })));
}

TEST_CASE("the MSE observer does no harm where its bins are coarser than the steps") {
  manual_seed(8);
  const Tensor weight = randn({64, 32});
  const Spec spec{{}, per_group(16)};
  const Site site{.weight_shape = weight.shape()};
  CHECK(squared_error(weight, shown(mse_observer(spec, {.bins = 32}), {weight}, site)->grid()) <=
        squared_error(weight, shown(min_max_observer(spec), {weight}, site)->grid()));
}

TEST_CASE("a histogram has bounded memory and does not depend on the batching") {
  manual_seed(6);
  Tensors batches = {zeros({50})};
  for (int power = -6; power <= 6; ++power) batches.push_back(randn({50}) * std::pow(10, power));
  const QuanterFactory factory = percentile_observer({}, {.histogram = {.bins = 100}});
  const Tensor counts = shown(factory, batches)->state_dict().at("counts");
  CHECK(counts.numel() == 100);
  CHECK(sum(cast(counts, DType::Float32)).item() == 14 * 50);
  CHECK(identical(counts, shown(factory, {concat(batches)})->state_dict().at("counts")));
  const auto many = mse_observer({kInt4, per_group(2)})({.weight_shape = Shape{128, 128}});
  CHECK(many->state_dict().at("counts").numel() <= 1 << 22);
}

TEST_CASE("a histogram with a damaged range is refused") {
  for (const float low : {NAN, -INFINITY, 1e9F}) {
    const auto observer = shown(mse_observer(), {ones({4})});
    observer->state_dict().at("min").copy_from(scalar(low));
    CHECK(fails([&] { (*observer)(ones({4})); }, {"damaged"}));
  }
}

TEST_CASE("every observer goes on from a saved state") {
  for (const QuanterFactory& factory : all_observers(kAffine)) {
    const Tensor first = randn({200}) * 3;
    const Tensor second = randn({200});
    const auto loaded = shown(factory, {});
    loaded->load_state_dict(shown(factory, {first})->state_dict());
    (*loaded)(second);
    CHECK(identical(loaded->state_dict(), shown(factory, {first, second})->state_dict()));
  }
}

TEST_CASE("the abs-max quanters round by their range and pass all gradients") {
  manual_seed(7);
  const Tensor values = randn({3, 20});
  const Tensor largest = max(abs(values));
  const auto check = [&](const QuanterFactory& factory, const Site& site, const Grid& expected,
                         double earlier) {
    const auto quanter = shown(factory, {values * earlier}, site);
    const Tensor x = clone(values).set_requires_grad();
    const Tensor y = (*quanter)(x);
    CHECK(close(y, on_grid(x, expected)));
    const Tensor upstream = randn(x.shape());
    backward(y, upstream);
    CHECK(identical(x.grad(), upstream));
  };
  check(abs_max({kInt4}), {}, {kInt4, {}, largest / 7}, 9);
  check(abs_max({{Encoding::E4M3}}), {}, {{Encoding::E4M3}, {}, largest / 448}, 9);
  check(channel_wise_abs_max(kInt4), {.weight_shape = values.shape(), .channel_axis = 0},
        {kInt4, per_channel(0), max(abs(values), 1) / 7}, 9);
  check(moving_average_abs_max({kInt4}), {}, {kInt4, {}, largest * (0.09 + 1) / 1.9 / 7}, 0.1);
}

TEST_CASE("observers refuse options out of range") {
  CHECK(fails([] { min_max_observer({{Encoding::Signed, 1}}); }, {"2 to 8"}));
  CHECK(fails([] { moving_average_observer({}, {1.5})({}); }, {"1.5"}));
  CHECK(fails([] { percentile_observer({}, {0})({}); }, {"percent"}));
  CHECK(fails([] { mse_observer({}, {3})({}); }, {"3 bins"}));
  CHECK(fails([] { quantizing(lsq({}))({}); }, {"LsqQuanter", "Observer"}));
}
