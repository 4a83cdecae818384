#pragma once

#include <cmath>
#include <initializer_list>

#include <stepgrad/core/tensor.hpp>

namespace stepgrad::detail {

/// Amounts are reals, so that no product of a file's sizes can overflow.
struct Allowance {
  double buffer_bytes = INFINITY;
  double held_bytes = INFINITY;  ///< At one time; never more than the machine has.
  double operations = INFINITY;  ///< In all; one is a multiply-add of a vector kernel.
};

/// Guards work whose sizes come from a file. While budgets live, what would exceed one of them is
/// an error for the calling thread, before it is done. Without any, the functions do nothing.
class Budget {
 public:
  /// The operations that reading or writing one element is worth.
  static constexpr int64_t kPerElement = 16;

  explicit Budget(Allowance allowance);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  /// Checks the size of one buffer, which is the product of the factors.
  static void expect_buffer(std::initializer_list<int64_t> factors);
  /// Counts operations, as many as the product of the factors.
  static void spend(std::initializer_list<int64_t> factors);
  /// Counts a pass over a tensor. One without elements counts as if its sizes of 0 were 1, since
  /// ops keep lists as long as its other axes.
  static void spend_on(const Tensor& x);
  /// The channels that a vector kernel works on when it is given so many.
  static int64_t lanes(int64_t channels) { return (channels + 15) / 16 * 16; }

  // The pool reports its buffers.
  static void hold(size_t bytes);
  static void release(size_t bytes);

 private:
  Allowance allowance_;
  Budget* outer_;
  double held_ = 0;
  double spent_ = 0;
};

}  // namespace stepgrad::detail
