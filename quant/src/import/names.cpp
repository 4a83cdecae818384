#include "import/names.hpp"

#include <algorithm>
#include <set>

namespace stepgrad::quant::importing {

using namespace detail;

namespace {

bool contains(Text text, Text part) { return text.find(part) != Text::npos; }

// Letters, digits and underscores between single dots. Of a long name the end says most.
std::string cleaned(Text text) {
  constexpr size_t kLongest = 100;
  std::string name;
  for (const Text part : split(text.substr(text.size() - std::min(text.size(), kLongest)), '.')) {
    std::string word(part);
    const auto is_odd = [](char c) {
      return !((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9'));
    };
    std::ranges::replace_if(word, is_odd, '_');
    name = dotted(name, word);
  }
  return name;
}

// "/layer1/layer1.0/conv1/Conv" of PyTorch's older exporter is in "layer1.0.conv1".
std::string module_in(Text name) {
  std::vector<Text> scopes = split(name, '/');
  if (!scopes.empty()) scopes.pop_back();
  std::string path;
  for (size_t i = 0; i < scopes.size(); ++i) {
    if (i + 1 < scopes.size() && scopes[i + 1].starts_with(std::string(scopes[i]) + ".")) continue;
    path.append(".").append(scopes[i]);
  }
  return cleaned(path);
}

// "['', 'layer1', 'layer1.0', 'add_1']" of its present one ends in the module and the node.
std::string last_module(Text list) {
  const std::vector<Text> items = split(list, ',');
  const std::vector<Text> quoted = split(items.size() > 1 ? items.rbegin()[1] : "", '\'');
  return quoted.size() == 2 ? cleaned(quoted[1]) : "";
}

// TensorFlow's "model/dense_1/Tensordot/MatMul" is in "dense_1", and our own "fc:linear/Gemm" in
// "fc". TFLite lists the names of all that it has fused, with the product last.
std::string scope_in(Text name) {
  static const std::set<Text> inner = {"batchnorm", "moments", "Tensordot",   "MatMul",
                                       "BiasAdd",   "Conv2D",  "convolution", "Cast",
                                       "mul",       "Reshape", "Repeat"};
  std::vector<Text> scopes = split(name.substr(name.rfind(';') + 1), '/');
  if (!scopes.empty()) scopes.pop_back();
  if (name.ends_with("/separable_conv2d/depthwise") && scopes.size() > 1)
    return cleaned(scopes.rbegin()[1]) + "_depthwise";
  while (!scopes.empty() && inner.contains(scopes.back())) scopes.pop_back();
  return scopes.empty() ? "" : cleaned(scopes.back().substr(0, scopes.back().find(':')));
}

// The word for a node that has no layer, or shares one.
std::string kind_of(const Graph::Node& node, const Graph& graph) {
  if (node.op == "conv2d" && std::get<int64_t>(node.attributes.at("groups")) > 1 &&
      graph.values[node.inputs[1]].shape[1] == 1)
    return "depthwise";
  if (node.op.starts_with("conv")) return "conv";
  if (contains(node.op, "pool")) return "pool";
  return node.op == "batch_norm" ? "norm" : node.op;
}

bool becomes_child(const Graph::Node& node) {
  return node.op.starts_with("conv") || node.op == "linear" || node.op == "batch_norm";
}

// A tree of dotted names, in which no leaf is the start of another name.
class NameTree {
 public:
  // Keeps the names that this one starts with from becoming leaves.
  void reserve_groups(const std::string& name) {
    for (size_t dot = name.find('.'); dot != Text::npos; dot = name.find('.', dot + 1))
      groups_.insert(name.substr(0, dot));
  }

  std::string claim(std::string name, const std::string& kind) {
    for (size_t dot = name.find('.'); dot != Text::npos; dot = name.find('.', dot + 1)) {
      if (leaves_.contains(name.substr(0, dot))) name[dot] = '_';
    }
    if (groups_.contains(name)) name += "." + kind;
    if (leaves_.contains(name) && !name.ends_with(kind)) name += "_" + kind;
    const std::string stem = name.empty() ? kind : name + "_";
    int& count = counts_.emplace(stem, name.empty() ? 0 : 1).first->second;
    while (name.empty() || leaves_.contains(name) || groups_.contains(name))
      name = stem + std::to_string(++count);
    reserve_groups(name);
    return *leaves_.insert(name).first;
  }

 private:
  std::set<std::string> leaves_;
  std::set<std::string> groups_;
  std::map<std::string, int> counts_;
};

// By value, whether it is a constant to be learned by that name. What is applied to an input before
// any product normalizes it, and stays.
std::vector<bool> find_parameters(const Graph& graph) {
  std::vector<bool> is_parameter(graph.values.size());
  std::vector<bool> is_feature(graph.values.size());
  for (const Graph::Node& node : graph.nodes) {
    const auto reads_feature = [&](int id) { return id != Graph::kAbsent && is_feature[id]; };
    const bool embeds = node.op == "gather" && graph.values[node.inputs[0]].constant.defined();
    is_feature[node.output] = becomes_child(node) || node.op == "matmul" || embeds ||
                              std::ranges::any_of(node.inputs, reads_feature);
    if (becomes_child(node) || !(is_feature[node.output] || node.op == "expand_batch")) continue;
    for (const int id : node.inputs) {
      if (id != Graph::kAbsent) is_parameter[id] = true;
    }
  }
  for (size_t id = 0; id < graph.values.size(); ++id) {
    const Graph::Value& value = graph.values[id];
    is_parameter[id] = is_parameter[id] && !value.name.empty() && value.dtype == DType::Float32 &&
                       value.constant.numel() > 1 && !is_mask(value.constant);
  }
  return is_parameter;
}

}  // namespace

bool is_mask(const Tensor& constant) {
  const Elements<const float> values = constant.read<float>();
  const auto other = std::ranges::find_if(values, [](float value) { return value != 0; });
  const auto zeros = std::ranges::count(values, 0.0F);
  return zeros > 0 && other != values.end() &&
         zeros + std::ranges::count(values, *other) == std::ssize(values);
}

std::vector<Text> split(Text text, char separator) {
  std::vector<Text> parts;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find(separator, begin), text.size());
    if (end > begin) parts.push_back(text.substr(begin, end - begin));
  }
  return parts;
}

// A convolution that has absorbed a BatchNorm may stand in its scope, but keeps its weight's name.
std::string layer_name_for(const FileNode& node, const OnnxFile& file) {
  std::string scope = !node.modules.empty()        ? last_module(node.modules)
                      : node.name.starts_with("/") ? module_in(node.name)
                                                   : scope_in(node.name);
  const Text weight = node.inputs.size() > 1 ? node.inputs[1] : "";
  // tf2onnx calls a convolution that it has rewritten "Conv__12"; its weight or bias may tell more.
  for (size_t place = 1; node.name.starts_with("Conv__") && place < node.inputs.size(); ++place) {
    if (scope.empty()) scope = scope_in(node.inputs[place]);
  }
  if ((!scope.empty() && !node.op.starts_with("Conv") && node.op != "Gemm") ||
      !file.initializers.contains(weight) || contains(weight, "/"))
    return scope;
  for (const Text ending : {".weight", "_weight"}) {
    if (weight.ends_with(ending)) return cleaned(weight.substr(0, weight.size() - ending.size()));
  }
  return scope;
}

std::string parameter_name_for(Text initializer) {
  for (const Text made_up : {"val_", "onnx::", "const", "/"}) {
    if (initializer.starts_with(made_up)) return "";
  }
  if (contains(initializer, "mask") || contains(initializer, Graph::kConstantName)) return "";
  if (!contains(initializer, "/")) return cleaned(initializer);
  if (contains(initializer, "ReadVariableOp")) return dotted(scope_in(initializer), "weight");
  const Text last = initializer.substr(initializer.rfind('/') + 1);
  return contains(initializer.substr(0, initializer.rfind('/')), ":") ? cleaned(last) : "";
}

void settle_names(Graph& graph) {
  const std::vector<bool> is_parameter = find_parameters(graph);
  NameTree tree;
  for (const Graph::Node& node : graph.nodes) {
    if (becomes_child(node)) tree.reserve_groups(node.layer);
  }
  for (size_t id = 0; id < graph.values.size(); ++id) {
    if (is_parameter[id]) tree.reserve_groups(graph.values[id].name);
  }

  // The names that users meet most get the first choice.
  std::vector<Graph::Node*> nodes;
  nodes.reserve(graph.nodes.size());
  for (Graph::Node& node : graph.nodes) nodes.push_back(&node);
  std::stable_partition(nodes.begin(), nodes.end(),
                        [](const Graph::Node* node) { return !node->layer.empty(); });
  const auto others = std::stable_partition(
      nodes.begin(), nodes.end(), [](const Graph::Node* node) { return becomes_child(*node); });
  const auto name_node = [&](Graph::Node* node) {
    node->layer = tree.claim(node->layer, kind_of(*node, graph));
    graph.values[node->output].name = node->layer + ":" + node->op;
  };
  std::for_each(nodes.begin(), others, name_node);
  for (size_t id = 0; id < graph.values.size(); ++id) {
    Graph::Value& value = graph.values[id];
    if (!value.constant.defined()) continue;
    value.name = is_parameter[id] ? tree.claim(value.name, "weight")
                                  : fmt::format("{}#{}", Graph::kConstantName, id);
  }
  std::for_each(others, nodes.end(), name_node);
  for (size_t i = 0; i < graph.inputs.size(); ++i)
    graph.values[graph.inputs[i]].name = i == 0 ? "input" : fmt::format("input#{}", i + 1);
}

}  // namespace stepgrad::quant::importing
