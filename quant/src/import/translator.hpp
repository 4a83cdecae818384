#pragma once

#include "import/builder.hpp"
#include "import/tensors.hpp"

namespace stepgrad::quant::importing {

/// Turns the nodes of a supported file into our ops.
class Translator {
 public:
  Translator(const OnnxFile& file, Builder& builder)
      : file_(file), builder_(builder), tensors_(file.path, builder) {}

  /// The network for inputs with a batch of this size wherever the file leaves it open.
  Network at_batch(int64_t batch);

 private:
  Tensor value(Text name);
  void translate(const FileNode& node);

  const OnnxFile& file_;
  Builder& builder_;
  TensorReader tensors_;
  std::map<Text, Tensor> made_;  ///< Undefined for an output that its op does not give.
};

}  // namespace stepgrad::quant::importing
