#pragma once

#include <span>

#include <stepgrad/autograd/shape.hpp>

#include "import/builder.hpp"
#include "import/tensors.hpp"

namespace stepgrad::quant::importing {

/// One node of the file with its operands, for the function that does its work with our ops.
struct NodeReader {
  /// An operand that must be there.
  const Tensor& operator[](size_t place) const;
  /// Undefined if it is absent.
  Tensor optional(size_t place) const { return place < in.size() ? in[place] : Tensor(); }

  /// An empty one if it is absent.
  const FileAttribute& attribute(Text name) const;
  int64_t integer(Text name, int64_t absent) const;
  float real(Text name, float absent) const;
  Text text(Text name, Text absent) const;
  /// The attribute "axis" of operand 0, from 0 on.
  int axis(int64_t absent) const { return wrapped(integer("axis", absent), (*this)[0].rank()); }

  /// Constant numbers that old opsets have as an attribute and later ones as an operand.
  Shape integers(size_t place, Text name) const;
  std::vector<float> reals(size_t place, Text name) const;
  /// The same for axes, each once and from 0 on.
  std::vector<int> axes(size_t place, int rank) const;

  /// An axis from 0 on, from one that may count from the end.
  static int wrapped(int64_t axis, int rank);

  const OnnxFile& file;
  const FileNode& node;
  TensorReader& tensors;
  Builder& builder;
  Tensors in = {};
  Tensors further_outputs = {};  ///< For an op that makes more than it returns.
};

using C = NodeReader&;

/// One op of ONNX.
struct OpRow {
  Text op;
  Tensor (*read)(NodeReader&);
  /// The attributes that it knows, as in "axis mode=edge|wrap": some values only, or any.
  Text attributes = "";
};

std::span<const OpRow> layer_rows();
std::span<const OpRow> math_rows();
std::span<const OpRow> shape_rows();

/// `x` itself if it has the dtype, and else a cast.
Tensor as_dtype(const Tensor& x, DType dtype);
/// 0, 1, 2 and so on as int64, in a new tensor that counts towards the limits.
Tensor counting(int64_t count);
/// `x` itself if all amounts are 0. They are ONNX's: before each axis, and then after each.
Tensor padded(const Tensor& x, const Shape& amounts, PadOptions options = {});

}  // namespace stepgrad::quant::importing
