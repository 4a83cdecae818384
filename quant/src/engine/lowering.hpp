#pragma once

#include <map>

#include "autograd/integer_product.hpp"
#include "engine/program.hpp"
#include "plan/analysis.hpp"

namespace stepgrad::quant {

/// Integer products by node and by whether their input is a flattened image, so that the programs
/// for all batch sizes share one packing of the weights.
using Products = std::map<std::pair<int, bool>, std::shared_ptr<const detail::IntegerProduct>>;

/// Turns a graph into steps for one batch size.
Program lower(const Analysis& analysis, int64_t batch, Products& products);

}  // namespace stepgrad::quant
