#pragma once

#include <string>
#include <vector>

#include "fit/recording.hpp"

namespace stepgrad::quant {

/// A vector of the model that can take up the mean error of a product's outputs.
struct Shift {
  Tensor state = {};  ///< Its bias, or the mean of its BatchNorm; undefined if there is neither.
  float sign = 1;     ///< With which it enters the outputs.
};

/// One call of a product.
struct WeightUse {
  int call = 0;
  detail::ProductSizes sizes;
  size_t shift = 0;  ///< Among those of its weight.
};

/// A weight with a quanter, and where recordings read it.
struct QuantizedWeight {
  Tensor weight;
  Quanter* quanter = nullptr;
  std::vector<std::string> layers = {};  ///< The paths of those that have it.
  /// Whether only products read it, all through its quanter and all with the same rows.
  bool can_be_fitted = true;
  std::vector<Shift> shifts = {Shift()};
  // By recording.
  std::vector<std::vector<WeightUse>> uses = {};
  std::vector<int> pause = {};  ///< The first call that reads it or a weight later in the list.
};

/// The weights whose quanters are on, in the order of their first use.
std::vector<QuantizedWeight> quantized_weights(nn::Layer& model,
                                               const std::vector<Recording>& recordings);

/// Whether a call quantizes a weight, which is where replays wait for its fit.
bool quantizes_a_weight(const Recording::Call& call);

}  // namespace stepgrad::quant
