#pragma once

#include <functional>
#include <span>

#include <stepgrad/autograd/quantize.hpp>

#include "core/kernels/quantize.hpp"

namespace stepgrad::detail {

using CoverageWatcher = std::function<void(std::span<const kernels::Coverage>)>;

/// `fake_quantize`, whose backward also tells `watcher` how each step's values lay on the grid.
Tensor watched_fake_quantize(const Tensor& x, const Grid& grid, FakeQuantizeOptions options,
                             CoverageWatcher watcher);

}  // namespace stepgrad::detail
