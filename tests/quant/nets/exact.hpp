#pragma once

#include "quant/nets/nets.hpp"

namespace stepgrad::testing {

/// Converts a trained model and checks that it, the engine and the reloaded engine give the bits
/// that it gave before: at batch sizes up to `largest`, on one thread and two, with fusion and
/// without, and for inputs that lie in memory in another order.
quant::Model check_exact(nn::Layer& model, const Shape& sample, int64_t largest = 9,
                         quant::ConvertOptions options = {});

/// The layers whose products the engine sums in float.
std::vector<std::string> float_products(const quant::Model& engine);

}  // namespace stepgrad::testing
