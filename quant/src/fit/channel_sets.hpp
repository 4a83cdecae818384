#pragma once

#include <vector>

#include "fit/recording.hpp"

namespace stepgrad::quant {

/// Values whose channels, on axis 1, can be scaled where they are made and scaled back where they
/// are read, since all ops between commute with a positive factor. The sums along one residual path
/// are such a set.
struct ChannelSet {
  /// It commutes with a factor only as long as no bound other than 0 is reached.
  struct Clamp {
    int input;
    float low;
    float high;
  };

  std::vector<int> makers;   ///< The calls of products and BatchNorms.
  std::vector<int> readers;  ///< The calls of products.
  std::vector<int> values;   ///< Those that may get a quanter.
  std::vector<Clamp> clamps;
};

std::vector<ChannelSet> channel_sets(const Recording& recording);

}  // namespace stepgrad::quant
