#include "import/translator.hpp"

#include <algorithm>

#include <stepgrad/autograd/math.hpp>

#include "import/exporter_names.hpp"
#include "import/node_reader.hpp"
#include "import/support.hpp"

namespace stepgrad::quant::importing {

using namespace detail;

namespace {

// Exporters store equal tensors once, and the norms and biases of a new network are all equal.
void unshare_fresh_vectors(NodeReader& reader, const std::string& layer) {
  for (size_t place = 0; place < reader.in.size(); ++place) {
    Tensor& x = reader.in[place];
    if (!x.defined() || varies(x) || x.rank() != 1 || x.numel() < 2 ||
        x.dtype() != DType::Float32 ||
        !reader.file.initializers.contains(reader.node.inputs[place]) ||
        min(x).item() != max(x).item())
      continue;
    const bool is_bias = place == 2 || reader.node.op == "Add";
    x = reader.builder.renamed_copy(x, dotted(layer, is_bias ? "bias" : "weight"));
  }
}

}  // namespace

Network Translator::at_batch(int64_t batch) {
  Network network;
  made_.clear();
  for (const FileInput& input : file_.inputs) {
    Shape shape = *input.shape;
    std::ranges::replace(shape, -1, batch);
    try {
      network.inputs.push_back(builder_.input(computed_dtype(input.type), shape));
    } catch (const Error& error) {
      refuse("input \"{}\": {}", printable(input.name), error.what());
    }
    made_[input.name] = network.inputs.back();
  }
  for (const FileNode& node : file_.nodes) translate(node);
  for (const Text output : file_.outputs) network.outputs.push_back(value(output));
  return network;
}

Tensor Translator::value(Text name) {
  if (const auto made = made_.find(name); made != made_.end()) {
    if (made->second.defined()) return made->second;
    refuse("\"{}\" is an optional output of its node, which is not supported", printable(name));
  }
  const auto initializer = file_.initializers.find(name);
  if (initializer == file_.initializers.end())
    refuse("\"{}\" is used before anything defines it", printable(name));
  return tensors_.read(initializer->second, parameter_name_for(name));
}

void Translator::translate(const FileNode& node) {
  for (const auto& [name, wanted] : node.conditions) {
    const Tensor condition = value(name);
    if (varies(condition)) {
      refuse(
          "the condition \"{}\" of an If depends on the values of the input; export the model "
          "without that branch, or with Where",
          printable(name));
    }
    if ((as_dtype(condition, DType::Int64).item<int64_t>() != 0) != wanted) return;
  }
  NodeReader reader{file_, node, tensors_, builder_};
  for (const Text name : node.inputs) reader.in.push_back(name.empty() ? Tensor() : value(name));
  Tensors outputs;
  try {
    const std::string layer = layer_name_for(node, file_);
    unshare_fresh_vectors(reader, layer);
    const PathScope scope(layer.empty() ? nullptr : std::make_shared<std::string>(layer));
    outputs = {op_row_of(node)->read(reader)};
  } catch (const Error& error) {
    refuse("{} in node {}: {}", node.op, label_of(node), error.what());
  }
  outputs.insert(outputs.end(), reader.further_outputs.begin(), reader.further_outputs.end());
  outputs.resize(node.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) made_[node.outputs[i]] = outputs[i];
}

}  // namespace stepgrad::quant::importing
