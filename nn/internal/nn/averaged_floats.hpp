#pragma once

#include <cstdint>

#include <stepgrad/nn/layer.hpp>

namespace stepgrad::detail {

/// How many floats each of several ranks sends in one call of `nn::average_gradients`.
int64_t averaged_floats(nn::Layer& model);

}  // namespace stepgrad::detail
