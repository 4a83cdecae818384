// Puts Stubs on the values of a graph; `prepare` then gives them their quanters.
#include <algorithm>
#include <map>
#include <utility>

#include <stepgrad/quant/passes.hpp>

#include "core/unique_names.hpp"
#include "graph/placement.hpp"
#include "nn/layer_access.hpp"
#include "passes/edit.hpp"
#include "passes/places.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

// Such as "block.conv1_input", after the first product that reads the value, or else
// "block.conv2_output", after the step that makes it.
std::string stub_name(const LayerGraph& all, int value, const std::vector<int>& products) {
  if (!products.empty()) return *all.runners[products[0]].path + "_input";
  int node = all.producer[value];
  if (node == kNone) return "input";
  const auto is_stage = [&](int index) {
    const std::optional<Stage>& stage = all.runners[index].traits.stage;
    return stage && stage != Stage::Add && stage != Stage::Function &&
           all.producer[all.graph.nodes[index].inputs[0]] != kNone &&
           all.only_consumer(all.graph.nodes[index].inputs[0]) == index;
  };
  while (is_stage(node)) node = all.producer[all.graph.nodes[node].inputs[0]];
  const LayerPath& path = all.runners[node].path;
  return (path ? *path : all.graph.nodes[node].op) + "_output";
}

// Adds Stubs beside the layers that they are named after.
class Stubs {
 public:
  Stubs(GraphLayer& model, Edit& edit) : model_(model), edit_(edit) {
    for (const auto& [path, layer] : model.named_layers()) {
      paths_.reserve(path);
      holders_[path] = layer;
    }
    for (const auto& entry : model.named_parameters()) paths_.reserve(entry.first);
    for (const LayerGraph::Runner& runner : LayerGraph::of(model).runners) {
      if (runner.child) holders_.erase(*runner.path);
    }
  }

  LayerGraph::Runner add(const std::string& wanted) {
    // The deepest holder that there is gets it, under the rest of the name.
    size_t dot = wanted.rfind('.');
    while (dot != std::string::npos && !holders_.contains(wanted.substr(0, dot)))
      dot = dot == 0 ? std::string::npos : wanted.rfind('.', dot - 1);
    const std::string holder_path = dot == std::string::npos ? "" : wanted.substr(0, dot);
    std::string base = wanted.substr(dot + 1);
    std::ranges::replace(base, '.', '_');
    const std::string path = paths_.claim(dotted(holder_path, base));
    const std::string name = path.substr(path.rfind('.') + 1);

    nn::Layer& holder = *holders_.at(holder_path);
    const nn::Child stub = LayerAccess::add_child(holder, name, Stub());
    edit_.on_undo([&holder] { LayerAccess::remove_last_child(holder); });
    stub->train(model_.training());
    return {nullptr, {}, std::make_shared<const std::string>(dotted(holder_path, name)), stub};
  }

 private:
  GraphLayer& model_;
  Edit& edit_;
  UniqueNames paths_{"_"};
  std::map<std::string, nn::Layer*> holders_;
};

void average_on_totals(LayerGraph& all, const std::vector<int>& averages) {
  constexpr std::string_view kOnTotals = "integer_";
  for (const int index : averages) {
    Graph::Node& node = all.graph.nodes[index];
    if (!node.op.starts_with(kOnTotals)) node.op.insert(0, kOnTotals);
    all.runners[index].op = make_op(node);
  }
}

// A product's own quanter will do for a value whose codes it alone reads, in its only call.
void leave_to_products(const LayerGraph& all, std::map<int, Placement::Readers>& values) {
  std::map<std::string, int> calls;
  for (const LayerGraph::Runner& runner : all.runners) {
    if (runner.is_product) ++calls[*runner.path];
  }
  std::erase_if(values, [&](const auto& entry) {
    const std::vector<int>& products = entry.second.products;
    return products.size() == 1 && entry.second.direct == products &&
           calls[*all.runners[products[0]].path] == 1;
  });
}

// Gives each Stub a node behind the one that makes its value.
void add_stubs(GraphLayer& model, Edit& edit) {
  LayerGraph& all = LayerGraph::of(model);
  const LayerGraph before = all;
  edit.on_undo([&all, before] { all = before; });
  Placement placement(before);
  leave_to_products(before, placement.values);
  average_on_totals(all, placement.averages);

  Stubs stubs(model, edit);
  std::vector<Graph::Node> old_nodes = std::exchange(all.graph.nodes, {});
  const std::vector<LayerGraph::Runner> old_runners = std::exchange(all.runners, {});
  const auto quantize_if_placed = [&](int value) {
    const auto found = placement.values.find(value);
    if (found == placement.values.end()) return;
    const Placement::Readers& readers = found->second;
    const int codes = static_cast<int>(all.graph.values.size());
    all.graph.values.push_back(before.graph.values[value]);
    for (const int node : readers.direct)
      std::ranges::replace(old_nodes[node].inputs, value, codes);
    all.runners.push_back(stubs.add(stub_name(before, value, readers.products)));
    all.graph.nodes.push_back({"stub", *all.runners.back().path, {}, {value}, codes});

    LayerGraph::Placed placed{all.runners.back().child.value_or(nn::Child()), {}};
    for (const int node : readers.products) {
      placed.products.push_back(old_nodes[node].output);
      all.stub_before[old_nodes[node].output] = placed.stub;
      // What a product's quanter has learned seeds the one that takes its place.
      if (const nn::Child earlier = before.input_quanter(node))
        placed.stub.as<Stub>().quanter.replace(earlier.get());
    }
    all.placed.push_back(std::move(placed));
  };
  for (const int input : before.graph.inputs) quantize_if_placed(input);
  for (size_t index = 0; index < old_nodes.size(); ++index) {
    all.graph.nodes.push_back(old_nodes[index]);
    all.runners.push_back(old_runners[index]);
    quantize_if_placed(old_nodes[index].output);
  }
  all.link();
  all.is_placed = true;
}

}  // namespace

void place_quanters(GraphLayer& model, const Config& config) {
  expect_unconverted("place_quanters", places_of(model));
  Edit edit;
  if (!LayerGraph::of(model).is_placed) add_stubs(model, edit);
  prepare(model, config);
  edit.commit();
}

}  // namespace stepgrad::quant
