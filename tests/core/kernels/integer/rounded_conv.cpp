#include "core/kernels/rounded_conv.hpp"

#include <cmath>

#include "core/kernels/layout.hpp"
#include "support/checks.hpp"
#include "support/kernel_paths.hpp"
#include "support/references.hpp"

namespace stepgrad::testing {
namespace {

using namespace detail;
using namespace detail::kernels;

TEST_SUITE_BEGIN("integer_kernels");

constexpr float kInputStep = 0.25F;

// A layer's operands, and its true gradients by plain loops.
struct Layer {
  Layer(const IntegerConvSpec& wanted, int64_t count, int64_t largest)
      : spec(wanted), images(count) {
    spec.largest_level = static_cast<int>(largest);
    const ConvGeometry& g = spec.geometry;
    Generator random(g.in_channels, images);
    const auto whole = [&](const Shape& shape, float lowest, float highest, DType dtype) {
      return kernels::cast(floor(random.uniform(shape, lowest, highest + 1)), dtype);
    };
    codes =
        whole(g.input_shape(images), spec.input.lowest(), spec.input.highest(), spec.input.dtype());
    levels = whole(g.weight_shape(), -largest, largest - 1, DType::Int8);
    steps = random.uniform({g.out_channels}, 0.5F, 1).to_vector();
    dy = random.normal(g.output_shape(images));
  }

  std::pair<Tensor, Tensor> exact() const {
    const auto x = kernels::cast(codes, DType::Float32).to_vector();
    const auto w = kernels::cast(levels, DType::Float32).to_vector();
    const auto upstream = dy.to_vector();
    std::vector<double> dx(x.size());
    std::vector<double> dw(w.size());
    for_each_product(spec.geometry, images, [&](int64_t i, int64_t k, int64_t o) {
      dx[i] += upstream[o] * w[k] * steps[k / (w.size() / steps.size())];
      dw[k] += upstream[o] * (x[i] - spec.zero_point) * kInputStep;
    });
    return {testing::rounded(dx, codes.shape()), testing::rounded(dw, levels.shape())};
  }

  Tensor dx(DType dtype = DType::Float32) const {
    const Tensor out = empty(codes.shape(), dtype, innermost(1, 4));
    kernels::rounded::input_gradient(spec, images, data(to_channels_last(dy)), levels, steps,
                                     Results::in(out));
    return kernels::cast(out, DType::Float32);
  }
  Tensor dw() const {
    const Lattice lattice{.step = kInputStep, .encoding = spec.input.encoding};
    return kernels::rounded::weight_gradient(
        spec, images, {bytes(to_channels_last(codes)), lattice}, data(to_channels_last(dy)));
  }

