#include "import/builder.hpp"

#include <algorithm>

#include <stepgrad/autograd/shape.hpp>

#include "core/file_limits.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad::quant::importing {

using namespace detail;

namespace {

struct Unknown final : Deferred {
  explicit Unknown(const Call* maker) : call(maker) {}
  Tensor compute() const override {
    refuse("an operand that must be a constant depends on the values of the model's input");
  }
  bool persistent() const override { return true; }

  const Call* call;
};

// A size of 0 counts as 1, since ops keep lists as long as the other axes.
double bytes_of(const ValueType& type) {
  if (!type.defined()) return 0;
  Shape shape = type.shape();
  std::ranges::replace(shape, 0, 1);
  return Traits::count(shape) * static_cast<double>(std::max(size_of(type.dtype()), sizeof(float)));
}

void expect_within_limits(const ValueType& type) {
  expect_at_most(type.rank(), limits::kAxes, "axes in one value");
  if (bytes_of(type) > limits::kGraphTensorBytes) {
    refuse("a value of shape {} is larger than the limit of {:.0f} bytes", to_string(type.shape()),
           limits::kGraphTensorBytes);
  }
}

}  // namespace

Tensor Call::on(const Tensors& others, Attributes changes) const {
  const PathScope scope(layer);
  changes.insert(attributes.begin(), attributes.end());
  return detail::apply(make_op({op, "", std::move(changes), std::vector<int>(others.size())}),
                       others);
}

const Call* call_of(const Tensor& x) {
  const auto* unknown = x.defined() ? dynamic_cast<const Unknown*>(deferred_of(x).get()) : nullptr;
  return unknown != nullptr ? unknown->call : nullptr;
}

const Call* call_of(const Tensor& x, std::string_view op) {
  const Call* call = call_of(x);
  return call != nullptr && call->op == op ? call : nullptr;
}

Tensor operand_of(X y, std::string_view op) {
  const Call* call = call_of(y, op);
  return call != nullptr ? call->operands[0] : Tensor();
}

std::vector<const Call*> Network::calls() const {
  std::map<size_t, const Call*> needed;
  for (Tensors open = outputs; !open.empty();) {
    const Call* call = call_of(open.back());
    open.pop_back();
    if (call != nullptr && !call->op.empty() && needed.emplace(call->order, call).second)
      open.insert(open.end(), call->operands.begin(), call->operands.end());
  }
  std::vector<const Call*> list;
  list.reserve(needed.size());
  for (const auto& entry : needed) list.push_back(entry.second);
  return list;
}

Network Network::remade(const Tensors& new_inputs,
                        const std::function<Tensor(const Call&, const Tensors&)>& remake) const {
  std::map<const Call*, Tensor> made;
  const auto replaced = [&](Tensors values) {
    for (Tensor& x : values) x = varies(x) ? made.at(call_of(x)) : x;
    return values;
  };
  for (size_t i = 0; i < inputs.size(); ++i) made[call_of(inputs[i])] = new_inputs[i];
  for (const Call* call : calls()) {
    const PathScope scope(call->layer);
    made[call] = remake(*call, replaced(call->operands));
  }
  return {new_inputs, replaced(outputs)};
}

Tensor Builder::input(DType dtype, const Shape& shape) {
  expect_within_limits({dtype, shape});
  return note({}, {dtype, shape});
}

Tensor Builder::record(const std::shared_ptr<const Op>& called, const Tensors& operands,
                       const std::function<Tensor()>& compute) {
  const Op& op = *called;
  const ValueType type = op.infer(types_of(operands));
  expect_within_limits(type);
  if (op.traits(types_of(operands)).only_reshapes) {
    if (type.shape() == operands[0].shape()) return operands[0];
    const Call* before = call_of(operands[0], "reshape");
    if (before != nullptr) {
      const bool is_reshape = op.name() == "reshape";
      return reshape(before->operands[0], is_reshape
                                              ? std::get<Shape>(fields_of(op).attributes["shape"])
                                              : type.shape());
    }
    if (op.name() != "reshape") return reshape(operands[0], type.shape());
  }

  Attributes attributes = fields_of(op).attributes;
  // A value is rearranged once for all its readers, which also keeps a shared weight shared.
  Tensor unshared;
  Tensor& y = op.name() == "reshape" || op.name() == "permute"
                  ? moved_[{impl(operands[0]).storage, std::string(op.name()), attributes}]
                  : unshared;
  if (y.defined()) return y;
  if (std::ranges::none_of(operands, varies)) return y = fold(op, operands, type, compute);
  return y = note({.result = {},
                   .op = std::string(op.name()),
                   .attributes = std::move(attributes),
                   .operands = operands,
                   .layer = current_path(),
                   .is_elementwise = dynamic_cast<const ElementwiseOp*>(&op) != nullptr},
                  type);
}

