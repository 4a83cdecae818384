// Data, configs and measures for the tests of fitting.
#pragma once

#include "quant/fixtures.hpp"

namespace stepgrad::testing {

/// Values around 1 that have much in common within a sample, as real activations do.
inline Tensor correlated(const Shape& shape) {
  Shape per_sample(shape.size(), 1);
  per_sample[0] = shape[0];
  return 1 + randn(per_sample) + 0.2 * randn(shape);
}

/// Feeds `x` to the model in batches.
inline std::function<void()> feeding(nn::Layer& model, const Tensor& x, int64_t batch = 32) {
  return [&model, x, batch] {
    for (int64_t first = 0; first < x.size(0); first += batch)
      model(slice(x, 0, first, first + batch));
  };
}

inline Tensor outputs_of(nn::Layer& model, const Tensor& x) {
  const NoGrad unrecorded;
  model.eval();
  return model(x);
}

inline double mean_square(const Tensor& x) { return mean(x * x).item(); }

/// 8-bit activations, and weights with a step for each channel.
inline quant::Config with_weight_bits(int bits) {
  return {
      quant::quantizing(quant::min_max_observer({kUInt8, per_tensor(), quant::Offset::ZeroPoint})),
      quant::channel_wise_abs_max({Encoding::Signed, bits})};
}

}  // namespace stepgrad::testing
