// From a graph's nodes and constants to a tree of layers and parameters with dotted names.
#include <algorithm>
#include <cmath>

#include <stepgrad/autograd/tape.hpp>
#include <stepgrad/nn/normalization.hpp>
#include <stepgrad/nn/products.hpp>

#include "core/kernels/layout.hpp"
#include "core/unique_names.hpp"
#include "graph/layer_graph.hpp"
#include "nn/layer_access.hpp"

namespace stepgrad::detail {

using quant::GraphLayer;
using quant::kNone;

namespace {

// Holds what shares the start of a dotted name. It is never called.
struct Group final : nn::Layer {
  using Layer::parameter;
};

std::shared_ptr<nn::Layer> make_linear(Fields& /*field*/, const Tensors& in, int /*rank*/) {
  return std::make_shared<nn::Linear>(in[1], in[2]);
}

std::shared_ptr<nn::Layer> make_conv(Fields& field, const Tensors& in, int /*rank*/) {
  Conv2dOptions options{.bias = in[2].defined()};
  field("stride", options.stride);
  field("pad_before", options.padding.before);
  field("pad_after", options.padding.after);
  field("dilation", options.dilation);
  field("groups", options.groups);
  return std::make_shared<nn::Conv2d>(in[1], in[2], options);
}

std::shared_ptr<nn::Layer> make_transposed(Fields& field, const Tensors& in, int /*rank*/) {
  ConvTranspose2dOptions options{.bias = in[2].defined()};
  field("stride", options.stride);
  field("padding", options.padding);
  field("output_padding", options.output_padding);
  field("dilation", options.dilation);
  field("groups", options.groups);
  return std::make_shared<nn::ConvTranspose2d>(in[1], in[2], options);
}

std::shared_ptr<nn::Layer> make_norm(Fields& field, const Tensors& in, int rank) {
  nn::BatchNormOptions options{.affine = in[1].defined() || in[2].defined()};
  field("eps", options.eps);
  const int64_t channels = in[3].numel();
  std::shared_ptr<nn::BatchNorm> norm;
  if (rank == 4) {
    norm = std::make_shared<nn::BatchNorm2d>(channels, options);
  } else {
    norm = std::make_shared<nn::BatchNorm1d>(channels, options);
  }
  if (in[1].defined()) norm->weight.copy_from(in[1]);
  if (in[2].defined()) norm->bias.copy_from(in[2]);
  norm->running_mean.copy_from(in[3]);
  norm->running_var.copy_from(in[4]);
  // A trained network then gives the same results in either mode.
  norm->freeze_statistics();
  return norm;
}

using MakeLayer = std::shared_ptr<nn::Layer> (*)(Fields&, const Tensors& operands, int rank);

// Null for a node that stays an op.
MakeLayer layer_for(const LayerGraph& all, int index) {
  const Graph::Node& node = all.graph.nodes[index];
  if (!all.varies(node.output) || !all.only_first_varies(index)) return nullptr;
  if (node.op == "linear") return make_linear;
  if (node.op == "conv2d") return make_conv;
  if (node.op == "conv_transpose2d") return make_transposed;
  const bool has_statistics = node.op == "batch_norm" && !all.runners[index].traits.mixes_samples;
  return has_statistics && all.graph.values[node.output].shape.size() <= 4 ? make_norm : nullptr;
}

// Nodes that agree in this compute the same from the same input.
using Likeness = std::tuple<std::string, Attributes, std::vector<const TensorImpl*>>;

Likeness likeness(const Graph::Node& node, const Tensors& constant_operands) {
  std::vector<const TensorImpl*> identities;
  for (const Tensor& x : constant_operands) identities.push_back(x.defined() ? &impl(x) : nullptr);
  return {node.op, node.attributes, identities};
}

// Computes the children's operands that follow from constants, such as a conv1d's weight as an
// image. Equal computations give one tensor, so that tied weights stay tied.
void fold_operands(LayerGraph& all) {
  Graph& graph = all.graph;
  std::vector<bool> wanted(graph.values.size());
  for (int index = static_cast<int>(graph.nodes.size()) - 1; index >= 0; --index) {
    const Graph::Node& node = graph.nodes[index];
    if (layer_for(all, index) == nullptr && !wanted[node.output]) continue;
    for (const int input : node.inputs) {
      if (input != kNone && !all.varies(input)) wanted[input] = true;
    }
  }
  Tensors constants = all.stored_constants();
  std::map<Likeness, Tensor> known;
  const NoGrad unrecorded;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Graph::Node& node = graph.nodes[index];
    if (!wanted[node.output]) continue;
    const Tensors operands = quant::operands_of(node, constants);
    Tensor& result = known[likeness(node, operands)];
    if (!result.defined())
      result = snapshot(kernels::to_row_major(detail::apply(all.runners[index].op, operands)));
    graph.values[node.output].constant = constants[node.output] = result;
  }
  all.prune();
}

// Whether an op reads a constant that training should change, or that a child has as a parameter.
bool is_learned(const LayerGraph& all, int id) {
  const Graph::Value& value = all.graph.values[id];
  if (!value.constant.defined() || value.dtype != DType::Float32) return false;
  const std::vector<int>& readers = all.consumers[id];
  const auto is_child = [&](int node) { return layer_for(all, node) != nullptr; };
  const auto is_norm = [&](int node) { return all.runners[node].traits.stage == Stage::Norm; };
  if (std::ranges::all_of(readers, is_child) || std::ranges::any_of(readers, is_norm)) return false;
  if (std::ranges::any_of(readers, is_child)) return true;
  const std::span values(data(value.constant), value.constant.numel());
  return !value.name.starts_with(Graph::kConstantName) &&
         std::ranges::all_of(values, [](float x) { return std::isfinite(x); });
}

// Gives out places in the tree. A name that others start with belongs to a Group.
class Tree {
 public:
  explicit Tree(GraphLayer& root) : root_(root) {}

