#include <cmath>

#include "autograd/onnx_ops.hpp"
#include "support/checks.hpp"
#include "support/named_op.hpp"

namespace stepgrad::testing {
namespace {

using detail::Coordinates;
using detail::Nearest;

// Resizing 0, 1, 2, ... shows where each new position comes from.
Tensor sources(int64_t from, int64_t to, float scale, detail::ResizeOptions options) {
  return detail::resize(arange(from), {{0, to, scale}}, options);
}

TEST_CASE("linear resizing finds the coordinates that ONNX defines") {
  const auto at = [](Coordinates coordinates, int64_t size, float scale = 0) {
    return sources(5, size, scale, {InterpolationMode::Linear, coordinates});
  };
  CHECK(close(at(Coordinates::HalfPixel, 4), tensor({0.125, 1.375, 2.625, 3.875})));
  CHECK(close(at(Coordinates::HalfPixel, 1), tensor({2})));
  CHECK(close(at(Coordinates::HalfPixel, 2, 0.5), tensor({0.5, 2.5})));
  CHECK(close(at(Coordinates::PytorchHalfPixel, 2), tensor({0.75, 3.25})));
  CHECK(close(at(Coordinates::PytorchHalfPixel, 1), tensor({0})));
  CHECK(close(at(Coordinates::HalfPixelSymmetric, 2, 0.5), tensor({1, 3})));
  CHECK(close(at(Coordinates::AlignCorners, 3), tensor({0, 2, 4})));
  CHECK(close(at(Coordinates::AlignCorners, 1), tensor({0})));
  CHECK(close(at(Coordinates::AlignCorners, 2, 0.5), tensor({0, 4 / 1.5F})));
  CHECK(
      close(at(Coordinates::Asymmetric, 8), tensor({0, 0.625, 1.25, 1.875, 2.5, 3.125, 3.75, 4})));
}

TEST_CASE("nearest resizing rounds in each of ONNX's ways") {
  const auto at = [](Nearest nearest) {
    return sources(2, 8, 0, {InterpolationMode::Nearest, Coordinates::Asymmetric, nearest});
  };
  CHECK(identical(at(Nearest::Floor), tensor({0, 0, 0, 0, 1, 1, 1, 1})));
  CHECK(identical(at(Nearest::RoundPreferFloor), tensor({0, 0, 0, 1, 1, 1, 1, 1})));
  CHECK(identical(at(Nearest::RoundPreferCeil), tensor({0, 0, 1, 1, 1, 1, 1, 1})));
  CHECK(identical(at(Nearest::Ceil), tensor({0, 1, 1, 1, 1, 1, 1, 1})));
}

TEST_CASE("channels-last images stay so, and so do their gradients") {
  const auto channels_last = [](const Shape& nhwc) { return permute(zeros(nhwc), {0, 3, 1, 2}); };
  const std::vector<std::function<Tensor(const Tensor&)>> ops = {
      [](const Tensor& x) {
        return interpolate(x, {8, 7});
      },
      [](const Tensor& x) {
        return interpolate(x, {8, 7}, {InterpolationMode::Linear});
      },
      [](const Tensor& x) {
        return interpolate(adaptive_avg_pool2d(x, 1), {8, 7});
      },
      [](const Tensor& x) {
        return expand(mean(x, {2, 3}, {true}), {-1, -1, 8, 7});
      },
      [](const Tensor& x) {
        return hardsigmoid(mean(x, {2, 3}, {true})) * x;
      },
      [](const Tensor& x) {
        return detail::gather(x, 1, tensor<int64_t>({2, 0}));
      },
  };
  for (size_t which = 0; which < ops.size(); ++which) {
    CAPTURE(which);
    const Tensor x = detach(channels_last({2, 4, 5, 3})).set_requires_grad();
    const Tensor y = ops[which](x);
    backward(y, channels_last({2, y.size(2), y.size(3), y.size(1)}));
    CHECK(detail::has_order(y, detail::innermost(1, 4)));
    CHECK(detail::has_order(x.grad(), detail::innermost(1, 4)));
  }
}

TEST_CASE("interpolate names what does not fit") {
  const Tensor x = zeros({1, 2, 3, 4});
  CHECK(fails([&] { interpolate(x, {6}); }, {"interpolate", "[1, 2, 3, 4]", "[6]"}));
  CHECK(fails([&] { interpolate(zeros({2, 3}), {}); }, {"interpolate", "[N, C, ...]"}));
  CHECK(fails([&] { interpolate(x, {6, 0}); }, {"interpolate", "size 0"}));
  CHECK(fails([&] { interpolate(x, {6, INT64_MAX}); }, {"interpolate", "is outside"}));
  CHECK(fails([&] { interpolate(zeros({1, 2, 0}), {3}); }, {"interpolate", "empty"}));
  CHECK(fails(
      [&] {
        interpolate(x, {6, 8}, {.align_corners = true});
      },
      {"align_corners", "Linear"}));
  CHECK(fails(
      [&] {
        interpolate(cast(x, DType::UInt8), {6, 8}, {InterpolationMode::Linear});
      },
      {"interpolate", "cast it"}));
  CHECK(fails([&] { nn::Upsample({.scale_factor = 0}); }, {"Upsample", "either"}));
  CHECK(fails([&] { nn::Upsample({.size = {6, 8}, .scale_factor = 2}); }, {"Upsample", "either"}));
  for (const double factor : {1.5, -2.0, 1e30, double{NAN}})
    CHECK(fails([&] { nn::Upsample({.scale_factor = factor}); }, {"Upsample", "no whole number"}));
  CHECK(nn::Upsample({.size = {5, 7}})(x).shape() == Shape{1, 2, 5, 7});
}

TEST_CASE("damaged attributes of resize are refused from the shapes alone") {
  const auto made = [](detail::Attributes changes) {
    changes.merge(detail::Attributes{{"axes", Shape{1, 2}},
                                     {"sizes", Shape{4, 4}},
                                     {"scale_0", 0.0},
                                     {"scale_1", 2.0},
                                     {"mode", "linear"},
                                     {"coordinates", "half_pixel"},
                                     {"nearest", "floor"}});
    return named_op("resize", changes);
  };
  const detail::Types x = {{DType::Float32, {3, 2, 2}}};
  const auto refused = [&](const detail::Attributes& changes, const std::string& cause) {
    return fails([&] { made(changes)->infer(x); }, {cause});
  };
  CHECK(made({})->infer(x).shape() == Shape{3, 4, 4});
  CHECK(refused({{"axes", Shape{1, 3}}}, "no axis 3"));
  CHECK(refused({{"axes", Shape{2, -1}}}, "named twice"));
  CHECK(refused({{"axes", Shape{0, 1, 2}}}, "\"scale_2\" is missing"));
  CHECK(refused({{"sizes", Shape{4}}}, "one size for each"));
  CHECK(refused({{"sizes", Shape{4, -1}}}, "size -1"));
  CHECK(refused({{"sizes", Shape{4, INT64_MAX}}}, "is outside"));
  CHECK(refused({{"sizes", Shape{1 << 24, 1 << 24}}}, "too large"));
  CHECK(refused({{"mode", "cubic"}}, "\"mode\""));
  for (const double scale : {-1.0, 1e-30, 1e30, double{INFINITY}, double{NAN}})
    CHECK(refused({{"scale_1", scale}}, "the scale"));
  CHECK(fails([&] { made({})->infer({{DType::Float32, {3, 0, 2}}}); }, {"is empty"}));
  CHECK(fails([&] { made({})->infer({detail::ValueType()}); }, {"undefined"}));

  // The last axis grows before the one in front of it shrinks.
  const detail::Traits lopsided =
      made({{"sizes", Shape{1, 100'000}}})->traits({{DType::Float32, {1, 100'000, 1}}});
  CHECK(lopsided.scratch_bytes >= 4e10);
  CHECK(lopsided.operations >= 1e10);
  CHECK(!made({})->traits(x).mixes_samples);
  CHECK(made({{"axes", Shape{-3, 1}}})->traits(x).mixes_samples);
}

}  // namespace
}  // namespace stepgrad::testing
