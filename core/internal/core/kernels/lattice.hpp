#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include <stepgrad/core/grid.hpp>

#include "core/tensor_impl.hpp"

// From a grid as its user gives it to the checked steps that kernels round with.
namespace stepgrad::detail::kernels {

/// One step of a grid, as the rounding routine takes it. A level is a code less the zero point.
struct Lattice {
  float step = 1;
  float offset = 0;
  float zero_point = 0;
  float lowest_level = 0;
  float highest_level = 0;
  Encoding encoding = Encoding::Signed;

  bool operator==(const Lattice&) const = default;
};

/// Throws in the name of `op` unless the format exists.
void check_format(std::string_view op, const Format& format);

/// Throws in the name of `op` if a code lies outside the format; exact sums rely on its bounds.
void check_codes(std::string_view op, const Tensor& codes, const Format& format);

inline constexpr std::array kGridParts = {"scales", "zero points", "offsets"};
/// Throws in the name of `op` unless that part of a grid has one number for each step.
void check_steps(std::string_view op, std::string_view name, const Shape& part,
                 const Granularity& granularity, const Shape& values);

/// A granularity for values of that shape, with a non-negative axis if it needs one.
Granularity settle(const Granularity& granularity, const Shape& values);

/// A grid's present values, checked against the tensor that it is for: a non-negative axis, float32
/// row-major tensors, positive finite steps, and whole zero points within the format.
Grid settle(std::string_view op, const Grid& grid, const Shape& values);

/// The steps of a settled grid, which must outlive this, by index.
class Lattices {
 public:
  explicit Lattices(const Grid& grid);

  Lattice operator[](int64_t index) const {
    const float zero = zero_points_ ? zero_points_[index] : 0;
    return {steps_[index], offsets_ ? offsets_[index] : 0, zero, lowest_ - zero, highest_ - zero,
            encoding_};
  }

 private:
  const float* steps_;
  const float* zero_points_;
  const float* offsets_;
  float lowest_;
  float highest_;
  Encoding encoding_;
};

/// The values that share each step, as consecutive runs of one buffer. Run i has step `step_of(i)`.
class Runs {
 public:
  Runs(const Tensor& x, const Granularity& granularity);

  /// The order of axes in which the runs are contiguous.
  const Order& order() const { return order_; }
  int64_t count() const { return rows_ * per_row_; }
  int64_t longest() const { return length_; }
  int64_t begin(int64_t run) const { return run / per_row_ * row_ + run % per_row_ * length_; }
  int64_t length(int64_t run) const { return std::min(length_, row_ - run % per_row_ * length_); }
  int64_t step_of(int64_t run) const;

 private:
  Order order_;
  Sharing sharing_;
  int64_t rows_ = 1;     // A row holds whole runs.
  int64_t row_ = 0;      // Its length.
  int64_t length_ = 1;   // Of every run but a row's last.
  int64_t per_row_ = 1;  // Runs in a row.
  int64_t inner_ = 1;    // For groups, the elements behind the grouped axis.
};

}  // namespace stepgrad::detail::kernels