  IntegerConvSpec spec;
  int64_t images;
  Tensor codes;
  Tensor levels;
  std::vector<float> steps;
  Tensor dy;
};

// The error's length as a share of the expected value's.
double error_of(const Tensor& found, const Tensor& expected) {
  return std::sqrt(sum(pow(found - expected, 2)).item() / sum(pow(expected, 2)).item());
}

// Channels in and out, groups, input, kernel, stride, dilation, padding before and after.
const std::vector<ConvGeometry> kGeometries = {
    {70, 10, 1, 1, 1},
    {1, 19, 1, {9, 7}, 3, 1, 1, 1, 1},
    {3, 40, 1, 21, 7, 2, 1, 3, 3},
    {17, 83, 1, {9, 10}, 3, 2, 1, {0, 1}, {1, 0}},
    {16, 32, 1, {7, 8}, 1, 2},
    {36, 5, 1, {20, 15}, 1},
    {5, 3, 1, {11, 8}, {3, 2}, {2, 3}, {2, 1}, {0, 1}, {2, 0}},
    {80, 16, 1, {2, 9}, {1, 7}, 1, 1, {0, 3}, {0, 3}},
    {3, 4, 1, 4, 2, 1, 1, 3, 3},
    {16, 16, 1, 2, 5, 3, 1, 2, 2}};

TEST_CASE("rounded gradients lie as close to the true ones as their codes allow") {
  for (size_t which = 0; which < kGeometries.size(); ++which) {
    for (const int64_t images : {1, 5, 6, 8}) {
      INFO("geometry ", which, " with ", images, " images");
      const bool narrow = images % 2 == 0;
      const Layer layer(
          {kGeometries[which], parse_format(narrow ? "uint4" : "int8"), images % 4 == 0 ? 0 : 3},
          images, narrow ? 8 : 128);
      const auto expected = layer.exact();
      // Steps are at most 5 deviations over 63, and rounding errs by 0.41 steps; a weight's step
      // may halve the codes.
      on_each_path([&] {
        CHECK(error_of(layer.dx(), expected.first) < 0.045);
        CHECK(error_of(layer.dx(DType::BFloat16), layer.dx()) < 1.0 / 256);
        CHECK(error_of(layer.dw(), expected.second) < 0.035);
      });
    }
  }
}

TEST_CASE("a gradient that needs no rounding comes out exact, at the ends of all ranges") {
  for (const ConvGeometry& g : kGeometries) {
    for (const int64_t largest : {8, 128}) {
      Layer layer({g, parse_format(largest == 8 ? "uint4" : "uint8")}, 7, largest);
      layer.dy = where(layer.dy > -1, 3, -3);
      layer.steps.assign(g.out_channels, 0.5F);
      layer.codes = full(layer.codes.shape(), layer.spec.input.highest(), DType::UInt8);
      layer.levels = full(layer.levels.shape(), -largest, DType::Int8);
      const auto expected = layer.exact();
      on_each_path([&] {
        CHECK(close(layer.dx(), expected.first));
        CHECK(close(layer.dw(), expected.second));
      });
    }
  }
}

TEST_CASE("gradients far below a step are not lost, but right on average") {
  Layer layer({{4, 16, 1, 16, 1}, parse_format("uint4")}, 64, 8);
  // Each row of an image has one gradient of 1, so the others are a tenth of a step or less.
  layer.dy = where(arange(16) == 0, 1, 0.0008) * ones(layer.dy.shape());
  layer.codes =
      kernels::cast(where(arange(16) == 0, 0, 9) * ones(layer.codes.shape()), DType::UInt8);
  layer.levels = ones(layer.levels.shape(), DType::Int8);
  const auto small = [](const Tensor& dx) { return mean(slice(dx, 3, 1)); };
  const auto expected = layer.exact();
  on_each_path([&] {
    CHECK(error_of(small(layer.dx()), small(expected.first)) < 0.05);
    CHECK(error_of(layer.dw(), expected.second) < 0.1);
  });
}

TEST_CASE("a channel's weights get their gradient however small it is beside the others") {
  Layer layer({kGeometries[3], parse_format("uint4")}, 8, 8);
  layer.dy = layer.dy * kernels::reshape(where(arange(83) == 5, 1e-12, 1), {83, 1, 1});
  CHECK(error_of(slice(layer.dw(), 0, 5, 6) * 1e12, slice(layer.exact().second, 0, 5, 6) * 1e12) <
        0.035);
}

TEST_CASE("the noise in the weight's gradient does not depend on how threads divide the channels") {
  const Layer layer({{784, 64}, parse_format("uint4"), 3}, 128, 8);
  Tensors results;
  on_each_thread_count([&] { results.push_back(layer.dw()); });
  CHECK(identical(results[0], results[1]));
}

TEST_CASE("rounding is repeatable, keeps zeros, and passes on what is no number") {
  Layer layer({kGeometries[3], parse_format("uint4"), 3}, 24, 8);
  Tensors results;
  on_each_thread_count([&] {
    results.push_back(layer.dx());
    CHECK(identical(layer.dw(), layer.dw()));
  });
  CHECK(identical(results[0], results[1]));
  layer.dy = zeros(layer.dy.shape());
  CHECK(max(abs(layer.dx())).item() + max(abs(layer.dw())).item() == 0);
  for (const float broken : {NAN, -INFINITY}) {
    layer.dy.write<float>()[1000] = broken;
    CHECK(!std::isfinite(sum(layer.dx(DType::BFloat16)).item()));
    CHECK(!std::isfinite(sum(layer.dw()).item()));
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace stepgrad::testing
