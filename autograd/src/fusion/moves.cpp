#include "autograd/moves.hpp"

#include <algorithm>

#include "autograd/coded.hpp"
#include "core/kernels/layout.hpp"
#include "core/kernels/quantize.hpp"

namespace stepgrad::detail::moves {
namespace {

// The codes behind `x` if they are linear, with one step or one for each channel.
std::shared_ptr<const Coded> movable(const Tensor& x) {
  auto coded = Coded::of(x);
  const bool fits =
      coded && coded->kind().is_linear() && coded->grid.granularity.sharing != Sharing::Group;
  return fits ? coded : nullptr;
}

// A grid per channel whose channel i, now on `axis`, is the old one at `channels[i]`.
Grid with_channels(Grid grid, int axis, const Shape& channels) {
  grid.granularity.axis = axis;
  grid.scales = kernels::take(grid.scales, 0, channels, 1);
  for (Tensor* part : {&grid.zero_points, &grid.offsets}) {
    if (part->defined()) *part = kernels::take(*part, 0, channels);
  }
  return grid;
}

// The grid per channel after a reshape, if the channels stay an axis or end up within axis 0.
std::optional<Grid> reshaped_channels(const Grid& grid, const Shape& from, const Shape& to) {
  const int axis = grid.granularity.axis.value_or(0);
  const int rank = static_cast<int>(to.size());
  if (rank == 0 || numel(to) == 0) return std::nullopt;
  const int64_t each = extent(from, axis + 1, static_cast<int>(from.size()));
  for (int turn = 0; turn < rank; ++turn) {
    const int other = (axis + turn) % rank;
    if (to[other] != from[axis] || extent(to, other + 1, rank) != each) continue;
    Grid same = grid;
    same.granularity.axis = other;
    return same;
  }
  const int64_t row = extent(to, 1, rank);
  if (each % row != 0) return std::nullopt;
  Shape channels(to[0]);
  for (int64_t i = 0; i < to[0]; ++i) channels[i] = i * row / each % from[axis];
  return with_channels(grid, 0, channels);
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  const auto coded = Coded::of(x);
  std::optional<Grid> grid;
  if (coded && coded->grid.granularity.sharing == Sharing::Channel) {
    grid = reshaped_channels(coded->grid, x.shape(), shape);
  } else if (movable(x)) {
    grid = coded->grid;
  }
  return grid ? Coded::tensor(kernels::reshape(coded->codes, shape), *grid)
              : kernels::reshape(x, shape);
}

Tensor permute(const Tensor& x, const Order& axes) {
  const auto coded = movable(x);
  if (!coded) return kernels::permute(x, axes);
  Grid grid = coded->grid;
  if (std::optional<int>& axis = grid.granularity.axis)
    axis = static_cast<int>(std::ranges::find(axes, *axis) - axes.begin());
  return Coded::tensor(kernels::permute(coded->codes, axes), grid);
}

Tensor take(const Tensor& x, int axis, const Shape& indices) {
  const auto coded = movable(x);
  if (!coded) return kernels::take(x, axis, indices);
  const Grid grid = coded->grid.granularity.axis == axis ? with_channels(coded->grid, axis, indices)
                                                         : coded->grid;
  if (!grid.zero_points.defined() || std::ranges::count(indices, -1) == 0)
    return Coded::tensor(kernels::take(coded->codes, axis, indices), grid);
  if (coded->kind().has_one_step())
    return Coded::tensor(kernels::take(coded->codes, axis, indices, *data(grid.zero_points)), grid);
  // Each channel has its own code for 0. Quantizing finds it, and finds the other codes again.
  return Coded::tensor(kernels::quantize(kernels::take(x, axis, indices), grid), grid);
}

Tensor expand(const Tensor& x, const Shape& shape) {
  const int added = static_cast<int>(shape.size()) - x.rank();
  Order order = row_major(added);
  for (const int axis : order_of(x)) order.push_back(added + axis);
  const auto coded = Coded::of(x);
  return coded && coded->kind().suits_products()
             ? Coded::tensor(kernels::broadcast_to(coded->codes, shape, order), coded->grid)
             : kernels::broadcast_to(x, shape, order);
}

}  // namespace stepgrad::detail::moves
