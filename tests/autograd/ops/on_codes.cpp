// The ops that work on a quantized input's codes, beside the same ops on its floats.
#include "autograd/coded.hpp"
#include "autograd/onnx_ops.hpp"
#include "support/checks.hpp"
#include "support/named_op.hpp"

namespace stepgrad::testing {
namespace {

using detail::Coded;
using X = const Tensor&;
using Unary = std::function<Tensor(X)>;

const Shape kShape = {2, 5, 6, 8};

Grid one_step(Format format, float zero_point) {
  return {format, per_tensor(), full({}, 0.173), full({}, zero_point)};
}

std::vector<Grid> plain_grids() {
  return {one_step({Encoding::Unsigned, 4}, 6), one_step({Encoding::Signed, 8}, -3)};
}

std::vector<Grid> other_grids() {
  return {{{}, per_tensor(), full({}, 0.173), {}, full({}, 0.05)},
          {{}, per_channel(1), arange(5) * 0.01 + 0.1},
          {{Encoding::E4M3}, per_tensor(), full({}, 0.173)}};
}

// The result, and the gradient of what was quantized.
std::pair<Tensor, Tensor> through(const Grid& grid, const Unary& op) {
  const Tensor x = Generator(1).normal(kShape).set_requires_grad();
  const Tensor y = op(fake_quantize(x, grid));
  backward(y, Generator(2).normal(y.shape()));
  return {y, x.grad()};
}

Unary on_floats(const Unary& op) {
  return [=](X x) { return op(clone(x)); };
}

TEST_CASE("max pooling, nearest resizing, expand and gather keep codes and change no bit") {
  const std::vector<Unary> ops = {
      [](X x) { return max_pool2d(x, 2); },
      [](X x) {
        return max_pool2d(x, 3, {2, 1, {1, 2}, true});
      },
      [](X x) {
        return adaptive_max_pool2d(x, {4, 1});
      },
      [](X x) { return max_pool1d(flatten(x, 2), 5); },
      [](X x) {
        return interpolate(x, {9, 5});
      },
      [](X x) {
        return expand(unsqueeze(x, 2), {3, -1, -1, 2, -1, -1});
      },
      [](X x) {
        return detail::expand_batch(x, zeros({3}), {-1, -1, -1, -1});
      },
      [](X x) {
        return detail::gather(x, 2, tensor<int64_t>({5, 0, -1, 2}, {2, 2}));
      },
  };
  for (size_t which = 0; which < ops.size(); ++which) {
    CAPTURE(which);
    for (const Grid& grid : plain_grids()) CHECK(Coded::of(through(grid, ops[which]).first));
    for (const auto& grids : {plain_grids(), other_grids()}) {
      for (const Grid& grid : grids) {
        const auto coded = through(grid, ops[which]);
        const auto floats = through(grid, on_floats(ops[which]));
        CHECK(identical(coded.first, floats.first));
        CHECK(identical(coded.second, floats.second));
      }
    }
  }
}

TEST_CASE("a product of codes that were expanded to the batch sums integers, frozen too") {
  constexpr int64_t kFeatures = 64;
  constexpr int64_t kOutputs = 16;
  constexpr int64_t kSamples = 3;
  constexpr float kStep = 0.173F;
  const Grid grid{{Encoding::Signed, 8}, per_tensor(), full({}, kStep)};
  const Tensor token = round(Generator(1).uniform({1, kFeatures}, -127, 127));
  const Tensor weight = round(Generator(2).uniform({kOutputs, kFeatures}, -127, 127));
  const std::vector<float> a = token.to_vector();
  const std::vector<float> b = weight.to_vector();
  std::vector<float> results;
  for (int64_t i = 0; i < kSamples * kOutputs; ++i) {
    float total = 0;  // Whole and below 2^24, so exact.
    for (int64_t k = 0; k < kFeatures; ++k) total += a[k] * b[i % kOutputs * kFeatures + k];
    results.push_back(total * (kStep * kStep));
  }
  const Tensor expected = tensor(results, {kSamples, kOutputs});

  nn::Lambda layer([&](X x) {
    const Tensor tokens = expand(fake_quantize(token * kStep, grid), {x.size(0), -1});
    return linear(tokens, fake_quantize(weight * kStep, grid));
  });
  const Tensor x = zeros({kSamples, 1});
  CHECK(identical(layer(x), expected));
  CHECK(identical(quant::freeze(layer, x)(x), expected));
}

TEST_CASE("max pooling is a stage on floats and a move on plain codes") {
  const auto op = named_op("max_pool2d", {{"kernel", Shape{2, 2}},
                                          {"stride", Shape{2, 2}},
                                          {"padding", Shape{0, 0}},
                                          {"dilation", Shape{1, 1}},
                                          {"ceil_mode", int64_t{0}}});
  const auto check = [&](const Tensor& x, bool moves) {
    const detail::Traits traits = op->traits({x});
    CHECK(traits.selects);
    CHECK(traits.moves_codes == moves);
    CHECK(traits.stage.has_value() == !moves);
    CHECK(op->infer({x}).coded.has_value() == moves);
    CHECK((Coded::of(detail::apply(op, {x})) != nullptr) == moves);
  };
  check(zeros(kShape), false);
  for (const Grid& grid : plain_grids()) check(fake_quantize(zeros(kShape), grid), true);
  for (const Grid& grid : other_grids()) check(fake_quantize(zeros(kShape), grid), false);
}

TEST_CASE(
    "an integer average is the mean of the levels times the step, with the ordinary gradient") {
  const std::vector<std::pair<Unary, Unary>> twins = {
      {[](X x) {
         return integer_mean(x, {2, 3});
       },
       [](X x) {
         return mean(x, {2, 3});
       }},
      {[](X x) { return integer_mean(x, {1}, true); }, [](X x) { return mean(x, 1, {true}); }},
      {[](X x) { return integer_mean(x, {}); }, [](X x) { return mean(x); }},
      {[](X x) {
         return integer_adaptive_avg_pool2d(x, {4, 3});
       },
       [](X x) {
         return adaptive_avg_pool2d(x, {4, 3});
       }},
      {[](X x) { return integer_avg_pool2d(x, 3, true); },
       [](X x) {
         return avg_pool2d(x, 3, {2, 1});
       }},
      {[](X x) { return integer_avg_pool2d(x, 3, false); },
       [](X x) {
         return avg_pool2d(x, 3, {2, 1, false, false});
       }},
  };
  for (size_t which = 0; which < twins.size(); ++which) {
    CAPTURE(which);
    const Unary& integer = twins[which].first;
    const Unary& ordinary = twins[which].second;
    for (const Grid& grid : plain_grids()) {
      // Floats add up so few small whole numbers exactly.
      const Tensor levels =
          cast(quantize(Generator(1).normal(kShape), grid), DType::Float32) - grid.zero_points;
      CHECK(identical(through(grid, integer).first, ordinary(levels) * grid.scales));
      CHECK(identical(through(grid, integer).second, through(grid, ordinary).second));
      CHECK(identical(through(grid, on_floats(integer)).first, through(grid, ordinary).first));
    }
    for (const Grid& grid : other_grids())
      CHECK(identical(through(grid, integer).first, through(grid, ordinary).first));
  }
}

TEST_CASE("an integer average says when it works on totals, and when of whole images") {
  const Tensor floats = zeros(kShape);
  const Tensor codes = fake_quantize(floats, plain_grids()[0]);
  const auto of_mean = [](const char* name, const Shape& axes, const Tensor& x) {
    const detail::Traits traits =
        named_op(name, {{"axes", axes}, {"keepdim", int64_t{0}}})->traits({x});
    return std::vector{traits.averages, traits.on_totals, traits.averages_images};
  };
  CHECK(of_mean("mean", {2, 3}, codes) == std::vector{true, false, false});
  CHECK(of_mean("sum", {2, 3}, codes) == std::vector{false, false, false});
  CHECK(of_mean("integer_mean", {2, 3}, floats) == std::vector{true, false, false});
  CHECK(of_mean("integer_mean", {1, 2}, codes) == std::vector{true, true, false});
  CHECK(of_mean("integer_mean", {-1, 2}, codes) == std::vector{true, true, true});
  const auto global = named_op("integer_adaptive_avg_pool2d", {{"output", Shape{1, 1}}});
  CHECK(global->traits({codes}).averages_images);
  CHECK(!global->traits({floats}).averages_images);
}

}  // namespace
}  // namespace stepgrad::testing
