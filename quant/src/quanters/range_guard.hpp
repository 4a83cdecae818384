#pragma once

#include <span>

#include <stepgrad/quant/lsq.hpp>

#include "autograd/update_guard.hpp"
#include "core/kernels/quantize.hpp"
#include "quanters/ranges.hpp"

namespace stepgrad::quant {

/// Keeps a learned grid near the values that it is for. Gradients alone do not: under SGD a step
/// moves in proportion to the loss, however large that is, and under Adam at a rate of its own,
/// however fast the values grow. A clipped weight, moreover, gets no gradient at all.
class RangeGuard final : public detail::UpdateGuard {
 public:
  /// `shift` is the zero point or the offset, if there is one.
  RangeGuard(const Spec& spec, const LsqOptions& options, Tensor step, Tensor shift);

  /// Adds what one backward pass saw at each step; `spans_ranks` if each rank saw a part.
  void take(std::span<const detail::kernels::Coverage> seen, bool spans_ranks);
  void forget();

  void before_update() override;
  void after_update() override;

 private:
  Codes codes_;
  Tensor step_;
  Tensor shift_;
  bool shift_learns_;
  // A gain that the user has chosen is followed to the corridor's edge.
  bool damps_step_;
  bool damps_shift_;
  std::vector<float> steps_before_;
  std::vector<float> shifts_before_;
};

}  // namespace stepgrad::quant
