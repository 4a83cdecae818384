#pragma once

#include "autograd/graph.hpp"

namespace stepgrad::quant::importing {

/// Makes the names of layers and parameters unique, and finds ones for all other nodes and values.
void settle_names(detail::Graph& graph);

}  // namespace stepgrad::quant::importing
