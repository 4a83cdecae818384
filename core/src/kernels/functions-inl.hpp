// Functions of real numbers over their whole domain, infinities and NaN included.
#if defined(STEPGRAD_FUNCTIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPGRAD_FUNCTIONS_INL
#undef STEPGRAD_FUNCTIONS_INL
#else
#define STEPGRAD_FUNCTIONS_INL
#endif

#include <hwy/contrib/math/math-inl.h>

#include <numbers>

#include "core/kernels/elementwise.hpp"
#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {

HWY_INLINE V unless_nan(V x, V result) { return hn::IfThenElse(hn::IsNaN(x), x, result); }

HWY_INLINE V exp(V x) {
  return unless_nan(x, hn::Exp(Floats(), clamped(x, splat(-110), splat(100))));
}

HWY_INLINE V log(V x) {
  const V infinity = hn::Inf(Floats());
  const V finite = hn::IfThenElse(x == infinity, x, hn::Log(Floats(), x));
  const V edge = hn::IfThenElse(x == zero(), hn::Neg(infinity), hn::NaN(Floats()));
  return hn::IfThenElse(x > zero(), finite, edge);
}

HWY_INLINE V tanh(V x) { return unless_nan(x, hn::Tanh(Floats(), x)); }

HWY_INLINE V sigmoid(V x) { return splat(1) / (splat(1) + exp(hn::Neg(x))); }

HWY_INLINE V ramp(V x) { return clamped(x + splat(3), zero(), splat(6)); }

/// One of the functions that an epilogue computes.
HWY_INLINE V activation(Unary function, V x) {
  if (function == Unary::Hardswish) return x * ramp(x) / splat(6);
  if (function == Unary::Hardsigmoid) return ramp(x) / splat(6);
  const V gate = sigmoid(x);
  return function == Unary::Swish ? x * gate : gate;
}

HWY_INLINE V activation_slope(Unary function, V x) {
  const M on_ramp = hn::Abs(x) < splat(3);
  if (function == Unary::Hardswish) return (ramp(x) + hn::IfThenElseZero(on_ramp, x)) / splat(6);
  if (function == Unary::Hardsigmoid) return hn::IfThenElseZero(on_ramp, splat(1.0F / 6));
  const V gate = sigmoid(x);
  const V bump = gate * (splat(1) - gate);
  return function == Unary::Swish ? gate + x * bump : bump;
}

HWY_INLINE V softplus(V x) {
  return larger(x, zero()) + hn::Log1p(Floats(), exp(hn::Neg(hn::Abs(x))));
}

HWY_INLINE V sign(V x) {
  return hn::IfThenElseZero(x > zero(), splat(1)) - hn::IfThenElseZero(x < zero(), splat(1));
}

/// (1 - erf(z)) / 2 for z >= 0, to 1e-7, by Abramowitz and Stegun's formula 7.1.26.
HWY_INLINE V erf_tail(V z) {
  const V t = splat(1) / (splat(1) + splat(0.3275911F) * z);
  V series = splat(1.061405429F);
  for (const float a : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = series * t + splat(a);
  }
  return splat(0.5F) * series * t * exp(hn::Neg(z * z));
}

constexpr float kErfSlope = 2 * std::numbers::inv_sqrtpi_v<float>;

/// Near 0, where the tail's error would be large beside the result, it is Taylor's series.
HWY_INLINE V erf(V x) {
  V series = splat(-1.0F / 1320);
  for (const float a : {1.0F / 216, -1.0F / 42, 1.0F / 10, -1.0F / 3, 1.0F}) {
    series = series * (x * x) + splat(a);
  }
  const V far = hn::CopySign(splat(1) - splat(2) * erf_tail(hn::Abs(x)), x);
  return hn::IfThenElse(hn::Abs(x) < splat(0.5F), splat(kErfSlope) * x * series, far);
}

/// The standard normal distribution function.
HWY_INLINE V normal_cdf(V x) {
  const V tail = erf_tail(hn::Abs(x) * splat(std::numbers::sqrt2_v<float> / 2));
  return hn::IfThenElse(x < zero(), tail, splat(1) - tail);
}

HWY_INLINE V normal_density(V x) {
  constexpr float kPeak = std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;
  return splat(kPeak) * exp(splat(-0.5F) * x * x);
}

HWY_INLINE V power(V x, V p) {
  // Squares, cubes and roots are common, and users expect them exact.
  const V size = hn::Abs(p);
  V plain = hn::IfThenElse(size == splat(0.5F), hn::Sqrt(x), x);
  for (const float whole : {2.0F, 3.0F, 4.0F}) {
    plain = hn::IfThenElse(size >= splat(whole), plain * x, plain);
  }
  plain = hn::IfThenElse(p < zero(), splat(1) / plain, plain);
  const M whole = hn::Floor(p) == p;
  const M simple = hn::Or(hn::And(whole, size <= splat(4)), size == splat(0.5F));
  if (!hn::AllTrue(Floats(), simple)) {
    const V half = p * splat(0.5F);
    const V magnitude = hn::IfThenElse(x == splat(-1), splat(1), exp(p * log(hn::Abs(x))));
    const V signed_power = hn::IfThenElse(hn::Floor(half) == half, magnitude, hn::Neg(magnitude));
    const V fractional = hn::IfThenElse(hn::IsInf(x), magnitude, hn::NaN(Floats()));
    const V negative_base = hn::IfThenElse(whole, signed_power, fractional);
    plain = hn::IfThenElse(simple, plain, hn::IfThenElse(x < zero(), negative_base, magnitude));
  }
  return hn::IfThenElse(hn::Or(p == zero(), x == splat(1)), splat(1), plain);
}

}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
