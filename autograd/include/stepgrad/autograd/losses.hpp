#pragma once

#include <utility>

#include <stepgrad/core/tensor.hpp>

namespace stepgrad::detail {
// A Tensor or none, in options that can still be constexpr while they have none.
class OptionalTensor {
 public:
  constexpr OptionalTensor() = default;
  OptionalTensor(const Tensor& values) : held_(new Tensor(values)) {}
  constexpr OptionalTensor(const OptionalTensor& other) {
    if (other.held_ != nullptr) held_ = new Tensor(*other.held_);
  }
  constexpr OptionalTensor& operator=(OptionalTensor other) {
    std::swap(held_, other.held_);
    return *this;
  }
  constexpr ~OptionalTensor() {
    if (held_ != nullptr) delete held_;  // NOLINT(readability-delete-null-pointer)
  }
  operator Tensor() const { return held_ != nullptr ? *held_ : Tensor(); }

 private:
  Tensor* held_ = nullptr;
};
}  // namespace stepgrad::detail

namespace stepgrad {

/// How a loss's terms are combined; BatchMean divides their sum by the size of axis 0.
enum class Reduction : uint8_t { Mean, Sum, None, BatchMean };

/// `label_smoothing` is the share of each label that is spread evenly over all classes.
struct CrossEntropyOptions {
  Reduction reduction = Reduction::Mean;
  float label_smoothing = 0;
  detail::OptionalTensor weight = {};  ///< A Tensor of one factor for each class, or none.
  int64_t ignore_index = -100;         ///< A label whose samples do not count.
};

/// With `log_target`, the target holds logarithms of probabilities too.
struct KlDivOptions {
  Reduction reduction = Reduction::Mean;
  bool log_target = false;
};

/// The options of the other losses.
struct LossOptions {
  Reduction reduction = Reduction::Mean;
};

/// Of logits [N, C, ...] against integer labels [N, ...] or float probabilities [N, C, ...].
Tensor cross_entropy(const Tensor& logits, const Tensor& target, CrossEntropyOptions options = {});
/// The squared difference of two tensors of one shape.
Tensor mse_loss(const Tensor& x, const Tensor& target, LossOptions options = {});
/// The absolute difference of two tensors of one shape.
Tensor l1_loss(const Tensor& x, const Tensor& target, LossOptions options = {});
/// Of probabilities, with logarithms held above -100 as in PyTorch.
Tensor binary_cross_entropy(const Tensor& x, const Tensor& target, LossOptions options = {});
/// The same of `sigmoid(logits)`, without its loss of precision.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        LossOptions options = {});
/// target * (log(target) - x), for log-probabilities x.
Tensor kl_div(const Tensor& x, const Tensor& target, KlDivOptions options = {});

}  // namespace stepgrad
