// The walk over the graph, which hands each node to the file that knows its kind.
#include "onnx/translation.hpp"

#include <stepgrad/autograd/tape.hpp>
#include <stepgrad/core/files.hpp>

#include "autograd/coded.hpp"
#include "model/model_content.hpp"

namespace stepgrad::quant {

using namespace detail;

void Model::export_onnx(const std::filesystem::path& path, OnnxOptions options) const {
  const NoGrad unrecorded;
  const Interface ends{content_->file.state.metadata};
  write_file(path, onnx::Translation(*content_->plan(), ends, options).finish(metadata));
}

namespace onnx {

Translation::Translation(const Plan& plan, const Interface& ends, OnnxOptions options)
    : plan_(plan),
      options_(options),
      names_(graph_.values.size()),
      bytes_(names_.size()),
      rounded_to_(names_.size()),
      absorbed_(graph_.nodes.size()) {
  for (size_t i = 0; i < graph_.inputs.size(); ++i) {
    const int id = graph_.inputs[i];
    const std::string name = ends.find(Interface::input_key(i)).value_or(graph_.values[id].name);
    names_[id] = input(name, dtype(id), shape(id));
  }
  for (int index = 0; index < std::ssize(graph_.nodes); ++index) plan_quantizer(index);
  for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
    if (analysis_.varies(graph_.nodes[index].output) && !absorbed_[index]) translate(index);
  }
  for (size_t i = 0; i < graph_.outputs.size(); ++i) add_output(i, ends);
}

void Translation::add_output(size_t index, const Interface& ends) {
  const int id = graph_.outputs[index];
  Name y = value(id);
  if (const std::optional<std::string> text = ends.find(Interface::softmax_key(index))) {
    int64_t axis = 0;
    while (axis < rank(id) && std::to_string(axis) != *text) ++axis;
    if (axis == rank(id)) fail("export_onnx", "the model's record of a final softmax is damaged");
    y = node("Softmax", {bytes_[id] ? fence(y) : y}, {{"axis", axis}});
  }
  output(ends.find(Interface::output_key(index)).value_or("output"), y, dtype(id), shape(id),
         analysis_.samples_are_independent() ? "batch" : "");
}

void Translation::translate(int index) {
  const Node& op = graph_.nodes[index];
  const PathScope in_layer(analysis_.paths[index]);
  scope = graph_.values[op.output].name;
  if (analysis_.ops[index]->is_users()) {
    fail(op.op,
         "an op with a kernel of its own cannot be exported to ONNX; write it with built-in ops");
  }
  const std::optional<Bytes>& x = bytes_[op.inputs[0]];
  if (overtaken_.contains(index)) {
    bytes_[op.output] = to_bytes(index);
  } else if (plan_.inferred.traits[index].has_grid) {
    names_[op.output] = on_any_grid(index);
  } else if (plan_.products.contains(index)) {
    product(index);
  } else if (x && moves(index)) {
    bytes_[op.output].emplace(*x).codes = written(op, {x->codes}, x->zero);
  } else if (const Epilogue clamp = clamp_of(index);
             x && clamp.low == 0 && std::isinf(clamp.high)) {
    bytes_[op.output] = x->low < x->zero ? clipped(*x, x->zero, x->high) : *x;
  } else {
    names_[op.output] = plain(op);
  }
}

Name Translation::value(int id) {
  if (id == kNone) return "";
  if (const std::optional<Bytes>& x = bytes_[id]) return dequantized(*x);
  if (names_[id].empty()) {
    const auto coded = Coded::of(plan_.constants[id]);
    names_[id] = coded ? stored_codes(coded->codes, coded->grid)
                       : constant(plan_.constants[id], graph_.values[id].name);
  }
  return names_[id];
}

Name Translation::reshaped(const Name& x, const Shape& target, int64_t axis, const Name& like) {
  if (std::ranges::count(target, -1) <= 1) return node("Reshape", {x, integers(target)});
  Names sizes = {node("Shape", {like}, {{"end", axis}}), integers({-1})};
  if (const int64_t after = std::ssize(target) - 1 - axis; after > 0)
    sizes.push_back(node("Shape", {like}, {{"start", -after}}));
  return node("Reshape", {x, node("Concat", sizes, {{"axis", 0}})});
}

}  // namespace onnx
}  // namespace stepgrad::quant
