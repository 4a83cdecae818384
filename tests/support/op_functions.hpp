#pragma once

#include <functional>
#include <vector>

#include <stepgrad/core/tensor.hpp>

namespace stepgrad::testing {

/// Functions of a batch [N, 4, 6, 6] that between them run every built-in op.
std::vector<std::function<Tensor(const Tensor&)>> op_functions();

}  // namespace stepgrad::testing
