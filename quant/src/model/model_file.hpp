#pragma once

#include <stepgrad/core/grid.hpp>
#include <stepgrad/nn/layer.hpp>

namespace stepgrad::quant {

/// The content of a model file, with its codes at one per byte. docs/formats.md specifies the file.
struct ModelFile {
  StateDict state;
  std::map<std::string, Format> codes;  ///< The tensors that are weights' codes.

  /// The state of a converted or a float model.
  static ModelFile of(nn::Layer& model, std::string_view pass);
  static ModelFile read(const std::filesystem::path& path);
  void write(const std::filesystem::path& path) const;
};

}  // namespace stepgrad::quant
