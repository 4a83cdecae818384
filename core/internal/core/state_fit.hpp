#pragma once

#include <stepgrad/core/tensor.hpp>

namespace stepgrad::detail {

/// Whether `source` has the shape of `target`, and a dtype that `copy_state` takes for it.
bool loads_into(const Tensor& source, const Tensor& target);

}  // namespace stepgrad::detail
