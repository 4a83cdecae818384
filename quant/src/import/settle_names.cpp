#include "import/settle_names.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "import/builder.hpp"
#include "import/parameters.hpp"

namespace stepgrad::quant::importing {

using namespace detail;

namespace {

// The word for a node that has no layer, or shares one.
std::string kind_of(const Graph::Node& node, const Graph& graph) {
  if (node.op == "conv2d" && std::get<int64_t>(node.attributes.at("groups")) > 1 &&
      graph.values[node.inputs[1]].shape[1] == 1)
    return "depthwise";
  if (node.op.starts_with("conv")) return "conv";
  if (node.op.find("pool") != Text::npos) return "pool";
  return node.op == "batch_norm" ? "norm" : node.op;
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

}  // namespace

void settle_names(Graph& graph) {
  const std::vector<bool> is_parameter = find_parameters(graph);
  NameTree tree;
  for (const Graph::Node& node : graph.nodes) {
    if (becomes_child(node.op)) tree.reserve_groups(node.layer);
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
      nodes.begin(), nodes.end(), [](const Graph::Node* node) { return becomes_child(node->op); });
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
