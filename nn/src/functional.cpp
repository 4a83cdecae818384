#include <stepgrad/nn/functional.hpp>

#include <cmath>

#include <stepgrad/autograd/shape.hpp>
#include <stepgrad/core/distributed.hpp>
#include <stepgrad/core/random.hpp>

#include "autograd/op.hpp"
#include "core/fail.hpp"

namespace stepgrad::nn {
namespace {

template <class F, class... Arguments>
auto with(F function, const Arguments&... arguments) {
  return [=](const Tensor& x) { return function(x, arguments...); };
}

std::string sized(Pair size) { return fmt::format("{}x{}", size.h, size.w); }

Tensor upsampled(const Tensor& x, const UpsampleOptions& options) {
  Shape sizes = options.size;
  if (sizes.empty()) {
    const auto factor = static_cast<int64_t>(options.scale_factor);
    for (int axis = 2; axis < x.rank(); ++axis) sizes.push_back(x.size(axis) * factor);
  }
  return interpolate(x, sizes, {options.mode, options.align_corners});
}

std::string text_of(const UpsampleOptions& options) {
  const std::string target =
      options.size.empty() ? fmt::format("x{}", options.scale_factor) : to_string(options.size);
  return target + (options.mode == InterpolationMode::Linear ? ", linear" : ", nearest");
}

}  // namespace

Identity::Identity() : Lambda([](const Tensor& x) { return x; }) {}

LeakyReLU::LeakyReLU(float negative_slope)
    : Lambda(with(leaky_relu, negative_slope), fmt::format("{}", negative_slope)) {}

Softmax::Softmax(int axis) : Lambda(with(softmax, axis), fmt::format("axis {}", axis)) {}

Flatten::Flatten(int first, int last) : Lambda(with(flatten, first, last)) {}

MaxPool2d::MaxPool2d(Pair kernel, const MaxPool2dOptions& options)
    : Lambda(with(max_pool2d, kernel, options), sized(kernel)) {}

AvgPool2d::AvgPool2d(Pair kernel, const AvgPool2dOptions& options)
    : Lambda(with(avg_pool2d, kernel, options), sized(kernel)) {}

AdaptiveMaxPool2d::AdaptiveMaxPool2d(Pair output)
    : Lambda(with(adaptive_max_pool2d, output), sized(output)) {}

AdaptiveAvgPool2d::AdaptiveAvgPool2d(Pair output)
    : Lambda(with(adaptive_avg_pool2d, output), sized(output)) {}

MaxPool1d::MaxPool1d(int64_t kernel, const MaxPool1dOptions& options)
    : Lambda(with(max_pool1d, kernel, options), std::to_string(kernel)) {}

AvgPool1d::AvgPool1d(int64_t kernel, const AvgPool1dOptions& options)
    : Lambda(with(avg_pool1d, kernel, options), std::to_string(kernel)) {}

AdaptiveMaxPool1d::AdaptiveMaxPool1d(int64_t output)
    : Lambda(with(adaptive_max_pool1d, output), std::to_string(output)) {}

AdaptiveAvgPool1d::AdaptiveAvgPool1d(int64_t output)
    : Lambda(with(adaptive_avg_pool1d, output), std::to_string(output)) {}

Upsample::Upsample(const UpsampleOptions& options)
    : Lambda(with(upsampled, options), text_of(options)) {
  constexpr double kLargestFactor = 0x1p20;
  const double factor = options.scale_factor;
  if (options.size.empty() == (factor == 0))
    detail::fail("Upsample", "give either a size or a scale_factor");
  if (factor != std::floor(factor) || factor < 0 || factor > kLargestFactor) {
    detail::fail("Upsample", "the scale_factor {} is no whole number from 1 to {}; give a size",
                 factor, kLargestFactor);
  }
}

Dropout::Dropout(float p) : p_(p) { detail::expect_probability("Dropout", p); }

Tensor Dropout::forward(const Tensor& x) {
  if (!training()) return x;
  if (!per_rank_ || distributed::size() == 1) return dropout(x, p_);
  // One draw from the common generator keeps it in step on all ranks, so one saved copy serves all.
  Generator common = default_generator();
  default_generator() = Generator(common.below(INT64_MAX), distributed::rank());
  Tensor y = dropout(x, p_);
  default_generator() = common;
  return y;
}

std::string Dropout::describe() const { return fmt::format("{}", p_); }

}  // namespace stepgrad::nn
