#pragma once

#include <vector>

#include "core/kernels/integer_conv.hpp"

namespace stepgrad::detail::kernels {

/// What kernels share whose instructions take unsigned inputs: codes are lifted to start at 0, and
/// each channel's sum is corrected for what the lifted zero point adds to it.
class UnsignedConv : public IntegerConv {
 protected:
  /// The bytes behind a staged input that a kernel may read and ignore.
  static constexpr int64_t kOverread = 3;

  /// The most that the weights of any one output channel come to.
  struct Bounds {
    int level = 0;
    int sum_of_one_sign = 0;
  };

  explicit UnsignedConv(const IntegerConvSpec& spec);

  /// Sets `corrections_` from weights whose output channels are outermost.
  Bounds measure(const Tensor& levels);
  /// The lifted codes as uint8 or int16, with their border and spacing written out.
  template <class T>
  Buffer stage(const std::byte* codes, int64_t images) const;

  uint8_t lift_;
  uint8_t zero_;  ///< The lifted code of a real 0.
  int top_;       ///< The highest lifted code.
  std::vector<uint32_t> corrections_;
};

}  // namespace stepgrad::detail::kernels
