#include <stepgrad/quant/graph_layer.hpp>

#include <algorithm>
#include <set>

#include "graph/interface.hpp"
#include "graph/layer_graph.hpp"
#include "graph/named_graph.hpp"
#include "graph/reshaped_axis.hpp"
#include "model/model_content.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

constexpr std::string_view kWho = "GraphLayer";

std::vector<ValueInfo> described(const LayerGraph& all, const std::vector<int>& ids,
                                 std::string (*key)(size_t)) {
  std::vector<ValueInfo> list;
  list.reserve(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    const Graph::Value& value = all.graph.values[ids[i]];
    list.push_back(
        {Interface{all.interface}.find(key(i)).value_or(value.name), value.dtype, value.shape});
  }
  return list;
}

void expect_inputs(const GraphLayer& layer, const Tensors& inputs) {
  const Graph& graph = LayerGraph::of(layer).graph;
  if (inputs.size() != graph.inputs.size())
    fail(kWho, "it takes {} inputs, not {}", graph.inputs.size(), inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Graph::Value& wanted = graph.values[graph.inputs[i]];
    const auto fits = [](int64_t size, int64_t declared) {
      return declared == -1 || size == declared;
    };
    if (inputs[i].dtype() == wanted.dtype &&
        std::ranges::equal(inputs[i].shape(), wanted.shape, fits))
      continue;
    fail(kWho, "input {} is {}, but the network takes {}, {}", i + 1, dtype_and_shape(inputs[i]),
         dtype_and_shape(wanted.dtype, wanted.shape),
         std::ranges::count(wanted.shape, -1) > 0 ? "with the batch size as -1"
                                                  : "since its graph fixes the batch size");
  }
}

// Where an axis ends up after a reshape or a permutation, if it stays one.
std::optional<int> moved_axis(const Graph& graph, const Graph::Node& node, int axis) {
  if (node.op == "permute") {
    const auto& axes = std::get<Shape>(node.attributes.at("axes"));
    return static_cast<int>(std::ranges::find(axes, axis) - axes.begin());
  }
  return reshaped_axis(graph.values[node.inputs[0]].shape, graph.values[node.output].shape, axis);
}

// Takes out the softmax that an output is, perhaps in another shape, and returns its axis there.
std::optional<int> drop_softmax_of(LayerGraph& all, int& output) {
  Graph& graph = all.graph;
  if (!all.consumers[output].empty() || std::ranges::count(graph.outputs, output) > 1)
    return std::nullopt;
  std::vector<int> moves;  // From the last to the first.
  int node = all.producer[output];
  while (node != kNone &&
         (all.runners[node].traits.only_reshapes || graph.nodes[node].op == "permute")) {
    const int input = graph.nodes[node].inputs[0];
    if (all.only_consumer(input) == kNone) return std::nullopt;
    moves.push_back(node);
    node = all.producer[input];
  }
  if (node == kNone || graph.nodes[node].op != "softmax") return std::nullopt;

  const int logits = graph.nodes[node].inputs[0];
  std::optional<int> axis = wrap_axis(
      "softmax", static_cast<int>(std::get<int64_t>(graph.nodes[node].attributes["axis"])),
      static_cast<int>(graph.values[logits].shape.size()));
  for (auto move = moves.rbegin(); move != moves.rend() && axis; ++move)
    axis = moved_axis(graph, graph.nodes[*move], *axis);
  if (axis) (moves.empty() ? output : graph.nodes[moves.back()].inputs[0]) = logits;
  return axis;
}

}  // namespace

GraphLayer::GraphLayer(NamedGraph graph)
    : graph_(std::make_shared<LayerGraph>(std::move(graph.graph))) {
  add_children(*this);
  for (size_t i = 0; i < graph.input_names.size(); ++i)
    graph_->interface[Interface::input_key(i)] = graph.input_names[i];
  for (size_t i = 0; i < graph.output_names.size(); ++i)
    graph_->interface[Interface::output_key(i)] = graph.output_names[i];
}

std::vector<ValueInfo> GraphLayer::inputs() const {
  return described(*graph_, graph_->graph.inputs, Interface::input_key);
}

std::vector<ValueInfo> GraphLayer::outputs() const {
  return described(*graph_, graph_->graph.outputs, Interface::output_key);
}

std::vector<std::string> GraphLayer::products() const {
  std::vector<std::string> paths;
  std::set<std::string> seen;
  for (int node = 0; node < std::ssize(graph_->runners); ++node) {
    const LayerPath& path = graph_->runners[node].path;
    if (graph_->is_product(node) && seen.insert(*path).second) paths.push_back(*path);
  }
  return paths;
}

nn::Child GraphLayer::input_quanter(const std::string& product) const {
  for (int node = 0; node < std::ssize(graph_->runners); ++node) {
    if (graph_->is_product(node) && *graph_->runners[node].path == product)
      return graph_->input_quanter(node);
  }
  fail(kWho, "there is no product \"{}\"", product);
}

StateDict GraphLayer::state_dict() const {
  StateDict state = Layer::state_dict();
  state.metadata.insert(graph_->interface.begin(), graph_->interface.end());
  return state;
}

bool GraphLayer::drop_final_softmax() {
  bool any = false;
  for (size_t i = 0; i < graph_->graph.outputs.size(); ++i) {
    const std::optional<int> axis = drop_softmax_of(*graph_, graph_->graph.outputs[i]);
    if (!axis) continue;
    graph_->interface[Interface::softmax_key(i)] = std::to_string(*axis);
    graph_->prune();
    any = true;
  }
  return any;
}

Tensors GraphLayer::forward_many(const Tensors& inputs) {
  expect_inputs(*this, inputs);
  const LayerGraph& all = *graph_;
  const Graph& graph = all.graph;
  Tensors values = all.stored_constants();
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs[i]] = inputs[i];

  const std::string* own_path = current_path().get();
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Graph::Node& node = graph.nodes[index];
    const LayerGraph::Runner& runner = all.runners[index];
    if (runner.child) {
      values[node.output] = (*runner.child)(values[node.inputs[0]]);
    } else {
      const PathScope scope(own_path ? std::make_shared<std::string>(dotted(*own_path, node.layer))
                                     : runner.path);
      values[node.output] = detail::apply(runner.op, operands_of(node, values));
    }
    for (const int input : node.inputs) {
      if (input != kNone && all.consumers[input].back() == index && !all.is_output(input))
        values[input] = {};
    }
  }
  Tensors outputs;
  for (const int output : graph.outputs) outputs.push_back(values[output]);
  return outputs;
}

std::shared_ptr<GraphLayer> thaw(const Model& model) {
  const ModelContent& content = *model.content_;
  if (std::ranges::any_of(content.plan()->inferred.traits, &Traits::has_grid))
    fail("thaw", "the model is quantized already; start from the float model that it was made of");
  NamedGraph named{content.analysis.graph};
  for (Graph::Value& value : named.graph.values) {
    if (value.constant.defined()) value.constant = snapshot(value.constant);
  }
  const auto layer = LayerGraph::make_layer(std::move(named));
  for (const auto& [name, text] : content.file.state.metadata) {
    if (name.starts_with(Interface::kPrefix)) LayerGraph::of(*layer).interface[name] = text;
  }
  return layer;
}

}  // namespace stepgrad::quant

namespace stepgrad::detail {

std::shared_ptr<quant::GraphLayer> LayerGraph::make_layer(NamedGraph graph) {
  return std::shared_ptr<quant::GraphLayer>(new quant::GraphLayer(std::move(graph)));
}

}  // namespace stepgrad::detail
