#pragma once

#include <cmath>
#include <optional>
#include <vector>

#include "core/kernels/elementwise.hpp"
#include "core/kernels/quantize.hpp"

namespace stepgrad::detail {

/// The stages of an epilogue, in their order. A Norm folds into the Affine.
enum class Stage : uint8_t { Affine, Norm, Add, Clamp, Pool, Function, Quantize };

/// A BatchNorm's numbers for each channel.
struct Norm {
  float deviation(size_t c) const { return std::sqrt(variance[c] + eps); }
  float gain(size_t c) const { return weight[c] / deviation(c); }

  std::vector<float> weight;
  std::vector<float> bias;
  std::vector<float> mean;
  std::vector<float> variance;
  float eps = 0;
};

/// What one pass makes of a product's sums, or of any floats. Every stage is optional:
///   y = quantize(function(max_pool_2x2(clamp(source * scale[c] + shift[c] + residual, low,
///   high))))
/// Each rounds as it would alone, so a result never depends on what was fused. Training and the
/// engine both build theirs with `accepts` and `fold`.
struct Epilogue {
  /// Whether an op of that stage may join.
  bool accepts(Stage next) const { return last < next && !(pool && next == Stage::Function); }
  /// Whether that function can be a stage.
  static bool computes(kernels::Unary candidate) {
    using enum kernels::Unary;
    return candidate == Sigmoid || candidate == Swish || candidate == Hardsigmoid ||
           candidate == Hardswish;
  }
  bool does_nothing() const { return last == Stage::Affine && scale.empty() && shift.empty(); }

  /// Puts a BatchNorm behind the affine stage. Unlike the other stages, this changes the rounding.
  void fold(const Norm& norm) {
    scale.resize(norm.mean.size(), 1);
    shift.resize(norm.mean.size(), 0);
    for (size_t c = 0; c < scale.size(); ++c) {
      scale[c] = scale[c] * norm.gain(c);
      shift[c] = (shift[c] - norm.mean[c]) * norm.gain(c) + norm.bias[c];
    }
    last = Stage::Norm;
  }

  Shape result_shape(const Shape& source) const {
    return pool ? Shape{source[0], source[1], source[2] / 2, source[3] / 2} : source;
  }
  DType result_dtype() const {
    return lattice ? Format{lattice->encoding}.dtype() : DType::Float32;
  }

  std::vector<float> scale = {};  ///< Per channel, or empty; `shift` likewise.
  std::vector<float> shift = {};
  float low = -INFINITY;
  float high = INFINITY;
  bool pool = false;  ///< Needs channels-last images of even height and width.
  std::optional<kernels::Lattice> lattice = std::nullopt;
  std::optional<kernels::Unary> function = std::nullopt;
  Stage last = Stage::Affine;
};

}  // namespace stepgrad::detail
