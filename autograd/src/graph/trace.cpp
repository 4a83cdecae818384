// Tracing records the forward pass at two batch sizes; any_batch.cpp makes one graph of the two.
#include <utility>

#include <stepgrad/autograd/quantize.hpp>
#include <stepgrad/autograd/tape.hpp>

#include "autograd/coded.hpp"
#include "autograd/recorder.hpp"
#include "core/kernels/layout.hpp"
#include "core/unique_names.hpp"

namespace stepgrad::detail {
namespace {

constexpr std::string_view kWho = "trace";

thread_local Recorder* active_recorder = nullptr;

// The graph will run whichever Function was registered under the name, and two may share one.
void expect_registered_alike(const Op& op, const Tensors& inputs, const Tensor& result) {
  const std::shared_ptr<const Op> registered = find_users_op(op.name());
  if (registered.get() == &op || same_values(detail::apply(registered, inputs), result)) return;
  fail(kWho, "the op \"{}\" differs from the one registered under that name; give each its own",
       op.name());
}

template <class T>
class Setting {
 public:
  Setting(T& place, T value) : place_(place), previous_(std::exchange(place, value)) {}
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { place_ = previous_; }

 private:
  T& place_;
  T previous_;
};

class Recording final : public Recorder {
 public:
  Recording(const std::function<Tensors(const Tensors&)>& forward, const Tensors& example,
            const std::map<std::string, Tensor>& known, int64_t batch) {
    for (const auto& [name, values] : known) {
      known_.emplace(key_of(values), name);
      names_.reserve(name);
    }
    Tensors inputs;
    for (const Tensor& x : example) {
      Shape rows(batch);
      for (int64_t i = 0; i < batch; ++i) rows[i] = i % x.size(0);
      inputs.push_back(kernels::take(x, 0, rows));
      graph.inputs.push_back(add(inputs.back(), names_.claim("input"), true));
    }
    const NoGrad unrecorded;
    const RecorderScope tracing(this);
    const Setting<ReadGuard> guarding(read_guard(), guard);
    for (const Tensor& y : forward(inputs)) {
      if (!y.defined()) fail(kWho, "forward returned an undefined tensor");
      graph.outputs.push_back(id_of(y));
    }
  }

  Tensor record(const std::shared_ptr<const Op>& called, const Tensors& inputs,
                const std::function<Tensor()>& compute) override {
    const Op& op = *called;
    if (op.is_users() && !find_users_op(op.name())) {
      const Setting<std::string_view> within(users_op_, op.name());
      return compute();
    }
    Graph::Node node{std::string(op.name()), current_path_text(), fields_of(op).attributes};
    bool varies = false;
    for (const Tensor& x : inputs) {
      node.inputs.push_back(x.defined() ? id_of(x) : Graph::kAbsent);
      varies = varies || (x.defined() && varies_[node.inputs.back()]);
    }
    const RecorderScope paused(nullptr);
    Tensor y = compute();
    if (op.is_users()) expect_registered_alike(op, inputs, y);
    // An op may hand back its input for these values only, so the two must not share a key.
    if (ids_.contains(key_of(y))) y = snapshot(y);
    node.output =
        add(y, names_.claim(node.layer.empty() ? node.op : node.layer + ":" + node.op), varies);
    graph.nodes.push_back(std::move(node));
    return y;
  }

  Graph graph;

 private:
  static void guard(const Tensor& x) {
    const auto* active = dynamic_cast<const Recording*>(active_recorder);
    if (active == nullptr) return;
    const auto found = active->ids_.find(key_of(x));
    if (found == active->ids_.end() || !active->varies_[found->second]) return;
    if (!active->users_op_.empty()) {
      fail(kWho, "the op \"{}\" has a kernel of its own; pass its Function to register_op",
           active->users_op_);
    }
    fail(kWho,
         "forward reads or writes the elements of a tensor that depends on the input, which "
         "a graph cannot repeat; use tensor ops such as where, or an op given to register_op");
  }

  int add(const Tensor& x, std::string name, bool varies) {
    graph.values.push_back({std::move(name), x.dtype(), x.shape()});
    varies_.push_back(varies);
    return remember(x, static_cast<int>(graph.values.size()) - 1);
  }

  // The weak pointer keeps other tensors from the storage's address, and so from its key, but lets
  // the values go.
  int remember(const Tensor& x, int id) {
    reserved_.emplace_back(impl(x).storage);
    return ids_[key_of(x)] = id;
  }

  int id_of(const Tensor& x) {
    const ValueKey key = key_of(x);
    if (const auto found = ids_.find(key); found != ids_.end()) return found->second;
    // A constant that was quantized beforehand keeps its codes, and with them the integer path.
    if (const auto coded = Coded::of(x))
      return remember(x, id_of(dequantize(coded->codes, coded->grid)));
    const auto name = known_.find(key);
    const int id =
        add(x, name != known_.end() ? name->second : names_.claim(Graph::kConstantName), false);
    graph.values[id].constant = snapshot(x);
    return id;
  }

  std::map<ValueKey, std::string> known_;
  std::map<ValueKey, int> ids_;
  UniqueNames names_{"#"};
  std::vector<bool> varies_;
  std::vector<std::weak_ptr<Storage>> reserved_;
  std::string_view users_op_;
};

// Drops the nodes and values that no output needs.
Graph pruned(const Graph& graph) {
  const std::vector<bool> needed = needed_values(graph);
  Graph kept;
  std::vector<int> new_id(graph.values.size());
  for (size_t id = 0; id < graph.values.size(); ++id) {
    new_id[id] = static_cast<int>(kept.values.size());
    if (needed[id]) kept.values.push_back(graph.values[id]);
  }
  const auto renumbered = [&](std::vector<int> ids) {
    for (int& id : ids) id = id == Graph::kAbsent ? id : new_id[id];
    return ids;
  };
  for (const Graph::Node& node : graph.nodes) {
    if (needed[node.output])
      kept.nodes.push_back(
          {node.op, node.layer, node.attributes, renumbered(node.inputs), new_id[node.output]});
  }
  kept.inputs = renumbered(graph.inputs);
  kept.outputs = renumbered(graph.outputs);
  return kept;
}

}  // namespace

RecorderScope::RecorderScope(Recorder* recorder)
    : previous_(std::exchange(active_recorder, recorder)) {}

RecorderScope::~RecorderScope() { active_recorder = previous_; }

ValueKey key_of(const Tensor& x) {
  const TensorImpl& self = impl(x);
  return {self.storage.get(), self.storage->version, self.shape, self.strides, self.view};
}

bool is_tracing() { return active_recorder != nullptr; }

Tensor record_in_trace(const std::shared_ptr<const Op>& op, const Tensors& inputs,
                       const std::function<Tensor()>& compute) {
  return active_recorder->record(op, inputs, compute);
}

Graph trace(const std::function<Tensors(const Tensors&)>& forward, const Tensors& example,
            const std::map<std::string, Tensor>& known) {
  if (example.empty()) fail(kWho, "there are no example inputs");
  for (const Tensor& x : example) {
    if (x.rank() == 0 || x.numel() == 0)
      fail(kWho, "an example input has shape {}, not [batch, ...]", to_string(x.shape()));
  }
  Graph graph = pruned(Recording(forward, example, known, kBatch).graph);
  const Graph other = pruned(Recording(forward, example, known, kOtherBatch).graph);
  graph = for_any_batch(std::move(graph), other);
  for (const int input : graph.inputs) graph.values[input].shape[0] = -1;
  return graph;
}

}  // namespace stepgrad::detail
