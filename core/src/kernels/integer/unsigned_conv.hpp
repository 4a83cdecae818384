#pragma once

#include <vector>

#include "core/kernels/integer_conv.hpp"
#include "kernels/bands.hpp"

namespace stepgrad::detail::kernels {

constexpr int kExactInFloat = 1 << 24;

/// What kernels share whose instructions take unsigned inputs: codes are lifted to start at 0, and
/// each channel's sum is corrected for what the lifted zero point adds to it.
class UnsignedConv : public IntegerConv {
 public:
  DType sums_dtype() const override;

 protected:
  /// The most that the weights of any one output channel come to.
  struct Bounds {
    int level = 0;
    int sum_of_one_sign = 0;
    int sum = 0;  ///< Of the magnitudes.
  };

  UnsignedConv(const IntegerConvSpec& spec, const Tensor& levels);

  /// A band's lifted codes as bytes or words, with their border and spacing written out.
  void stage(const std::byte* codes, const Pieces& pieces, bool words, std::byte* out) const;

  // These three are kept, since the spec checks its format whenever it is asked for one.
  uint8_t lift_;
  uint8_t zero_;  ///< The lifted code of a real 0.
  int top_;       ///< The highest lifted code.

  std::vector<uint32_t> corrections_;  ///< For whole groups of channels.
  Bounds bounds_;
};

}  // namespace stepgrad::detail::kernels
