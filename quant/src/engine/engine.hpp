#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "engine/lowering.hpp"
#include "plan/analysis.hpp"

namespace stepgrad::quant {

/// Runs a graph. A large batch goes through in slices that fit a core's cache, each thread taking
/// whole slices through all layers.
class Engine {
 public:
  explicit Engine(const Analysis& analysis);

  /// The inputs must have been checked.
  Tensors run(const Tensors& inputs) const;
  std::shared_ptr<const Program> program(int64_t batch) const;

 private:
  const Analysis& analysis_;
  mutable std::mutex mutex_;
  mutable Products products_;
  mutable std::map<int64_t, std::shared_ptr<const Program>> programs_;
  int64_t longest_slice_ = 1;
};

}  // namespace stepgrad::quant
