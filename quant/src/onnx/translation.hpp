#pragma once

#include <optional>

#include <stepgrad/quant/model.hpp>

#include "graph/interface.hpp"
#include "onnx/writer.hpp"
#include "plan/plan.hpp"

namespace stepgrad::quant::onnx {

using Node = Graph::Node;

/// An activation that is held as uint8 codes, which stand for (code - zero) * step.
struct Bytes {
  Name codes;
  float step;
  int zero;
  int low = 0;  ///< No code is below it, nor above `high`.
  int high = 255;
};

/// What an op does with an operand that is held as codes.
enum class Codes : uint8_t {
  Dequantize,  ///< A runtime may fuse it with the quantizers around it.
  Sum,         ///< The same, and no runtime drops it if both operands vary.
  Fence,  ///< It stays in float, since ONNX Runtime's fused forms round more than the model does.
};

/// Writes a model as ONNX, laid out as README.md here describes.
class Translation : public Writer {
 public:
  Translation(const Plan& plan, const Interface& ends, OnnxOptions options);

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

  const Shape& shape(int id) const { return graph_.values[id].shape; }
  int64_t rank(int id) const { return std::ssize(shape(id)); }
  DType dtype(int id) const { return graph_.values[id].dtype; }

 private:
  void translate(int index);
  void add_output(size_t index, const Interface& ends);

  // op_table.cpp
  Name plain(const Node& op);
  /// The op's nodes on these operands; `zero` is the code for 0 if they are codes.
  Name written(const Node& op, Names operands, std::optional<int> zero = std::nullopt);
  static Codes use_of_codes(const Node& op);
  /// Whether an op only picks or rearranges values, so that it may run on their codes.
  bool moves(int index) const;

  // activations.cpp
  /// Finds the ops that a quantizer runs ahead of, if it is one that gives Bytes.
  void plan_quantizer(int index);
  /// The bounds of a ReLU; other nodes have none.
  detail::Epilogue clamp_of(int index) const;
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
  Folded fold(int index);
  void product(int index);
  std::optional<Name> integer_product(const Node& op, const Folded& folded, const Bytes& rows);
  std::optional<Name> as_linear(Node op, const Folded& folded, Bytes image);
  Name float_weight(const Node& op, const Folded& folded);

  const Plan& plan_;
  const Analysis& analysis_ = plan_.analysis;
  const Graph& graph_ = analysis_.graph;
  OnnxOptions options_;
  Names names_;                                  ///< By value.
  std::vector<std::optional<Bytes>> bytes_;      ///< By value.
  std::vector<std::optional<Grid>> rounded_to_;  ///< By value, if its one use is to become Bytes.
  std::vector<bool> absorbed_;                   ///< By node: whether another node writes it.
  std::map<int, std::vector<int>> overtaken_;    ///< By quantizer: nodes in order, and itself last.
};

}  // namespace stepgrad::quant::onnx
