#pragma once

#include <functional>

#include <stepgrad/nn/layer.hpp>

namespace stepgrad::quant {

/// Lets `change` work on the whole model as the only rank, without a tape. Then all ranks take the
/// state that it left on rank 0; if it throws, the state is as before.
void change_whole(nn::Layer& model, const std::function<void()>& change);

}  // namespace stepgrad::quant
