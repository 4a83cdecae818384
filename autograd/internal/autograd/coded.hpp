#pragma once

#include <stepgrad/core/grid.hpp>

#include "core/formats.hpp"
#include "core/tensor_impl.hpp"

namespace stepgrad::detail {

/// A float tensor that is held as its codes. The floats are made only if something reads them.
class Coded : public Deferred {
 public:
  Coded(Tensor held, Grid settled) : codes(std::move(held)), grid(std::move(settled)) {}

  /// A tensor for the values of `codes` on a settled grid.
  static Tensor tensor(const Tensor& codes, const Grid& grid);
  /// The codes behind `x`, or null.
  static std::shared_ptr<const Coded> of(const Tensor& x);

  GridKind kind() const { return GridKind::of(grid); }
  Tensor compute() const override;
  bool persistent() const override { return true; }

  Tensor codes;
  Grid grid;
};

}  // namespace stepgrad::detail
