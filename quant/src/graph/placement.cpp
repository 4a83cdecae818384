// A graph falls into steps that can run from codes to codes. What passes between two of them gets
// a quanter, but nothing is rounded on the way to or from an op that needs floats anyway: the
// residual sums of a transformer, which a LayerNorm reads, stay in float.
#include "graph/placement.hpp"

#include <algorithm>
#include <numeric>

namespace stepgrad::quant {

using namespace detail;

namespace {

enum class Role : uint8_t {
  Product,
  Join,  ///< A sum, a gate or a concatenation.
  Average,
  Blend,  ///< A reduction or an interpolation: it has no integer form, but codes suit it.
  Norm,   ///< A BatchNorm that folds into no product.
  Table,  ///< Part of an elementwise function of one value, its root.
  Stage,  ///< Part of the epilogue of the step before it.
  Move,   ///< It hands codes on as they are.
  Float,
};

class Steps {
 public:
  explicit Steps(const LayerGraph& all)
      : all_(all),
        roles_(nodes_.size(), Role::Float),
        origin_(all.graph.values.size()),
        root_(origin_.size()),
        open_(origin_.size()),
        readers_(origin_.size()),
        on_codes_(nodes_.size()) {
    std::iota(origin_.begin(), origin_.end(), 0);
    root_ = origin_;
    for (int node = 0; node < count(); ++node) {
      if (all.varies(result(node))) classify(node);
    }
    find_tail();
    while (drop_steps_among_floats()) {
    }
    find_values_needed_in_float();
  }

  int count() const { return static_cast<int>(nodes_.size()); }
  Role role(int node) const { return roles_[node]; }
  bool on_codes(int node) const { return on_codes_[node]; }

  // Where to quantize each operand of a step: before all moves whose results nothing needs in
  // float.
  std::vector<int> places(int node) const {
    std::vector<int> list = operands(node);
    for (int& value : list) {
      while (value != origin_[value] && !needed_in_float_[value])
        value = nodes_[all_.producer[value]].inputs[0];
    }
    return list;
  }

  // Whether a node takes the codes of an operand that has some.
  bool takes_codes(int node, int operand) const {
    if (role(node) == Role::Move) return !needed_in_float_[result(node)];
    return on_codes(node) && (role(node) != Role::Table || root_[operand] == operand);
  }

 private:
  int result(int node) const { return nodes_[node].output; }
  const Traits& traits(int node) const { return all_.runners[node].traits; }

  // Those that vary; of a table, its root.
  std::vector<int> operands(int node) const {
    std::vector<int> list;
    for (const int input : nodes_[node].inputs) {
      if (all_.varies(input)) list.push_back(role(node) == Role::Table ? root_[input] : input);
    }
    return list;
  }

  void classify(int node) {
    const int x = nodes_[node].inputs[0];
    const int y = result(node);
    roles_[node] = role_of(node);
    on_codes_[node] = role(node) != Role::Float;
    if (role(node) == Role::Move) {
      origin_[y] = origin_[x];
      open_[y] = traits(node).only_reshapes && open_[x] && all_.only_consumer(x) == node;
      return;
    }
    open_[y] = role(node) != Role::Table && role(node) != Role::Float;
    for (const int input : nodes_[node].inputs) {
      if (!all_.varies(input)) continue;
      readers_[origin_[input]].push_back(node);
      if (role(node) == Role::Table) root_[y] = root_[input];
    }
  }

  Role role_of(int node) const {
    if (all_.is_product(node)) return Role::Product;
    const Traits& known = traits(node);
    const bool unary = all_.only_first_varies(node);
    if (unary && extends_epilogue(node)) return Role::Stage;
    if (unary && known.moves_codes) return Role::Move;
    // What an op in float hands to max pooling may be padded with infinities.
    if (known.selects) return comes_from_floats(nodes_[node].inputs[0]) ? Role::Float : Role::Move;
    if (known.averages) return Role::Average;
    if (known.mixes_samples) return Role::Float;
    if (unary && known.stage == Stage::Norm) return Role::Norm;
    if (dynamic_cast<const ElementwiseOp*>(all_.runners[node].op.get()) != nullptr &&
        has_one_root(node))
      return Role::Table;
    if (known.joins) return Role::Join;
    const std::string& op = nodes_[node].op;
    return op == "resize" || op == "sum" || op == "max" || op == "min" ? Role::Blend : Role::Float;
  }

  bool comes_from_floats(int value) const {
    const int maker = all_.producer[origin_[value]];
    return maker != kNone && role(maker) == Role::Float;
  }

  bool extends_epilogue(int node) const {
    const int x = nodes_[node].inputs[0];
    const std::optional<Stage>& stage = traits(node).stage;
    if (!stage || !open_[x] || all_.only_consumer(x) != node) return false;
    if (stage == Stage::Norm) return all_.is_product(all_.producer[x]);
    return stage == Stage::Clamp || stage == Stage::Pool;
  }

  bool has_one_root(int node) const {
    std::optional<int> root;
    for (const int input : nodes_[node].inputs) {
      if (!all_.varies(input)) continue;
      if (root.value_or(root_[input]) != root_[input]) return false;
      root = root_[input];
    }
    return true;
  }

