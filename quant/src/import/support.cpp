#include "import/support.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

namespace stepgrad::quant::importing {

using namespace detail;

namespace {

// Before this opset, these ops and some attributes meant something else.
constexpr int64_t kOldestOpset = 7;
constexpr Text kChangedOps[] = {
    "BatchNormalization", "Cast", "Concat", "Dropout", "PRelu", "Tile", "Upsample"};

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
  const OpRow* row = op_row_of(node);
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

// The first items of a list, and how many more it has.
std::string abridged(std::vector<std::string> items, size_t most, Text separator) {
  const size_t count = items.size();
  items.resize(std::min(count, most));
  if (count > most) items.push_back(fmt::format("and {} more", count - most));
  return fmt::format("{}", fmt::join(items, separator));
}

}  // namespace

const OpRow* op_row_of(const FileNode& node) {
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

}  // namespace stepgrad::quant::importing
