#include "core/kernels/elementwise.hpp"
#include "core/kernels/layout.hpp"
#include "core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/unary.cpp"
#include <hwy/foreach_target.h>

#include "kernels/functions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

// Writes f(x), or grad * f'(x) if there is a gradient.
void unary_span(Unary function, const float* in, const float* grad, float* out, int64_t count) {
  const auto run = [&](const auto& value, const auto& slope) STEPGRAD_INLINE {
    for (int64_t i = 0; i < count; i += kLanes) {
      const int64_t n = std::min(kLanes, count - i);
      const V x = load(in + i, n);
      store(grad ? load(grad + i, n) * slope(x) : value(x), out + i, n);
    }
  };
  const V one = splat(1);
#define STEPGRAD_OF_X(expression) [&]([[maybe_unused]] V x) STEPGRAD_INLINE { return expression; }
#define STEPGRAD_RULE(name, value, slope) \
  case Unary::name: return run(STEPGRAD_OF_X(value), STEPGRAD_OF_X(slope))
  const auto square = STEPGRAD_OF_X(x * x);
  switch (function) {
    case Unary::Sigmoid:
    case Unary::Swish:
    case Unary::Hardsigmoid:
      STEPGRAD_RULE(Hardswish, activation(function, x), activation_slope(function, x));
      STEPGRAD_RULE(Exp, exp(x), exp(x));
      STEPGRAD_RULE(Log, log(x), one / x);
      STEPGRAD_RULE(Sqrt, hn::Sqrt(x), splat(0.5F) / hn::Sqrt(x));
      STEPGRAD_RULE(Abs, hn::Abs(x), sign(x));
      STEPGRAD_RULE(Sign, sign(x), zero());
      STEPGRAD_RULE(Floor, hn::Floor(x), zero());
      STEPGRAD_RULE(Round, hn::Round(x), zero());
      STEPGRAD_RULE(Tanh, tanh(x), one - square(tanh(x)));
      STEPGRAD_RULE(Gelu, x * normal_cdf(x), normal_cdf(x) + x * normal_density(x));
      STEPGRAD_RULE(Softplus, softplus(x), sigmoid(x));
      STEPGRAD_RULE(Erf, erf(x), splat(kErfSlope) * exp(hn::Neg(x * x)));
      STEPGRAD_RULE(Ceil, hn::Ceil(x), zero());
  }
#undef STEPGRAD_RULE
#undef STEPGRAD_OF_X
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(unary_span);

Tensor unary_gradient(Unary function, const Tensor& x, const Tensor& grad) {
  const Tensor aligned = grad.defined() ? to_order(grad, order_of(x)) : grad;
  Tensor result = empty_like(x);
  const float* in = data(x);
  const float* upstream = data(aligned);
  float* out = mutable_data(result);
  parallel_for(x.numel(), 2, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(unary_span)
    (function, in + begin, upstream ? upstream + begin : nullptr, out + begin, end - begin);
  });
  return result;
}

Tensor unary(Unary function, const Tensor& x) { return unary_gradient(function, x, {}); }

}  // namespace stepgrad::detail::kernels
#endif
