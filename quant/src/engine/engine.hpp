#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "engine/execute.hpp"

namespace stepgrad::quant {

/// Runs a model's plan. A large batch goes through in slices that fit a core's cache, each thread
/// taking whole slices through all layers.
class Engine {
 public:
  /// The inputs must have been checked, and the plan must be the same each time.
  Tensors run(const std::shared_ptr<const Plan>& plan, const Tensors& inputs) const;

 private:
  std::shared_ptr<const Program> program(std::shared_ptr<const Plan> plan, int64_t batch) const;

  mutable std::mutex mutex_;
  /// By batch size. There are several only if the graph mixes samples, and then they share weights.
  mutable std::map<int64_t, std::shared_ptr<const Program>> programs_;
  /// By node, size of its input, and Product::image.
  mutable std::map<std::tuple<int, int64_t, int64_t, Shape>,
                   std::shared_ptr<const detail::kernels::IntegerConv>>
      packed_;
};

}  // namespace stepgrad::quant
