#pragma once

#include "autograd/attributes.hpp"
#include "core/unique_names.hpp"

namespace stepgrad::quant::onnx {

/// The name of a value in the ONNX graph; an absent operand is "".
using Name = std::string;
using Names = std::vector<Name>;

/// ONNX's number for a dtype.
int64_t type_code(DType dtype);

/// Encodes an ONNX file node by node. It gives every value a name of its own and returns it.
class Writer {
 public:
  /// A size of -1 is the batch.
  Name input(const std::string& name, DType dtype, const Shape& shape);
  /// A size of -1 is called `free_size`, or is left open if that is empty.
  void output(const std::string& name, const Name& x, DType dtype, const Shape& shape,
              const std::string& free_size);

  Name node(const std::string& op, const Names& inputs, const detail::Attributes& attributes = {});
  Name constant(const Tensor& values, const std::string& role = "constant");
  /// Integer codes that fit in 4 bits, as int4 or uint4.
  Name nibbles(const Tensor& codes, const std::string& role);
  Name scalar(double value, DType dtype = DType::Float32) {
    return constant(full({}, value, dtype));
  }
  Name integers(const Shape& values) { return constant(tensor(values)); }

  /// The bytes of the file.
  std::string finish(const std::map<std::string, std::string>& metadata) const;

  std::string scope;  ///< How the names of new nodes and constants start.

 private:
  Name initializer(const std::string& role, int64_t type, const Shape& shape, const Tensor& bytes);
  void emit(const std::string& op, const Names& inputs, const Name& output,
            const detail::Attributes& attributes);

  std::string encoded_graph_;
  detail::UniqueNames names_{"#"};
};

}  // namespace stepgrad::quant::onnx
