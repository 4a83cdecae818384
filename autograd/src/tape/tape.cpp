// Recording: how a call of an op becomes a node.
#include <stepgrad/autograd/tape.hpp>

#include <algorithm>
#include <atomic>
#include <utility>

#include <stepgrad/autograd/update_rule.hpp>

#include "autograd/graph.hpp"
#include "autograd/timed.hpp"

namespace stepgrad {

using namespace detail;

namespace {

thread_local int no_grad_scopes = 0;
thread_local int no_fusion_scopes = 0;
thread_local int rounded_gradients_scopes = 0;
std::atomic<uint64_t> nodes_made = 0;

bool wants_gradient(const Tensor& x) { return x.defined() && x.requires_grad(); }

Edge edge_to(const Tensor& x) {
  if (!x.defined()) return {};
  const std::shared_ptr<Node>& node = impl(x).node;
  return {node, x.requires_grad() && !node ? x : Tensor(), x.shape()};
}

}  // namespace

NoGrad::NoGrad() { ++no_grad_scopes; }
NoGrad::~NoGrad() { --no_grad_scopes; }
NoFusion::NoFusion() { ++no_fusion_scopes; }
NoFusion::~NoFusion() { --no_fusion_scopes; }
RoundedGradients::RoundedGradients() { ++rounded_gradients_scopes; }
RoundedGradients::~RoundedGradients() { --rounded_gradients_scopes; }

Tensor detach(const Tensor& x) { return alias(x); }

void set_update_rule(const Tensor& parameter, UpdateRule rule) {
  expect_optional("set_update_rule", "unit", rule.unit, parameter.shape());
  if (!(rule.lowest <= rule.highest)) {
    fail("set_update_rule", "the range {} to {} is empty", rule.lowest, rule.highest);
  }
  if (rule.unit.defined()) rule.unit = alias(rule.unit);
  impl(parameter).update_rule = std::make_shared<const UpdateRule>(std::move(rule));
}

namespace detail {

bool fusion_enabled() { return no_fusion_scopes == 0; }
bool gradients_may_round() { return rounded_gradients_scopes > 0; }

bool Edge::reads_rounded() const { return node && node->context.reads_rounded; }

DType Edge::gradient_dtype() const {
  return gradients_may_round() && reads_rounded() ? DType::BFloat16 : DType::Float32;
}

// An alias has no node, so a saved output forms no cycle with the node that saved it.
void Context::save(const Tensors& tensors) {
  if (edges.empty()) return;
  for (const Tensor& x : tensors) {
    if (!x.defined()) {
      saved_.emplace_back();
      continue;
    }
    // Writes through an accessor that is already open would go unnoticed, so keep a copy.
    const Tensor kept = impl(x).storage->writers > 0 ? snapshot(x) : alias(x);
    saved_.emplace_back(kept, impl(kept).storage->version);
  }
}

Tensor Context::saved(size_t index) const {
  const auto& [x, version] = saved_.at(index);
  if (x.defined() && impl(x).storage->version != version) {
    fail(op,
         "backward needs a tensor of shape {} that was changed in place after the forward "
         "pass; write to a clone, or write after backward",
         to_string(x.shape()));
  }
  return x;
}

void Context::absorb(size_t index, size_t count) {
  if (edges.empty()) return;
  const auto absorbed = edges.begin() + static_cast<ptrdiff_t>(index);
  std::vector<Edge> inherited =
      absorbed->node ? absorbed->node->context.edges : std::vector<Edge>(count);
  edges.erase(absorbed);
  edges.insert(edges.begin(), inherited.begin(), inherited.end());
}

Node::Node(std::shared_ptr<const Op> called, Context kept)
    : op(std::move(called)), context(std::move(kept)), sequence(nodes_made++) {}

// Letting each node destroy the next would nest as deep as the tape is long.
Node::~Node() {
  std::vector<Edge> pending = std::move(context.edges);
  while (!pending.empty()) {
    const std::shared_ptr<Node> node = std::move(pending.back().node);
    pending.pop_back();
    if (node.use_count() == 1) {
      std::ranges::move(node->context.edges, std::back_inserter(pending));
      node->context.edges.clear();
    }
  }
}

Tensor apply(const std::shared_ptr<const Op>& op, const Tensors& inputs) {
  const Timed timed(op->name());
  Context context;
  context.op = op->name();
  context.result = op->infer(types_of(inputs));
  if (no_grad_scopes == 0 && std::ranges::any_of(inputs, wants_gradient)) {
    context.edges.reserve(inputs.size());
    for (const Tensor& input : inputs) context.edges.push_back(edge_to(input));
  }
  const auto compute = [&] {
    const NoGrad unrecorded;
    // A handle of its own, since forward may have returned one of the inputs.
    return alias(op->forward(context, inputs));
  };
  Tensor output = is_tracing() ? record_in_trace(op, inputs, compute) : compute();
  if (!context.edges.empty() && output.dtype() == DType::Float32) {
    impl(output).requires_grad = true;
    impl(output).node = std::make_shared<Node>(op, std::move(context));
  }
  return output;
}

}  // namespace detail
}  // namespace stepgrad
