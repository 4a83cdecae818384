#pragma once

#include "import/file.hpp"

// A model's own names, out of those that each exporter makes of them.
namespace stepgrad::quant::importing {

/// The layer that a node was in the framework, as far as the file tells; else empty.
std::string layer_name_for(const FileNode& node, const OnnxFile& file);
/// The name for an initializer as a parameter; empty if it does not look like one.
std::string parameter_name_for(Text initializer);

}  // namespace stepgrad::quant::importing
