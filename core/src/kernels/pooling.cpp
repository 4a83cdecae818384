#include "core/kernels/pooling.hpp"

#include <cmath>
#include <span>

#include "core/kernels/chain.hpp"
#include "core/parallel.hpp"

#ifndef STEPGRAD_POOLING_ONCE
#define STEPGRAD_POOLING_ONCE
namespace stepgrad::detail::kernels {

// Some rows of the result of one channels-last image. Without `dx` it writes the pooled values to
// `pooled`; with it, it spreads their gradient `dy` over `dx`.
struct Rows {
  std::span<const Window> windows;
  Numbers x;
  float* pooled;
  Numbers dy = {};
  float* dx = nullptr;
};

}  // namespace stepgrad::detail::kernels
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pooling.cpp"
#include <hwy/foreach_target.h>

#include "kernels/numbers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

void pool_rows(Pooling pooling, const Windows& windows, int64_t width, int64_t channels,
               const Rows& rows) {
  const Reader x(rows.x, 2 * width * channels);
  const Reader dy(rows.dy);
  float* const pooled = rows.pooled;
  float* const dx = rows.dx;
  int64_t out = 0;
  for (const Window& row : rows.windows) {
    for (const Window& column : windows.columns) {
      const V divisor = splat(static_cast<float>(row.divisor * column.divisor));
      for_vectors_of<DType::UInt8>(x.dtype(), channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
        const auto for_window = [&](const auto& visit) STEPGRAD_INLINE {
          for (int64_t h = row.begin; h < row.end; h += windows.row_step) {
            for (int64_t w = column.begin; w < column.end; w += windows.column_step) {
              visit((h * width + w) * channels + c);
            }
          }
        };
        if (pooling == Pooling::Average && dx) {
          const V share = dy(out + c, n) / divisor;
          return for_window([&](int64_t at) STEPGRAD_INLINE { accumulate(share, dx + at, n); });
        }
        if (pooling == Pooling::Average) {
          V sum = zero();
          for_window([&](int64_t at) STEPGRAD_INLINE { sum = sum + x(at, n); });
          return store(sum / divisor, pooled + out + c, n);
        }
        V best = splat(-INFINITY);
        for_window([&](int64_t at) STEPGRAD_INLINE { best = larger(best, x(at, n)); });
        if (!dx) return store(best, pooled + out + c, n);
        V unclaimed = dy(out + c, n);
        for_window([&](int64_t at) STEPGRAD_INLINE {
          const V value = x(at, n);
          const M wins = hn::Or(value == best, hn::IsNaN(value));
          accumulate(hn::IfThenElseZero(wins, unclaimed), dx + at, n);
          unclaimed = hn::IfThenZeroElse(wins, unclaimed);
        });
      });
      out += channels;
    }
  }
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(pool_rows);

void pool(Pooling pooling, const Shape& shape, const Numbers& x, const Windows& windows,
          float* pooled) {
  const int64_t rows = std::ssize(windows.rows);
  const int64_t in_size = extent(shape, 1, 4);
  const int64_t row_size = std::ssize(windows.columns) * shape[1];
  parallel_for(shape[0] * rows, in_size / rows, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      HWY_DYNAMIC_DISPATCH(pool_rows)
      (pooling, windows, shape[3], shape[1],
       {{&windows.rows[row % rows], 1}, x.from(row / rows * in_size), pooled + row * row_size});
    }
  });
}

void pool_gradient(Pooling pooling, const Shape& shape, const Numbers& x, const Windows& windows,
                   const Numbers& dy, const Results& dx) {
  const int64_t in_size = extent(shape, 1, 4);
  const int64_t out_size = std::ssize(windows.rows) * std::ssize(windows.columns) * shape[1];
  parallel_for(shape[0], in_size, [&](int64_t begin, int64_t end) {
    const Tensor scratch = dx.dtype == DType::Float32 ? Tensor() : empty({in_size});
    for (int64_t i = begin; i < end; ++i) {
      const Results image = dx.from(i * in_size);
      float* sums = scratch.defined() ? mutable_data(scratch) : static_cast<float*>(image.data);
      std::fill_n(sums, in_size, 0.0F);
      HWY_DYNAMIC_DISPATCH(pool_rows)
      (pooling, windows, shape[3], shape[1],
       {windows.rows, x.data ? x.from(i * in_size) : x, nullptr, dy.from(i * out_size), sums});
      if (scratch.defined()) convert(in_size, sums, image);
    }
  });
}

}  // namespace stepgrad::detail::kernels
#endif
