#include <stepgrad/autograd/losses.hpp>

#include <stepgrad/autograd/activations.hpp>
#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>

#include "autograd/onnx_ops.hpp"
#include "autograd/op_table.hpp"
#include "core/dtype_table.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad {

using namespace detail;

namespace {

Tensor reduced(const Tensor& terms, Reduction reduction) {
  if (reduction == Reduction::None) return terms;
  if (reduction == Reduction::Mean) return mean(terms);
  if (reduction == Reduction::Sum || terms.rank() == 0) return sum(terms);
  return sum(mean(terms, 0));
}

void expect_alike(std::string_view op, const ValueType& x, const ValueType& target) {
  expect_floats(op, {x, target});
  if (x.shape() != target.shape()) {
    fail(op, "input has shape {}, target {}", to_string(x.shape()), to_string(target.shape()));
  }
}

void expect_labels(const ValueType& logits, const ValueType& labels) {
  Shape expected = logits.shape();
  if (logits.rank() >= 2) expected.erase(expected.begin() + 1);
  if (logits.rank() < 2 || labels.shape() != expected || row_of(labels.dtype()).floating) {
    fail("cross_entropy", "logits {} need integer labels {}, not {}", to_string(logits.shape()),
         to_string(expected), dtype_and_shape(labels.dtype(), labels.shape()));
  }
}

// -x[n, labels[n, ...], ...] of log-probabilities [N, C, ...].
struct NegativeLikelihood final : Op {
  NegativeLikelihood() : Op("cross_entropy") {}

  ValueType infer(const Types& in) const override {
    expect_float(name(), in[0]);
    expect_labels(in[0], in[1]);
    return {DType::Float32, in[1].shape()};
  }
  Traits traits(const Types& /*in*/) const override { return {.mixes_samples = false}; }

  Tensor forward(Context& context, const Tensors& in) const override {
    const Tensor labels = kernels::to_row_major(kernels::cast(in[1], DType::Int64));
    const Tensor x = kernels::to_channels_last(in[0]);
    Tensor terms = empty(labels.shape());
    const float* rows = data(x);
    const auto* label = data<int64_t>(labels);
    float* out = mutable_data(terms);
    const int64_t classes = x.size(1);
    for (int64_t i = 0; i < terms.numel(); ++i) {
      if (label[i] < 0 || label[i] >= classes) {
        refuse("label {} at position {} is outside 0 to {}, the classes of logits {}", label[i], i,
               classes - 1, to_string(x.shape()));
      }
      out[i] = -rows[i * classes + label[i]];
    }
    context.save({labels});
    return terms;
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    const Shape& shape = context.shape(0);
    const Tensor dx = kernels::broadcast_to(zeros({}), shape, innermost(1, grad.rank() + 1));
    const Tensor upstream = kernels::to_row_major(grad);
    const float* dy = data(upstream);
    const auto* label = data<int64_t>(context.saved(0));
    float* rows = mutable_data(dx);
    for (int64_t i = 0; i < grad.numel(); ++i) rows[i * shape[1] + label[i]] = -dy[i];
    return {dx};
  }
};

// An op of its own because the gradient stays finite at 0 and 1, where the logarithm's does not.
struct BinaryCrossEntropy final : ElementwiseOp {
  BinaryCrossEntropy() : ElementwiseOp("binary_cross_entropy") {}

  ValueType infer(const Types& in) const override {
    expect_alike(name(), in[0], in[1]);
    return ElementwiseOp::infer(in);
  }
  Tensor forward(Context& context, const Tensors& in) const override {
    const Tensor& x = in[0];
    for (const float p : std::span(data(x), x.numel())) {
      if (p < 0 || p > 1)
        refuse("input {} holds {}, which is no probability", to_string(x.shape()), p);
    }
    context.save(in);
    return (in[1] - 1) * floored_log(1 - x) - in[1] * floored_log(x);
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    const Tensor x = context.saved(0);
    return {grad * (x - context.saved(1)) / maximum(x * (1 - x), 1e-12),
            context.needs(1) ? grad * (floored_log(1 - x) - floored_log(x)) : Tensor()};
  }

  static Tensor floored_log(const Tensor& x) { return maximum(log(x), -100); }
};

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): programs may point to this signature.
Tensor cross_entropy(const Tensor& logits, const Tensor& target, CrossEntropyOptions options) {
  constexpr std::string_view kOp = "cross_entropy";
  expect_float(kOp, logits);
  const float smoothing = options.label_smoothing;
  if (!(smoothing >= 0 && smoothing <= 1))
    fail(kOp, "the label smoothing {} is outside 0 to 1", smoothing);
  if (logits.rank() < 2)
    fail(kOp, "logits have shape {}, not [N, C, ...]", to_string(logits.shape()));
  const Tensor weight = options.weight;
  expect_optional(kOp, "the weight of the classes", weight, {logits.size(1)});

  Tensor log_p = log_softmax(logits, 1);
  if (weight.defined())
    log_p = log_p * reshape(weight, along_axis(logits.rank(), 1, logits.size(1)));
  const auto smoothed = [&](const Tensor& terms) {
    return smoothing > 0 ? terms * (1 - smoothing) - mean(log_p, 1) * smoothing : terms;
  };
  if (target.dtype() == DType::Float32 && target.shape() == logits.shape()) {
    if (options.ignore_index >= 0)
      fail(kOp, "ignore_index is for labels, and the target holds probabilities");
    return reduced(smoothed(-sum(target * log_p, 1)), options.reduction);
  }

  // An ignored sample gets label 0, and then no share of the loss.
  expect_labels(logits, target);
  const Tensor counts = target != options.ignore_index;
  const Tensor labels = cast(where(counts, cast(target, DType::Float32), 0), DType::Int64);
  const Tensor terms = where(counts, smoothed(call<NegativeLikelihood>({log_p, labels})), 0);
  if (options.reduction != Reduction::Mean) return reduced(terms, options.reduction);
  const Tensor shares = where(counts, weight.defined() ? gather(weight, 0, labels) : ones({}), 0);
  // One by one: compilers differ in the order of operands, and it names the graph's values.
  const Tensor total = sum(terms);
  return total / sum(shares);
}

Tensor mse_loss(const Tensor& x, const Tensor& target, LossOptions options) {
  expect_alike("mse_loss", x, target);
  const Tensor difference = x - target;
  return reduced(difference * difference, options.reduction);
}

Tensor l1_loss(const Tensor& x, const Tensor& target, LossOptions options) {
  expect_alike("l1_loss", x, target);
  return reduced(abs(x - target), options.reduction);
}

Tensor binary_cross_entropy(const Tensor& x, const Tensor& target, LossOptions options) {
  return reduced(call<BinaryCrossEntropy>({x, target}), options.reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        LossOptions options) {
  expect_alike("binary_cross_entropy_with_logits", logits, target);
  return reduced(target * softplus(-logits) + (1 - target) * softplus(logits), options.reduction);
}

Tensor kl_div(const Tensor& x, const Tensor& target, KlDivOptions options) {
  expect_alike("kl_div", x, target);
  if (options.log_target) return reduced(exp(target) * (target - x), options.reduction);
  // A target of 0 contributes 0, not 0 * log(0).
  return reduced(target * (log(where(target == 0, 1, target)) - x), options.reduction);
}

void detail::list_loss_ops(OpTable& table) {
  table.add<NegativeLikelihood>(2);
  table.add<BinaryCrossEntropy>(2);
}

}  // namespace stepgrad
