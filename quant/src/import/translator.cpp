#include "import/translator.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include <stepgrad/autograd/math.hpp>

#include "import/names.hpp"
#include "import/node_reader.hpp"

namespace stepgrad::quant::importing {

using namespace detail;

namespace {

// Before this opset, these ops and some attributes meant something else.
constexpr int64_t kOldestOpset = 7;
constexpr Text kChangedOps[] = {
    "BatchNormalization", "Cast", "Concat", "Dropout", "PRelu", "Tile", "Upsample"};

const OpRow* row_of(const FileNode& node) {
  for (const auto rows : {layer_rows(), math_rows(), shape_rows()}) {
    const auto row = std::ranges::find(rows, node.op, &OpRow::op);
    if (row != rows.end() && node.domain.empty()) return &*row;
  }
  return nullptr;
}

std::string label_of(const FileNode& node) {
  const Text name = node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
  return fmt::format("\"{}\"", printable(name));
}

// Why a row does not allow an attribute; empty if it does.
std::string objection(const OpRow& row, Text name, const FileAttribute& attribute) {
  for (const Text known : split(row.attributes, ' ')) {
    if (known == name) return "";
    if (known.substr(0, known.find('=')) != name) continue;
    std::vector<std::string> values;
    values.reserve(attribute.integers.size());
    for (const int64_t number : attribute.integers) values.push_back(std::to_string(number));
    if (values.empty() || !attribute.text.empty()) values.emplace_back(attribute.text);
    const std::vector<Text> allowed = split(known.substr(name.size() + 1), '|');
    for (const std::string& value : values) {
      if (std::ranges::count(allowed, value) == 0)
        return fmt::format("{} = {}", name, printable(value));
    }
    return "";
  }
  return "the attribute " + printable(name);
}

// What of a node is not supported, such as "Resize with mode = cubic".
std::vector<std::string> faults_of(const FileNode& node) {
  const OpRow* row = row_of(node);
  if (row == nullptr) return {printable(dotted(node.domain, node.op))};
  std::vector<std::string> faults;
  if (const auto kernel = node.attributes.find("kernel_shape");
      kernel != node.attributes.end() && kernel->second.integers.size() > 2)
    faults.push_back(fmt::format("{} in more than two dimensions", node.op));
  for (const auto& [name, attribute] : node.attributes) {
    if (const std::string why = objection(*row, name, attribute); !why.empty())
      faults.push_back(fmt::format("{} with {}", node.op, why));
  }
  return faults;
}

bool is_quantized(const FileNode& node) {
  return node.op.ends_with("uantizeLinear") || node.op.starts_with("QLinear") ||
         node.op.find("Integer") != Text::npos || node.op.starts_with("DynamicQuantize") ||
         node.op == "QGemm" || node.op == "MatMulNBits" || node.op == "Quant";
}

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

// The first items of a list, and how many more it has.
std::string abridged(std::vector<std::string> items, size_t most, Text separator) {
  const size_t count = items.size();
  items.resize(std::min(count, most));
  if (count > most) items.push_back(fmt::format("and {} more", count - most));
  return fmt::format("{}", fmt::join(items, separator));
}

}  // namespace

void expect_supported(const OnnxFile& file) {
  if (const auto node = std::ranges::find_if(file.nodes, is_quantized); node != file.nodes.end()) {
    refuse(
        "the model is quantized already ({} in node {}); start from the float model that it was "
        "made of",
        printable(node->op), label_of(*node));
  }
  const auto has_changed = [](const FileNode& node) {
    return std::ranges::count(kChangedOps, node.op) > 0 || !faults_of(node).empty();
  };
  if (file.opset < kOldestOpset && std::ranges::any_of(file.nodes, has_changed)) {
    refuse("its opset {} is older than {}; raise it with onnx.version_converter", file.opset,
           kOldestOpset);
  }
  std::map<std::string, std::vector<std::string>> nodes_by_fault;
  for (const FileNode& node : file.nodes) {
    for (const std::string& fault : faults_of(node))
      nodes_by_fault[fault].push_back(label_of(node));
  }
  if (nodes_by_fault.empty()) return;
  std::vector<std::string> lines;
  lines.reserve(nodes_by_fault.size());
  for (const auto& [fault, nodes] : nodes_by_fault) {
    lines.push_back(fmt::format("{} in node{} {}", fault, nodes.size() > 1 ? "s" : "",
                                abridged(nodes, 8, ", ")));
  }
  refuse(
      "these ops are not supported: {}. Export the model without them, or only the part before "
      "them; docs/import.md lists the ops that are",
      abridged(lines, 100, "; "));
}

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
    outputs = {row_of(node)->read(reader)};
  } catch (const Error& error) {
    refuse("{} in node {}: {}", node.op, label_of(node), error.what());
  }
  outputs.insert(outputs.end(), reader.further_outputs.begin(), reader.further_outputs.end());
  outputs.resize(node.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) made_[node.outputs[i]] = outputs[i];
}

}  // namespace stepgrad::quant::importing
