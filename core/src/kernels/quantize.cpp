#include "core/kernels/quantize.hpp"

#include <atomic>

#include "core/fail.hpp"
#include "core/kernels/layout.hpp"
#include "core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantize.cpp"
#include <hwy/foreach_target.h>

#include "kernels/numbers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE bool is_float(const Lattice& lattice) { return !Format{lattice.encoding}.is_integer(); }

// Writes integer codes, or the levels of 8-bit floats as float32. Returns false if it met a NaN
// that no code can hold.
bool quantize_run(const Lattice& lattice, const float* in, void* out, int64_t first,
                  int64_t count) {
  const Rounder rounder(lattice);
  const bool floats = is_float(lattice);
  const FormatRow& format = row_of(lattice.encoding);
  M nan = first_lanes(0);
  for_vectors(count, [&](int64_t i, int64_t n) STEPGRAD_INLINE {
    const V v = rounder.scaled(load(in + first + i, n));
    if (floats) {
      store(rounder.float_level(v, format), static_cast<float*>(out) + first + i, n);
    } else {
      nan = hn::Or(nan, hn::IsNaN(v));
      rounder.store_code(v, static_cast<uint8_t*>(out) + first + i, n);
    }
  });
  return hn::AllFalse(Floats(), nan);
}

void dequantize_run(const Lattice& lattice, const void* in, float* out, int64_t first,
                    int64_t count) {
  const Rounder rounder(lattice);
  const bool floats = is_float(lattice);
  const Reader read(floats ? Numbers(in, DType::Float32) : Numbers(in, lattice));
  for_vectors(count, [&](int64_t i, int64_t n) STEPGRAD_INLINE {
    const V x = read(first + i, n);
    store(floats ? rounder.value(x - rounder.zero_point) : x, out + first + i, n);
  });
}

// Returns the sums for the step and for what lies outside.
std::pair<float, float> gradient_run(const Lattice& lattice, const float* in, const float* grad,
                                     float* out, int64_t count, Coverage* coverage) {
  const Rounder rounder(lattice);
  const bool floats = is_float(lattice);
  const FormatRow& format = row_of(lattice.encoding);
  StepSums sums;
  Covered covered;
  for_vectors(count, [&](int64_t i, int64_t n) STEPGRAD_INLINE {
    const V x = load(in + i, n);
    const V v = rounder.scaled(x);
    const V level = floats ? rounder.float_level(v, format) : rounder.level(v);
    store(sums.add(rounder.inside(v), v, level, load(grad + i, n)), out + i, n);
    covered.add(rounder, x, v, n);
  });
  *coverage = covered.total(count);
  return {sum_of(sums.step), sum_of(sums.outside)};
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(quantize_run);
HWY_EXPORT(dequantize_run);
HWY_EXPORT(gradient_run);

namespace {

template <class F>
void for_runs(const Runs& runs, const Grid& grid, const F& body) {
  const Lattices lattices(grid);
  parallel_for(runs.count(), 2 * runs.longest() + 128, [&](int64_t begin, int64_t end) {
    for (int64_t run = begin; run < end; ++run) body(run, lattices[runs.step_of(run)]);
  });
}

thread_local int any_values_scopes = 0;

}  // namespace

AnyValues::AnyValues() { ++any_values_scopes; }
AnyValues::~AnyValues() { --any_values_scopes; }

void refuse_nan() {
  if (any_values_scopes == 0)
    fail_diverged("quantize", "a value is NaN, which no integer code can hold");
}

Tensor quantize(const Tensor& x, const Grid& grid) {
  const Runs runs(x, grid.granularity);
  const Tensor values = to_order(x, runs.order());
  const DType dtype = grid.format.dtype();
  const Tensor codes = empty_like(values, grid.format.is_integer() ? dtype : DType::Float32);
  const float* in = data(values);
  std::byte* out = mutable_bytes(codes);
  std::atomic<bool> numbers = true;
  for_runs(runs, grid, [&](int64_t run, const Lattice& lattice) {
    if (!HWY_DYNAMIC_DISPATCH(quantize_run)(lattice, in, out, runs.begin(run), runs.length(run))) {
      numbers = false;
    }
  });
  if (!numbers) refuse_nan();
  return cast(codes, dtype);
}

Tensor dequantize(const Tensor& codes, const Grid& grid) {
  const Runs runs(codes, grid.granularity);
  const Tensor arranged =
      to_order(grid.format.is_integer() ? codes : cast(codes, DType::Float32), runs.order());
  Tensor values = empty_like(arranged);
  const std::byte* in = bytes(arranged);
  float* out = mutable_data(values);
  for_runs(runs, grid, [&](int64_t run, const Lattice& lattice) {
    HWY_DYNAMIC_DISPATCH(dequantize_run)(lattice, in, out, runs.begin(run), runs.length(run));
  });
  return values;
}

QuantizeGradients quantize_gradients(const Tensor& x, const Grid& grid, const Tensor& grad) {
  const Runs runs(x, grid.granularity);
  const Tensor values = to_order(x, runs.order());
  const Tensor upstream = to_order(grad, runs.order());
  QuantizeGradients result{empty_like(values), zeros(grid.scales.shape()),
                           zeros(grid.scales.shape()), std::vector<Coverage>(grid.scales.numel())};
  const float* in = data(values);
  const float* dy = data(upstream);
  float* dx = mutable_data(result.input);
  std::vector<std::pair<float, float>> sums(runs.count());
  std::vector<Coverage> coverage(runs.count());
  for_runs(runs, grid, [&](int64_t run, const Lattice& lattice) {
    const int64_t at = runs.begin(run);
    sums[run] = HWY_DYNAMIC_DISPATCH(gradient_run)(lattice, in + at, dy + at, dx + at,
                                                   runs.length(run), &coverage[run]);
  });
  float* step = mutable_data(result.step);
  float* outside = mutable_data(result.outside);
  for (int64_t run = 0; run < runs.count(); ++run) {
    step[runs.step_of(run)] += sums[run].first;
    outside[runs.step_of(run)] += sums[run].second;
    result.coverage[runs.step_of(run)] += coverage[run];
  }
  return result;
}

}  // namespace stepgrad::detail::kernels
#endif
