#pragma once

#include <algorithm>
#include <vector>

#include <stepgrad/core/distributed.hpp>
#include <stepgrad/nn/normalization.hpp>

namespace train {

/// One sample with one value per channel has no variance. While this lives, a BatchNorm that meets
/// such a batch in training normalizes it by the running statistics, and leaves those alone.
class BatchNormFallback {
 public:
  explicit BatchNormFallback(stepgrad::nn::Layer& net) {
    using namespace stepgrad;
    for (const auto& entry : net.named_layers()) {
      auto* norm = dynamic_cast<nn::BatchNorm*>(entry.second);
      if (norm == nullptr || !norm->uses_batch_statistics()) continue;
      hooks_.push_back(norm->add_pre_hook([this, norm](nn::Layer&, const Tensors& inputs) {
        const Shape& shape = inputs[0].shape();
        const bool one_value =
            shape.size() >= 2 &&
            std::all_of(shape.begin() + 2, shape.end(), [](int64_t size) { return size == 1; });
        // All ranks decide alike, so that their statistics stay the same.
        const int64_t ranks = norm->synchronized() ? 1 : distributed::size();
        norm->freeze_statistics(one_value && samples < 2 * ranks);
      }));
      hooks_.push_back(norm->add_hook(
          [norm](nn::Layer&, const Tensors&, Tensors&) { norm->freeze_statistics(false); }));
    }
  }
  BatchNormFallback(const BatchNormFallback&) = delete;
  BatchNormFallback& operator=(const BatchNormFallback&) = delete;
  ~BatchNormFallback() {
    for (const stepgrad::nn::HookHandle& hook : hooks_) hook.remove();
  }

  int64_t samples = 0;  ///< In the present batch, on all ranks together.

 private:
  std::vector<stepgrad::nn::HookHandle> hooks_;
};

}  // namespace train
