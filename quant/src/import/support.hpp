#pragma once

#include "import/node_reader.hpp"

// Which nodes of a file can be translated.
namespace stepgrad::quant::importing {

/// The row that translates a node; null if there is none.
const OpRow* op_row_of(const FileNode& node);
/// What a message calls a node, in quotes.
std::string label_of(const FileNode& node);

/// Throws if the file is quantized already, or else with all the nodes that cannot be translated.
void expect_supported(const OnnxFile& file);

}  // namespace stepgrad::quant::importing