Tensor Builder::note(Call call, const ValueType& type) {
  // Each pass over a network calls its ops again.
  constexpr int64_t kPasses = 16;
  if (std::ssize(calls_) > kPasses * limits::kNodes)
    refuse("it comes to more than the limit of {} nodes", limits::kNodes);
  call.order = calls_.size();
  call.is_feature =
      call.op.starts_with("conv") || call.op == "linear" ||
      std::ranges::any_of(call.operands, [](X x) { return varies(x) && call_of(x)->is_feature; });
  Call& kept = calls_.emplace_back(std::move(call));
  kept.result =
      deferred_tensor(type.shape(), row_major(type.rank()), std::make_shared<Unknown>(&kept));
  impl(kept.result).dtype = type.dtype();
  return kept.result;
}

Tensor Builder::fold(const Op& op, const Tensors& operands, const ValueType& type,
                     const std::function<Tensor()>& compute) {
  constexpr double kOperationsPerByte = 64;
  const Traits traits = op.traits(types_of(operands));
  double read = 0;
  for (const Tensor& x : operands) read += bytes_of(x);
  // oneDNN generates code for each new product, however small.
  const double setup = traits.multiply_accumulates > 0 ? 0x1p18 : 0x1p7;
  spent_bytes_ += std::max({read / 4, bytes_of(type), traits.scratch_bytes}) + setup +
                  traits.operations / kOperationsPerByte;
  const double most = limits::kFoldedBytes + limits::kFoldedPerStored * stored_bytes_;
  if (spent_bytes_ > most)
    refuse("computing its constants takes more than the limit of {:.0f} bytes for this file", most);

  const RecorderScope paused(nullptr);
  Tensor y = snapshot(kernels::to_row_major(compute()));
  for (const Tensor& x : operands) {
    if (std::string name = parameter_name(x); !name.empty())
      names_.emplace(impl(y).storage, std::move(name));
  }
  return y;
}

void Builder::add_stored(const Tensor& constant, const std::string& parameter_name) {
  stored_bytes_ += static_cast<double>(constant.numel() * size_of(constant.dtype()));
  if (!parameter_name.empty()) names_[impl(constant).storage] = parameter_name;
}

Tensor Builder::renamed_copy(const Tensor& constant, const std::string& name) {
  Tensor copy = clone(constant);
  if (const auto named = names_.find(impl(copy).storage); named != names_.end())
    named->second = name;
  return copy;
}

std::string Builder::parameter_name(const Tensor& constant) const {
  const auto found = constant.defined() ? names_.find(impl(constant).storage) : names_.end();
  return found != names_.end() ? found->second : "";
}

Graph Builder::graph_of(const Network& network) const {
  Graph graph;
  std::map<Identity, int> ids;
  const auto ids_of = [&](const Tensors& values) {
    std::vector<int> list(values.size(), Graph::kAbsent);
    for (size_t i = 0; i < values.size(); ++i) {
      const Tensor& x = values[i];
      if (!x.defined()) continue;
      const auto [entry, is_new] = ids.emplace(impl(x).storage, graph.values.size());
      if (is_new)
        graph.values.push_back({parameter_name(x), x.dtype(), x.shape(), varies(x) ? Tensor() : x});
      list[i] = entry->second;
    }
    return list;
  };
  graph.inputs = ids_of(network.inputs);
  for (const Call* call : network.calls()) {
    graph.nodes.push_back({call->op, call->layer ? *call->layer : "", call->attributes,
                           ids_of(call->operands), ids_of({call->result})[0]});
  }
  graph.outputs = ids_of(network.outputs);
  return graph;
}

}  // namespace stepgrad::quant::importing
