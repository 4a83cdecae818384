#include <stepgrad/autograd/function.hpp>

#include "autograd/graph.hpp"

namespace stepgrad {

using namespace detail;

namespace {

class UserOp final : public Op {
 public:
  UserOp(std::unique_ptr<std::string> name, Function::Forward forward, Function::Backward backward)
      : Op(*name),
        name_(std::move(name)),
        forward_(std::move(forward)),
        backward_(std::move(backward)) {}

  bool is_users() const override { return true; }
  ValueType infer(const Types& /*inputs*/) const override { return {}; }

  Tensor forward(Context& context, const Tensors& inputs) const override {
    Tensor output = forward_(inputs);
    if (!output.defined()) refuse("forward returned an undefined tensor");
    context.save(inputs);
    context.save({output});
    return output;
  }

  Tensors backward(const Context& context, const Tensor& grad) const override {
    if (!backward_) refuse("the op has no backward");
    Tensors inputs(context.edges.size());
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = context.saved(i);
    // The lambda gets a gradient of its own to write to; others may be waiting for the same one.
    Tensors grads = backward_(inputs, context.saved(inputs.size()), snapshot(grad));
    if (grads.size() != inputs.size()) {
      refuse("backward returned {} gradients for {} inputs", grads.size(), inputs.size());
    }
    return grads;
  }

 private:
  std::unique_ptr<std::string> name_;  // What `name()` is a view of.
  Function::Forward forward_;
  Function::Backward backward_;
};

}  // namespace

Function::Function(std::string name, Forward forward, Backward backward) {
  if (name.empty() || !forward) fail("Function", "an op needs a name and a forward");
  op_ = std::make_shared<const UserOp>(std::make_unique<std::string>(std::move(name)),
                                       std::move(forward), std::move(backward));
}

void register_op(const Function& function) { detail::add_users_op(function.op_); }

Tensor Function::operator()(const Tensors& inputs) const { return detail::apply(op_, inputs); }

}  // namespace stepgrad
