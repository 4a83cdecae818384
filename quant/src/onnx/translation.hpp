#pragma once

#include <optional>

#include <stepgrad/quant/model.hpp>

#include "onnx/writer.hpp"
#include "plan/analysis.hpp"

namespace stepgrad::quant::onnx {

using Node = detail::Graph::Node;

template <class T = int64_t>
const T& attribute(const Node& node, const char* name) {
  return std::get<T>(node.attributes.at(name));
}

/// Two lists of an attribute as one, as ONNX wants the padding before and after.
inline Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// An activation that is held as uint8 codes, which stand for (code - zero) * step.
struct Bytes {
  Name codes;
  float step;
  int zero;
  int low = 0;  ///< No code is below it, nor above `high`.
  int high = 255;
};

/// Writes a graph as ONNX, laid out as docs/onnx.md describes.
class Translation : public Writer {
 public:
  Translation(const Analysis& analysis, OnnxOptions options);

  /// A value in its own dtype. A constant is written when it is first asked for, and codes are
  /// dequantized once for each use, which is the form in which runtimes fuse them.
  Name value(int id);
  /// A copy that ONNX Runtime's optimizer does not look through.
  Name fence(const Name& x) { return node("Max", {x}); }
  /// The value for an op that must not become an integer kernel.
  Name fenced(int id) { return bytes_[id] ? fence(value(id)) : value(id); }
  /// `x` in the shape `target`, whose sizes before and after `axis` are those at the ends of
  /// `like`.
  Name reshaped(const Name& x, const Shape& target, int64_t axis, const Name& like);

  const Shape& shape(int id) const { return model_.graph.values[id].shape; }
  int64_t rank(int id) const { return std::ssize(shape(id)); }
  DType dtype(int id) const { return model_.graph.values[id].dtype; }

 private:
  void translate(int index);

  // plain_ops.cpp
  Name plain(const Node& op);
  /// Whether an op only picks or rearranges values, so that it may run on their codes.
  static bool moves(const Node& op);
  Bytes moved(const Node& op, Bytes x);

  // activations.cpp
  /// Finds the ops that a quantizer runs ahead of, if it is one that gives Bytes.
  void plan_quantizer(int index);
  Bytes to_bytes(int index);
  Bytes clipped(Bytes x, int low, int high);
  Name dequantized(const Bytes& x);
  Name on_any_grid(int index);
  Name stored_codes(const Tensor& codes, const Grid& grid);
  Name linear_node(const char* op, const Name& x, const Grid& grid, bool as_nibbles);
  Name offsets_of(const Grid& grid, const Shape& values);
  Name decoded(const Name& codes, const Grid& grid, const Shape& values, bool as_nibbles);
  bool stores_nibbles(const Format& format) const { return options_.int4 && format.bits <= 4; }

  // products.cpp
  struct Folded;
  Folded fold(const Node& op);
  void product(const Node& op);
  std::optional<Name> integer_product(const Node& op, const Folded& folded, const Bytes& rows);
  Name float_weight(const Node& op, const Tensor& gain);

  const Analysis& model_;
  OnnxOptions options_;
  Names names_;                                  ///< By value.
  std::vector<std::optional<Bytes>> bytes_;      ///< By value.
  std::vector<std::optional<Grid>> rounded_to_;  ///< By value, if its one use is to become Bytes.
  std::vector<bool> absorbed_;                   ///< By node: whether another node writes it.
  std::map<int, std::vector<int>> overtaken_;    ///< By quantizer: nodes in order, and itself last.
};

}  // namespace stepgrad::quant::onnx
