#include "core/kernels/lattice.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "core/fail.hpp"
#include "core/kernels/layout.hpp"
#include "core/parallel.hpp"

namespace stepgrad::detail::kernels {
namespace {

int axis_of(const Granularity& granularity, const Shape& values) {
  if (!granularity.axis) fail("quantize", "steps per channel or group need an axis here");
  return wrap_axis("quantize", *granularity.axis, static_cast<int>(values.size()));
}

}  // namespace

void check_format(std::string_view op, const Format& format) {
  if (format.is_integer() && (format.bits < 2 || format.bits > 8)) {
    fail(op, "the bit width {} is outside 2 to 8", format.bits);
  }
  if (!format.is_integer() && format.bits != 8) {
    fail(op, "{} has 8 bits, not {}", to_string(format), format.bits);
  }
}

void check_codes(std::string_view op, const Tensor& codes, const Format& format) {
  if (!format.is_integer()) return;
  const auto lowest = static_cast<uint8_t>(static_cast<int>(format.lowest()));
  const auto* in = data<uint8_t>(codes);
  const int64_t count = codes.numel();
  uint8_t widest = 0;
#pragma omp simd reduction(max : widest)
  for (int64_t i = 0; i < count; ++i)
    widest = std::max(widest, static_cast<uint8_t>(in[i] - lowest));
  if (static_cast<float>(widest) > format.highest() - format.lowest()) {
    fail(op, "a code is outside {} to {}, the range of {}", format.lowest(), format.highest(),
         to_string(format));
  }
}

void check_steps(std::string_view op, std::string_view name, const Shape& part,
                 const Granularity& granularity, const Shape& values) {
  const Shape shape = granularity.steps_shape(values);
  if (part == shape || (shape.empty() && numel(part) == 1)) return;
  fail(op, "{} have shape {}, but {} of {} needs {}", name, to_string(part), to_string(granularity),
       to_string(values), to_string(shape));
}

Granularity settle(const Granularity& granularity, const Shape& values) {
  if (granularity.sharing == Sharing::Tensor) return {};
  return {granularity.sharing, axis_of(granularity, values), granularity.group_size};
}

Grid settle(std::string_view op, const Grid& grid, const Shape& values) {
  check_format(op, grid.format);
  if (!grid.scales.defined()) fail(op, "the grid has no scales");
  const Shape shape = grid.granularity.steps_shape(values);
  const auto present = [&](const Tensor& part, std::string_view name) {
    if (!part.defined()) return part;
    check_steps(op, name, part.shape(), grid.granularity, values);
    Tensor floats = snapshot(reshape(cast(part, DType::Float32), shape));
    for (const float value : std::span(data(floats), floats.numel())) {
      if (!std::isfinite(value)) fail_diverged(op, fmt::format("{} hold {}", name, value));
    }
    return floats;
  };
  Grid settled{grid.format, settle(grid.granularity, values), present(grid.scales, kGridParts[0]),
               present(grid.zero_points, kGridParts[1]), present(grid.offsets, kGridParts[2])};
  for (const float step : std::span(data(settled.scales), settled.scales.numel())) {
    if (step <= 0) fail(op, "the scale {} is not positive", step);
  }
  if (settled.zero_points.defined()) {
    const float lowest = grid.format.is_integer() ? grid.format.lowest() : 0;
    const float highest = grid.format.is_integer() ? grid.format.highest() : 0;
    for (float& zero : std::span(mutable_data(settled.zero_points), settled.zero_points.numel())) {
      zero = std::nearbyint(zero) + 0.0F;
      if (zero < lowest || zero > highest) {
        fail(op, "the zero point {} is outside {} to {}, as {} needs", zero, lowest, highest,
             to_string(grid.format));
      }
    }
  }
  return settled;
}

Lattices::Lattices(const Grid& grid)
    : steps_(data(grid.scales)),
      zero_points_(data(grid.zero_points)),
      offsets_(data(grid.offsets)),
      lowest_(grid.format.lowest()),
      highest_(grid.format.highest()),
      encoding_(grid.format.encoding) {}

Runs::Runs(const Tensor& x, const Granularity& granularity) : sharing_(granularity.sharing) {
  // Any length would do for a single step; this one lets threads share the work.
  constexpr int64_t kTensorRun = 4096;
  if (sharing_ == Sharing::Tensor) {
    order_ = order_of(x);
    row_ = x.numel();
    length_ = kTensorRun;
  } else if (const int axis = axis_of(granularity, x.shape()); sharing_ == Sharing::Channel) {
    order_ = order_of(x);
    std::erase(order_, axis);
    order_.insert(order_.begin(), axis);
    rows_ = x.size(axis);
    row_ = x.numel() / std::max<int64_t>(rows_, 1);
    length_ = std::max<int64_t>(row_, 1);
  } else {
    order_ = innermost(axis, x.rank());
    row_ = x.size(axis);
    rows_ = x.numel() / std::max<int64_t>(row_, 1);
    length_ = std::clamp<int64_t>(row_, 1, granularity.group_size);
    inner_ = extent(x.shape(), axis + 1, x.rank());
  }
  per_row_ = ceil_div(row_, length_);
}

int64_t Runs::step_of(int64_t run) const {
  if (sharing_ != Sharing::Group) return sharing_ == Sharing::Channel ? run : 0;
  const int64_t row = run / per_row_;
  return (row / inner_ * per_row_ + run % per_row_) * inner_ + row % inner_;
}

}  // namespace stepgrad::detail::kernels
