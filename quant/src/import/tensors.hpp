#pragma once

#include "import/builder.hpp"

namespace stepgrad::quant::importing {

/// The dtype in which values of an ONNX type are computed: float32 for all floats.
DType computed_dtype(int64_t type);

/// Makes tensors of what a model says of them.
class TensorReader {
 public:
  TensorReader(std::filesystem::path model, Builder& builder)
      : model_(std::move(model)), builder_(builder) {}

  /// In its computed dtype, and the same tensor each time.
  Tensor read(const FileTensor& stored, const std::string& parameter_name = "");

 private:
  Tensor read_external(const FileTensor& stored, DType dtype);
  std::filesystem::path resolved(Text location) const;

  std::filesystem::path model_;
  Builder& builder_;
  std::map<const FileTensor*, Tensor> known_;
  std::map<std::filesystem::path, int64_t> bytes_taken_;
};

}  // namespace stepgrad::quant::importing
