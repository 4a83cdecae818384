// The engine: it walks the tape from the newest node to the oldest and does all the bookkeeping.
#include <map>

#include <stepgrad/autograd/tape.hpp>

#include "autograd/held.hpp"
#include "autograd/op.hpp"
#include "autograd/timed.hpp"
#include "core/kernels/chain.hpp"
#include "core/kernels/elementwise.hpp"
#include "core/kernels/reduce.hpp"

namespace stepgrad {

using namespace detail;

namespace {

Tensor accumulated(const Tensor& total, const Tensor& more, DType dtype = DType::Float32) {
  if (!total.defined()) return more;
  if (!Held::is_small(total) && !Held::is_small(more)) return kernels::add(total, more);
  const Order order = order_of(total);
  const Tensor sum = empty(total.shape(), dtype, order);
  kernels::convert(sum.numel(), Held::of(total, order).elements(), kernels::Results::in(sum),
                   Held::of(more, order).elements());
  return as_gradient(sum);
}

bool broadcasts_to(const Shape& shape, const Shape& wide) {
  return shape.size() <= wide.size() &&
         std::equal(shape.rbegin(), shape.rend(), wide.rbegin(),
                    [](int64_t size, int64_t other) { return size == other || size == 1; });
}

class Pass {
 public:
  void deliver(const Edge& edge, const Tensor& grad) {
    if (edge.node) {
      auto& [node, total] = waiting_[edge.node->sequence];
      node = edge.node;
      total = accumulated(total, grad, edge.gradient_dtype());
    } else {
      auto& [leaf, total] = leaves_[&impl(edge.leaf)];
      leaf = edge.leaf;
      total = accumulated(total, grad);
    }
  }

  // Leaves change only at the end, so a pass that fails leaves every gradient as it was.
  void run() {
    while (!waiting_.empty()) {
      const auto [node, grad] = std::move(waiting_.extract(waiting_.begin()).mapped());
      visit(*node, grad);
    }
    for (auto& entry : leaves_) {
      auto& [leaf, total] = entry.second;
      if (leaf.requires_grad()) leaf.set_grad(accumulated(leaf.grad(), total));
    }
  }

 private:
  void visit(Node& node, const Tensor& grad) {
    const PathScope scope(node.path);
    const std::string_view op = node.op->name();
    const Timed timed(op, &ProfileRow::backward_ms);
    if (node.released) {
      fail(op,
           "backward has already passed through here, for a result of shape {}, and freed "
           "what was saved; run forward again, or add the losses and call backward once",
           to_string(grad.shape()));
    }
    const Tensors grads = node.op->backward(node.context, grad);
    for (size_t i = 0; i < grads.size(); ++i) {
      if (!node.context.needs(i) || !grads[i].defined()) continue;
      const Edge& edge = node.context.edges[i];
      if (grads[i].dtype() != DType::Float32 || !broadcasts_to(edge.shape, grads[i].shape())) {
        fail(op, "backward returned {} for input {}, which is float32 {}",
             dtype_and_shape(grads[i]), i, to_string(edge.shape));
      }
      deliver(edge, kernels::sum_to(grads[i], edge.shape));
    }
    node.context = {};
    node.released = true;
  }

  std::map<uint64_t, std::pair<std::shared_ptr<Node>, Tensor>, std::greater<>> waiting_;
  std::map<const TensorImpl*, std::pair<Tensor, Tensor>> leaves_;
};

}  // namespace

void backward(const Tensor& output, const Tensor& upstream) {
  expect_floats("backward", {output, upstream});
  expect_optional("backward", "the upstream gradient", upstream, output.shape());
  if (!output.requires_grad()) {
    fail("backward",
         "the tensor depends on nothing that requires a gradient; was it computed "
         "under NoGrad, or from frozen parameters?");
  }
  const NoGrad unrecorded;
  Pass pass;
  pass.deliver({impl(output).node, output, output.shape()}, upstream);
  pass.run();
}

void backward(const Tensor& loss) {
  if (loss.numel() != 1) {
    fail("backward", "the loss has shape {}; reduce it to one value or give an upstream gradient",
         to_string(loss.shape()));
  }
  backward(loss, ones(loss.shape()));
}

}  // namespace stepgrad
