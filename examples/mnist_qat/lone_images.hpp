#pragma once

#include <algorithm>
#include <vector>

#include <stepgrad/stepgrad.hpp>

/// One image that has shrunk to one pixel has no variance. While this lives, a BatchNorm that meets
/// such an image in training normalizes it by the running statistics, and leaves those alone.
class LoneImages {
 public:
  explicit LoneImages(stepgrad::nn::Layer& net) {
    using namespace stepgrad;
    for (const auto& entry : net.named_layers()) {
      auto* norm = dynamic_cast<nn::BatchNorm*>(entry.second);
      if (norm == nullptr || !norm->uses_batch_statistics()) continue;
      hooks_.push_back(norm->add_pre_hook([this, norm](nn::Layer&, const Tensors& inputs) {
        const Shape& shape = inputs[0].shape();
        const bool one_pixel =
            std::all_of(shape.begin() + 2, shape.end(), [](int64_t size) { return size == 1; });
        // All ranks decide alike, so that their statistics stay the same.
        const int64_t ranks = norm->synchronized() ? 1 : distributed::size();
        norm->freeze_statistics(one_pixel && images < 2 * ranks);
      }));
      hooks_.push_back(norm->add_hook(
          [norm](nn::Layer&, const Tensors&, Tensors&) { norm->freeze_statistics(false); }));
    }
  }
  LoneImages(const LoneImages&) = delete;
  LoneImages& operator=(const LoneImages&) = delete;
  ~LoneImages() {
    for (const stepgrad::nn::HookHandle& hook : hooks_) hook.remove();
  }

  int64_t images = 0;  ///< In the present batch, on all ranks together.

 private:
  std::vector<stepgrad::nn::HookHandle> hooks_;
};
