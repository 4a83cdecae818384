#pragma once

#include <cstdint>

namespace stepgrad::detail {

/// Tells a layer's further calls in one forward pass from its first. A pass is the call of the
/// outermost layer.
class PassWatch {
 public:
  /// Notes a call, and returns whether the one before it was in the same pass.
  bool repeats();

 private:
  uint64_t pass_ = 0;
};

}  // namespace stepgrad::detail
