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
  }

  int count() const { return static_cast<int>(nodes_.size()); }
  Role role(int node) const { return roles_[node]; }
  bool on_codes(int node) const { return on_codes_[node]; }

  // The values that a step needs as codes, from before any moves.
  std::vector<int> sources(int node) const {
    std::vector<int> list;
    for (const int input : nodes_[node].inputs) {
      if (!all_.varies(input)) continue;
      list.push_back(origin_[role(node) == Role::Table ? root_[input] : input]);
    }
    return list;
  }

 private:
  int result(int node) const { return nodes_[node].output; }
  const Traits& traits(int node) const { return all_.runners[node].traits; }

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
    if (unary && (known.moves_codes || known.selects)) return Role::Move;
    if (known.averages) return Role::Average;
    if (known.mixes_samples) return Role::Float;
    const bool elementwise =
        dynamic_cast<const ElementwiseOp*>(all_.runners[node].op.get()) != nullptr ||
        (unary && known.stage == Stage::Norm);
    if (elementwise && has_one_root(node)) return Role::Table;
    return known.joins ? Role::Join : Role::Float;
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

  // The tail is what only scales, squashes or gathers the outputs. It stays in float, where it
  // costs no precision, and does not keep the steps before it from codes.
  void find_tail() {
    in_tail_.resize(nodes_.size());
    for (int node = count() - 1; node >= 0; --node) {
      const std::string& op = nodes_[node].op;
      if (role(node) != Role::Table && op != "concat" && op != "softmax" && op != "log_softmax")
        continue;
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
  bool may_be_codes(int value, Role reader) const {
    if (all_.graph.values[value].dtype != DType::Float32) return false;
    const int maker = all_.producer[value];
    return feeds_a_product(value) || (maker == kNone ? reader != Role::Table : on_codes(maker));
  }

  // Returns whether it has dropped any, which may leave others among floats.
  bool drop_steps_among_floats() {
    const std::vector<bool> before = on_codes_;
    const auto may_drop = [&](int node) {
      return on_codes(node) && role(node) != Role::Product && role(node) != Role::Move;
    };
    for (int node = count() - 1; node >= 0; --node) {
      const auto needs_floats = [&](int reader) { return !on_codes(reader) && !in_tail_[reader]; };
      if (may_drop(node) && !feeds_a_product(result(node)))
        on_codes_[node] = std::ranges::none_of(readers_[result(node)], needs_floats);
    }
    for (int node = 0; node < count(); ++node) {
      const auto is_at_hand = [&](int value) { return may_be_codes(value, role(node)); };
      if (may_drop(node)) on_codes_[node] = std::ranges::all_of(sources(node), is_at_hand);
    }
    return on_codes_ != before;
  }

  const LayerGraph& all_;
  const std::vector<Graph::Node>& nodes_ = all_.graph.nodes;
  std::vector<Role> roles_;
  // By value.
  std::vector<int> origin_;                // What it is before any moves.
  std::vector<int> root_;                  // What it is a table of, or itself.
  std::vector<bool> open_;                 // Whether it ends an epilogue that may go on.
  std::vector<std::vector<int>> readers_;  // Of an origin: the nodes behind all its moves.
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
    for (const int source : steps.sources(node)) {
      std::vector<int>& products = values[source];
      if (role == Role::Product) products.push_back(node);
    }
    if (role == Role::Average) averages.push_back(node);
  }
}

}  // namespace stepgrad::quant
