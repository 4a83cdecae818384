#pragma once

#include <fmt/format.h>

#include <map>
#include <optional>
#include <string>

namespace stepgrad::quant {

/// What an imported network remembers of its ONNX file. It is metadata in the layer's state, so it
/// reaches the model file, and from there the export.
struct Interface {
  static constexpr const char* kPrefix = "stepgrad_onnx.";

  static std::string input_key(size_t index) { return fmt::format("{}input.{}", kPrefix, index); }
  static std::string output_key(size_t index) { return fmt::format("{}output.{}", kPrefix, index); }
  /// Its text is the axis of a softmax that was taken off that output.
  static std::string softmax_key(size_t index) {
    return fmt::format("{}softmax.{}", kPrefix, index);
  }

  std::optional<std::string> find(const std::string& key) const {
    const auto found = metadata.find(key);
    if (found == metadata.end() || found->second.empty()) return std::nullopt;
    return found->second;
  }

  const std::map<std::string, std::string>& metadata;
};

}  // namespace stepgrad::quant
