#include <stepgrad/quant/converted.hpp>

#include <stepgrad/autograd/quantize.hpp>

#include "core/fail.hpp"
#include "core/kernels/layout.hpp"
#include "core/kernels/quantize.hpp"
#include "quanters/spec_text.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

Grid grid_of(const Quanter& quanter) {
  if (!quanter.calibrated()) {
    fail(quanter.type_name(), "it has seen no data, so it has no grid");
  }
  return quanter.grid();
}

// The values are not known yet, so the grid is checked as one step per element of its scales.
Grid checked_copy(const Grid& grid) {
  if (!grid.scales.defined()) fail("grid", "it has no scales");
  const bool single = grid.granularity.sharing == Sharing::Tensor;
  Grid copy = grid;
  copy.granularity = single || grid.scales.rank() == 0 ? per_tensor() : per_group(1, 0);
  copy = kernels::settle("grid", copy, grid.scales.shape());
  copy.granularity = single ? per_tensor() : grid.granularity;
  return copy;
}

}  // namespace

FixedGrid::FixedGrid(const Quanter& quanter) : FixedGrid(grid_of(quanter)) {}

FixedGrid::FixedGrid(const Grid& grid) : grid_(checked_copy(grid)) {
  buffer("scales", grid_.scales);
  if (grid_.zero_points.defined()) {
    grid_.zero_points =
        buffer("zero_points", kernels::cast(grid_.zero_points, grid.format.dtype()));
  }
  buffer("offsets", grid_.offsets);
  set_setting("grid", FixedGrid::describe());
}

std::string FixedGrid::describe() const {
  const Offset offset = grid_.offsets.defined()       ? Offset::Real
                        : grid_.zero_points.defined() ? Offset::ZeroPoint
                                                      : Offset::None;
  return spec_text({grid_.format, grid_.granularity, offset});
}

Tensor LinearQuanter::forward(const Tensor& x) { return quantize(x, grid()); }

Tensor LinearDequanter::forward(const Tensor& codes) { return dequantize(codes, grid()); }

Tensor LinearQuanterDequanter::forward(const Tensor& x) { return fake_quantize(x, grid()); }

}  // namespace stepgrad::quant
