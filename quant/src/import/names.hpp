#pragma once

#include "autograd/graph.hpp"
#include "import/file.hpp"

namespace stepgrad::quant::importing {

std::vector<Text> split(Text text, char separator);

/// The layer that a node was in the framework, as far as the file tells; else empty.
std::string layer_name_for(const FileNode& node, const OnnxFile& file);
/// The name for an initializer as a parameter; empty if it does not look like one.
std::string parameter_name_for(Text initializer);

/// A mask has two values, and one of them is 0. It is never learned.
bool is_mask(const Tensor& constant);

/// Makes those names unique, and finds ones for all other nodes and values.
void settle_names(detail::Graph& graph);

}  // namespace stepgrad::quant::importing