  // Every name is announced before the first is given out.
  void announce(const std::string& wanted) {
    const std::string path = tidy(wanted);
    for (size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1))
      names_.reserve(groups_.emplace(path.substr(0, dot), nullptr).first->first);
  }

  // `kind` names it if its own name is empty or a Group's.
  std::string free_path(const std::string& wanted, const std::string& kind) {
    std::string base = tidy(wanted);
    if (base.empty() || groups_.contains(base)) base = dotted(base, kind);
    return names_.claim(base);
  }

  nn::Child add_child(const std::string& path, const std::shared_ptr<nn::Layer>& layer) {
    Group* group = group_of(path);
    nn::Layer& parent = group != nullptr ? static_cast<nn::Layer&>(*group) : root_;
    return LayerAccess::add_child(parent, last_part(path), layer);
  }

  void add_parameter(const std::string& path, const Tensor& values) {
    if (Group* group = group_of(path)) {
      group->parameter(last_part(path), values);
    } else {
      LayerGraph::add_parameter(root_, path, values);
    }
  }

 private:
  static std::string last_part(const std::string& path) { return path.substr(path.rfind('.') + 1); }

  // Without empty parts, and not too deep.
  static std::string tidy(const std::string& name) {
    constexpr int kDeepest = 32;
    std::string path;
    int depth = 0;
    for (const char c : name) {
      if (c == '.' && (path.empty() || path.back() == '.')) continue;
      path += c == '.' && ++depth > kDeepest ? '_' : c;
    }
    if (path.ends_with('.')) path.pop_back();
    return path;
  }

  // Null for the root.
  Group* group_of(const std::string& path) {
    const size_t dot = path.rfind('.');
    if (dot == std::string::npos) return nullptr;
    std::shared_ptr<Group>& group = groups_[path.substr(0, dot)];
    if (!group) add_child(path.substr(0, dot), group = std::make_shared<Group>());
    return group.get();
  }

  GraphLayer& root_;
  std::map<std::string, std::shared_ptr<Group>> groups_;
  UniqueNames names_{"_"};
};

}  // namespace

void add_children(GraphLayer& layer) {
  LayerGraph& all = LayerGraph::of(layer);
  Graph& graph = all.graph;
  fold_operands(all);

  Tree tree(layer);
  const Tensors constants = all.stored_constants();
  std::vector<int> learned;
  for (int id = 0; id < std::ssize(graph.values); ++id) {
    if (is_learned(all, id)) learned.push_back(id);
  }
  for (const int id : learned) tree.announce(graph.values[id].name);
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    if (layer_for(all, index) != nullptr) tree.announce(graph.nodes[index].layer);
  }

  // A layer that was called several times has left several nodes that are alike.
  std::map<std::pair<std::string, Likeness>, int> first_calls;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const MakeLayer make = layer_for(all, index);
    if (make == nullptr) continue;
    const Graph::Node& node = graph.nodes[index];
    const Tensors operands = quant::operands_of(node, constants);
    const int first =
        first_calls.try_emplace({node.layer, likeness(node, operands)}, index).first->second;
    LayerGraph::Runner& runner = all.runners[index];
    if (first != index) {
      runner = all.runners[first];
      continue;
    }
    Fields fields(node.attributes);
    const int rank = static_cast<int>(graph.values[node.output].shape.size());
    runner.path = std::make_shared<const std::string>(tree.free_path(node.layer, node.op));
    runner.is_product = make != make_norm;
    runner.child = tree.add_child(*runner.path, make(fields, operands, rank));
  }
  for (const int id : learned)
    tree.add_parameter(tree.free_path(graph.values[id].name, "weight"), constants[id]);
}

}  // namespace stepgrad::detail
