#pragma once

#include <string>
#include <vector>

#include <stepgrad/core/tensor.hpp>

// Pieces of ONNX files, which need not be valid. Fields of one message are joined with +, and their
// numbers are those of onnx.proto.
namespace stepgrad::testing::onnx {

using Bytes = std::string;
using Names = std::vector<std::string>;

inline Bytes varint(uint64_t value) {
  Bytes bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}
inline Bytes field(uint64_t number, int64_t value) { return varint(number << 3) + varint(value); }
inline Bytes field(uint64_t number, const Bytes& content) {
  return varint(number << 3 | 2) + varint(content.size()) + content;
}
template <class T>
Bytes fields(uint64_t number, const std::vector<T>& values) {
  Bytes bytes;
  for (const T& value : values) bytes += field(number, value);
  return bytes;
}

// Of a node.
inline Bytes named(const std::string& name) { return field(3, name); }
inline Bytes ints(const std::string& name, const Shape& values) {
  return field(5, field(1, name) + fields(8, values));
}
inline Bytes text(const std::string& name, const std::string& value) {
  return field(5, field(1, name) + field(4, value));
}

// Of a graph.
inline Bytes node(const std::string& op, const Names& inputs, const Names& outputs,
                  const Bytes& more = "") {
  return field(1, fields(1, inputs) + fields(2, outputs) + field(4, op) + more);
}
inline Bytes described(const std::string& name, const Shape& shape, int64_t type,
                       const Bytes& content) {
  return field(5, fields(1, shape) + field(2, type) + field(8, name) + content);
}
/// Of float32 or int64.
inline Bytes stored(const std::string& name, const Tensor& values) {
  const auto raw = values.read_bytes();
  return described(name, values.shape(), values.dtype() == DType::Int64 ? 7 : 1,
                   field(9, Bytes(reinterpret_cast<const char*>(raw.data()), raw.size())));
}
inline Bytes list(const std::string& name, const Shape& values) {
  return stored(name, tensor(values));
}
/// A size of -1 is left open.
inline Bytes input(const std::string& name, const Shape& shape) {
  Bytes axes;
  for (const int64_t size : shape) axes += field(1, size < 0 ? field(2, "n") : field(1, size));
  return field(11, field(1, name) + field(2, field(1, field(1, 1) + field(2, axes))));
}
/// An If that makes "y".
inline Bytes branches(const std::string& condition, const Bytes& yes, const Bytes& no) {
  return node("If", {condition}, {"y"},
              field(5, field(1, "then_branch") + field(6, yes)) +
                  field(5, field(1, "else_branch") + field(6, no)));
}

inline Bytes output(const std::string& name) { return field(12, field(1, name)); }

inline Bytes model(const Bytes& graph, int64_t opset = 18) {
  return field(1, 8) + field(7, graph) + field(8, field(2, opset));
}

}  // namespace stepgrad::testing::onnx
