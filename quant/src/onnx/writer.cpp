// The field numbers are those of onnx.proto.
#include "onnx/writer.hpp"

#include <array>
#include <protozero/pbf_writer.hpp>

#include "core/fail.hpp"
#include "model/packing.hpp"

namespace stepgrad::quant::onnx {
namespace {

using protozero::pbf_writer;

constexpr int64_t kOpset = 21;
constexpr int64_t kIrVersion = 10;
constexpr int64_t kUInt4 = 21;
constexpr int64_t kInt4 = 22;

// pbf_writer's own nesting drops an empty message, but a scalar's shape and an open size are ones.
void add_value_info(std::string& graph, int field, const Name& name, DType dtype,
                    const Shape& shape, const std::string& free_size) {
  std::string sizes;
  for (const int64_t size : shape) {
    std::string dimension;
    if (size >= 0) pbf_writer(dimension).add_int64(1, size);
    if (size < 0 && !free_size.empty()) pbf_writer(dimension).add_string(2, free_size);
    pbf_writer(sizes).add_message(1, dimension);
  }
  pbf_writer fields(graph);
  pbf_writer info(fields, field);
  info.add_string(1, name);
  pbf_writer type(info, 2);
  pbf_writer tensor_type(type, 1);
  tensor_type.add_int64(1, type_code(dtype));
  tensor_type.add_message(2, sizes);
}

void add_attribute(pbf_writer& node, const std::string& name, const detail::Attribute& value) {
  // INT, FLOAT, STRING and INTS, in the order of Attribute's alternatives.
  constexpr std::array kKinds = {2, 1, 3, 7};
  pbf_writer attribute(node, 5);
  attribute.add_string(1, name);
  attribute.add_int32(20, kKinds.at(value.index()));
  if (const auto* real = std::get_if<double>(&value))
    attribute.add_float(2, static_cast<float>(*real));
  if (const auto* integer = std::get_if<int64_t>(&value)) attribute.add_int64(3, *integer);
  if (const auto* text = std::get_if<std::string>(&value)) attribute.add_string(4, *text);
  if (const auto* list = std::get_if<Shape>(&value)) {
    for (const int64_t integer : *list) attribute.add_int64(8, integer);
  }
}

}  // namespace

int64_t type_code(DType dtype) {
  using enum DType;
  static const std::map<DType, int64_t> codes = {
      {Float32, 1},  {UInt8, 2},     {Int8, 3},        {Int16, 5},
      {Int32, 6},    {Int64, 7},     {Bool, 9},        {Float16, 10},
      {Float64, 11}, {BFloat16, 16}, {Float8E4M3, 17}, {Float8E5M2, 19}};
  return codes.at(dtype);
}

Name Writer::input(const std::string& name, DType dtype, const Shape& shape) {
  Name x = names_.claim(name);
  add_value_info(encoded_graph_, 11, x, dtype, shape, "batch");
  return x;
}

void Writer::output(const std::string& name, const Name& x, DType dtype, const Shape& shape,
                    const std::string& free_size) {
  const Name y = names_.claim(name);
  emit("Identity", {x}, y, {});
  add_value_info(encoded_graph_, 12, y, dtype, shape, free_size);
}

void Writer::emit(const std::string& op, const Names& inputs, const Name& output,
                  const detail::Attributes& attributes) {
  pbf_writer graph(encoded_graph_);
  pbf_writer fields(graph, 1);
  for (const Name& x : inputs) fields.add_string(1, x);
  fields.add_string(2, output);
  fields.add_string(3, output);
  fields.add_string(4, op);
  for (const auto& [name, value] : attributes) add_attribute(fields, name, value);
}

Name Writer::node(const std::string& op, const Names& inputs,
                  const detail::Attributes& attributes) {
  Name y = names_.claim(scope + "/" + op);
  emit(op, inputs, y, attributes);
  return y;
}

Name Writer::initializer(const std::string& role, int64_t type, const Shape& shape,
                         const Tensor& bytes) {
  Name name = names_.claim(scope + "/" + role);
  const auto raw = bytes.read_bytes();
  if (encoded_graph_.size() + raw.size() >= INT32_MAX)
    detail::fail("export_onnx", "with \"{}\" the model passes 2 GiB, the limit of a file", name);
  pbf_writer graph(encoded_graph_);
  pbf_writer fields(graph, 5);
  for (const int64_t size : shape) fields.add_int64(1, size);
  fields.add_int64(2, type);
  fields.add_string(8, name);
  fields.add_bytes(9, reinterpret_cast<const char*>(raw.data()), raw.size());
  return name;
}

Name Writer::constant(const Tensor& values, const std::string& role) {
  return initializer(role, type_code(values.dtype()), values.shape(), values);
}

Name Writer::nibbles(const Tensor& codes, const std::string& role) {
  return initializer(role, codes.dtype() == DType::Int8 ? kInt4 : kUInt4, codes.shape(),
                     pack(codes, 4));
}

std::string Writer::finish(const std::map<std::string, std::string>& metadata) const {
  std::string graph_name;
  pbf_writer(graph_name).add_string(2, "model");
  std::string bytes;
  pbf_writer model(bytes);
  model.add_int64(1, kIrVersion);
  model.add_string(2, "stepgrad");
  model.add_message(7, graph_name + encoded_graph_);
  pbf_writer(model, 8).add_int64(2, kOpset);
  for (const auto& [key, text] : metadata) {
    pbf_writer entry(model, 14);
    entry.add_string(1, key);
    entry.add_string(2, text);
  }
  return bytes;
}

}  // namespace stepgrad::quant::onnx
