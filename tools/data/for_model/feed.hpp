#pragma once

#include <functional>
#include <span>

#include "data/for_model/model_data.hpp"
#include "data/options.hpp"

namespace datasets {

/// One split that fits the model, whatever kind of files it came from.
struct Feed {
  /// 0, 1 and so on.
  std::vector<int64_t> all() const;
  stepgrad::Tensor targets_of(std::span<const int64_t> indices) const;

  int64_t size = 0;
  int64_t sample_size = 0;  ///< The values of all inputs.
  bool decodes = false;     ///< Whether `stored` reads pictures.
  /// Some samples in the shape and dtype of each input, before they are normalized.
  std::function<stepgrad::Tensors(std::span<const int64_t> indices)> stored = {};
  std::function<std::string(int64_t index)> name_of = {};
  Targets kind = Targets::None;
  stepgrad::Tensor targets = {};
};

/// These samples of a feed, in this order, as the model takes them.
Split split_of(const Feed& feed, std::vector<int64_t> indices, std::vector<Normalizer> normalizers);

}  // namespace datasets
