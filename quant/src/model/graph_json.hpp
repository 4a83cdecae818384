#pragma once

#include <stepgrad/core/state_dict.hpp>

#include "plan/analysis.hpp"

namespace stepgrad::quant {

/// A graph as a file has it, not yet checked against its ops.
struct StoredGraph {
  Graph graph;
  int64_t largest_value;  ///< What the file says of its largest tensor: the elements per sample.
};

/// The graph as docs/formats.md specifies it; constants are only named, and stand in `tensors`.
/// Throws in the name of `caller` if it could not be read back.
std::string graph_to_json(std::string_view caller, const Analysis& analysis,
                          const StateDict& tensors);

/// The reverse, with the constants taken from `tensors`; throws if the text is no such graph.
StoredGraph graph_from_json(const std::string& text, const StateDict& tensors);

}  // namespace stepgrad::quant
