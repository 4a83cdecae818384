#pragma once

#include <stepgrad/core/state_dict.hpp>

#include "autograd/graph.hpp"

namespace stepgrad::quant {

/// The graph as docs/formats.md specifies it; constants appear by name only.
std::string graph_to_json(const detail::Graph& graph);

/// The inverse, with the constants taken from `tensors`; throws on anything malformed.
detail::Graph graph_from_json(const std::string& text, const StateDict& tensors);

}  // namespace stepgrad::quant