  bool is_pointwise(int node) const {
    return role(node) == Role::Table || role(node) == Role::Norm;
  }

  // The tail is what only scales, squashes or gathers the outputs. It stays in float, where it
  // costs no precision, and does not keep the steps before it from codes.
  void find_tail() {
    in_tail_.resize(nodes_.size());
    for (int node = count() - 1; node >= 0; --node) {
      const std::string& op = nodes_[node].op;
      if (!is_pointwise(node) && op != "concat" && op != "softmax" && op != "log_softmax") continue;
      in_tail_[node] =
          std::ranges::all_of(readers_[result(node)], [&](int reader) { return in_tail_[reader]; });
      if (in_tail_[node]) on_codes_[node] = false;
    }
  }

  bool feeds_a_product(int value) const {
    return std::ranges::any_of(readers_[value],
                               [&](int reader) { return role(reader) == Role::Product; });
  }

  // What a table makes of a model's input is rounded only once, behind it.
  bool may_be_codes(int value, int reader) const {
    if (all_.graph.values[value].dtype != DType::Float32) return false;
    const int maker = all_.producer[value];
    return feeds_a_product(value) || (maker == kNone ? !is_pointwise(reader) : on_codes(maker));
  }

  // Other runtimes run a convolution on integers only if it ends in codes. That is worth a step on
  // codes even among floats, but not the mean with which a normalization begins.
  bool keeps_a_convolution_on_integers(int node) const {
    if (role(node) != Role::Join && (role(node) != Role::Average || nodes_[node].op == "mean"))
      return false;
    return std::ranges::any_of(operands(node), [&](int operand) {
      int maker = all_.producer[origin_[operand]];
      while (maker != kNone && role(maker) == Role::Stage)
        maker = all_.producer[origin_[nodes_[maker].inputs[0]]];
      return maker != kNone && nodes_[maker].op == "conv2d" &&
             std::ranges::all_of(readers_[origin_[operand]], [&](int n) { return on_codes(n); });
    });
  }

  bool has_codes_at_hand(int node) const {
    const auto is_at_hand = [&](int value) { return may_be_codes(origin_[value], node); };
    const auto is_on_codes = [&](int input) {
      return !all_.varies(input) || root_[input] == input || on_codes(all_.producer[input]);
    };
    return std::ranges::all_of(operands(node), is_at_hand) &&
           (role(node) != Role::Table || std::ranges::all_of(nodes_[node].inputs, is_on_codes));
  }

  // Returns whether it has dropped any, which may leave others among floats.
  bool drop_steps_among_floats() {
    const std::vector<bool> before = on_codes_;
    const auto may_drop = [&](int node) {
      return on_codes(node) && role(node) != Role::Product && role(node) != Role::Move &&
             !keeps_a_convolution_on_integers(node);
    };
    for (int node = count() - 1; node >= 0; --node) {
      const auto needs_floats = [&](int reader) { return !on_codes(reader) && !in_tail_[reader]; };
      if (may_drop(node) && !feeds_a_product(result(node)))
        on_codes_[node] = std::ranges::none_of(readers_[result(node)], needs_floats);
    }
    for (int node = 0; node < count(); ++node) {
      if (may_drop(node)) on_codes_[node] = has_codes_at_hand(node);
    }
    return on_codes_ != before;
  }

  void find_values_needed_in_float() {
    needed_in_float_.resize(origin_.size());
    for (const int output : all_.graph.outputs) needed_in_float_[output] = true;
    for (int node = count() - 1; node >= 0; --node) {
      if (role(node) == Role::Move ? !needed_in_float_[result(node)] : on_codes(node)) continue;
      for (const int input : nodes_[node].inputs) {
        if (input != kNone) needed_in_float_[input] = true;
      }
    }
  }

  const LayerGraph& all_;
  const std::vector<Graph::Node>& nodes_ = all_.graph.nodes;
  std::vector<Role> roles_;
  // By value.
  std::vector<int> origin_;                // What it is before any moves.
  std::vector<int> root_;                  // What it is a table of, or itself.
  std::vector<bool> open_;                 // Whether it ends an epilogue that may go on.
  std::vector<std::vector<int>> readers_;  // Of an origin: the nodes behind all its moves.
  std::vector<bool> needed_in_float_;      // By an output or an op, perhaps after moves.
  // By node.
  std::vector<bool> on_codes_;
  std::vector<bool> in_tail_;
};

}  // namespace

Placement::Placement(const LayerGraph& all) {
  const Steps steps(all);
  for (int node = 0; node < steps.count(); ++node) {
    const Role role = steps.role(node);
    if (!steps.on_codes(node) || role == Role::Stage || role == Role::Move) continue;
    for (const int value : steps.places(node)) {
      Readers& readers = values[value];
      if (role == Role::Product) readers.products.push_back(node);
    }
    if (role == Role::Average) averages.push_back(node);
  }
  for (auto& [value, readers] : values) {
    for (const int node : all.consumers[value]) {
      if (steps.takes_codes(node, value)) readers.direct.push_back(node);
    }
  }
}

}  // namespace stepgrad::quant
