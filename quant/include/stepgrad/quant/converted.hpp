#pragma once

#include <stepgrad/quant/quanter.hpp>

namespace stepgrad::quant {

/// A layer that holds a fixed grid as the buffers `scales`, `zero_points` and `offsets`.
class FixedGrid : public nn::Layer {
 public:
  /// The grid, with zero points in the dtype of the codes.
  const Grid& grid() const { return grid_; }
  std::string describe() const override;

 protected:
  /// Copies a grid.
  explicit FixedGrid(const Grid& grid);
  /// Copies the present grid of a calibrated quanter.
  explicit FixedGrid(const Quanter& quanter);

 private:
  Grid grid_;
};

/// Values to codes.
class LinearQuanter : public FixedGrid {
 public:
  explicit LinearQuanter(const Grid& grid) : FixedGrid(grid) {}
  explicit LinearQuanter(const Quanter& quanter) : FixedGrid(quanter) {}

 protected:
  Tensor forward(const Tensor& x) override;
};

/// Codes to values.
class LinearDequanter : public FixedGrid {
 public:
  explicit LinearDequanter(const Grid& grid) : FixedGrid(grid) {}
  explicit LinearDequanter(const Quanter& quanter) : FixedGrid(quanter) {}

 protected:
  Tensor forward(const Tensor& codes) override;
};

/// The pair of the two: values to the nearest values on the grid.
class LinearQuanterDequanter : public FixedGrid {
 public:
  explicit LinearQuanterDequanter(const Grid& grid) : FixedGrid(grid) {}
  explicit LinearQuanterDequanter(const Quanter& quanter) : FixedGrid(quanter) {}

 protected:
  Tensor forward(const Tensor& x) override;
};

}  // namespace stepgrad::quant
