// Lavin and Gray's algorithm (2016). A 4x4 tile of a 3x3 convolution is Y = A'[(G g G') * (B' d
// B)]A for a 6x6 patch d, so a sum over channels becomes 36 matrix products. The input gradient is
// such a convolution of dy with the kernel turned over, and the weight gradient is the adjoint,
// G'[sum over tiles of (B' d B) * (A dy A')]G. Tiles go through in blocks that stay in the cache.
#include <algorithm>
#include <array>

#include "core/kernels/layout.hpp"
#include "core/kernels/reduce.hpp"
#include "core/parallel.hpp"
#include "kernels/winograd.hpp"

#ifndef STEPGRAD_WINOGRAD_ONCE
#define STEPGRAD_WINOGRAD_ONCE
namespace stepgrad::detail::kernels::winograd {

constexpr int64_t kBlock = 32;  // Tiles.
constexpr int kPoints = 36;

// Channels-last images with a grid of tiles on them; tile (0, 0) starts at -margin.
struct Images {
  float* pixels;
  Pair size;
  int64_t channels;
  Pair margin;
  Pair tiles;
};

// The floats from one point's [tile, channel] matrix to the next. The extra cache line keeps the
// 36 of them from falling into the same cache sets.
constexpr int64_t plane(int64_t channels) { return kBlock * channels + 16; }

}  // namespace stepgrad::detail::kernels::winograd
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/winograd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

using namespace winograd;

// The interpolation points are 0, +-a, +-b and infinity; these round better than 1 and 2.
constexpr float kA = 0.625F;
constexpr float kB = 1.5F;
constexpr float kAA = kA * kA;
constexpr float kBB = kB * kB;

template <size_t N>
using Line = std::array<V, N>;

HWY_INLINE V plus(V base, float factor, V x) { return hn::MulAdd(splat(factor), x, base); }

// B' d.
HWY_INLINE Line<6> patch_rule(const Line<6>& d) {
  const V even_a = plus(d[4], -kBB, d[2]);
  const V odd_a = plus(d[3], -kBB, d[1]);
  const V even_b = plus(d[4], -kAA, d[2]);
  const V odd_b = plus(d[3], -kAA, d[1]);
  return {plus(plus(d[4], -(kAA + kBB), d[2]), kAA * kBB, d[0]),
          plus(even_a, kA, odd_a),
          plus(even_a, -kA, odd_a),
          plus(even_b, kB, odd_b),
          plus(even_b, -kB, odd_b),
          plus(plus(d[5], -(kAA + kBB), d[3]), kAA * kBB, d[1])};
}

// A y: the polynomial with these coefficients at each point.
HWY_INLINE Line<6> tile_rule(const Line<4>& y) {
  const V even_a = plus(y[0], kAA, y[2]);
  const V odd_a = plus(y[1], kAA, y[3]);
  const V even_b = plus(y[0], kBB, y[2]);
  const V odd_b = plus(y[1], kBB, y[3]);
  return {y[0],
          plus(even_a, kA, odd_a),
          plus(even_a, -kA, odd_a),
          plus(even_b, kB, odd_b),
          plus(even_b, -kB, odd_b),
          y[3]};
}

// A' m.
HWY_INLINE Line<4> result_rule(const Line<6>& m) {
  const V even_a = m[1] + m[2];
  const V odd_a = m[1] - m[2];
  const V even_b = m[3] + m[4];
  const V odd_b = m[3] - m[4];
  return {m[0] + even_a + even_b, plus(splat(kA) * odd_a, kB, odd_b),
          plus(splat(kAA) * even_a, kBB, even_b),
          plus(plus(m[5], kA * kAA, odd_a), kB * kBB, odd_b)};
}

// G is the first three columns of A with each row divided by its Lagrange denominator.
HWY_INLINE Line<6> weighted(const Line<6>& m) {
  const V a = splat(1 / (2 * kAA * (kAA - kBB)));
  const V b = splat(1 / (2 * kBB * (kBB - kAA)));
  return {m[0] * splat(1 / (kAA * kBB)), m[1] * a, m[2] * a, m[3] * b, m[4] * b, m[5]};
}

// G g.
HWY_INLINE Line<6> kernel_rule(const Line<3>& g) {
  Line<6> values = tile_rule({g[0], g[1], g[2], zero()});
  values[5] = g[2];
  return weighted(values);
}

// G' m.
HWY_INLINE Line<3> kernel_gradient_rule(const Line<6>& m) {
  const Line<4> sums = result_rule(weighted(m));
  return {sums[0], sums[1], sums[2] + m[5]};
}

// Applies a rule down the columns and then along the rows of a square.
template <int kIn, int kOut, Line<kOut> (*kRule)(const Line<kIn>&), class Read, class Write>
HWY_INLINE void transform(const Read& read, const Write& write) {
  // With braces, since GCC compiles std::array's own constructor for no instruction set in
  // particular.
  Line<kIn> half[kOut] = {};
  HWY_UNROLL(6)
  for (int column = 0; column < kIn; ++column) {
    Line<kIn> line = {};
    HWY_UNROLL(6)
    for (int row = 0; row < kIn; ++row) line[row] = read(row, column);
    const Line<kOut> result = kRule(line);
    HWY_UNROLL(6)
    for (int row = 0; row < kOut; ++row) half[row][column] = result[row];
  }
  HWY_UNROLL(6)
  for (int row = 0; row < kOut; ++row) {
    const Line<kOut> result = kRule(half[row]);
    HWY_UNROLL(6)
    for (int column = 0; column < kOut; ++column) write(row, column, result[column]);
  }
}

// A square of kSize pixels at a tile, as its rows and the offsets of its columns. So that reading
// needs no branches, a row outside the image is `blank`, and a column outside is masked.
template <int kSize>
struct Square {
  HWY_INLINE Square(const Images& images, int64_t tile, float* blank) {
    const int64_t across = tile % images.tiles.w;
    const int64_t down = tile / images.tiles.w % images.tiles.h;
    const int64_t image = tile / images.tiles.w / images.tiles.h;
    HWY_UNROLL(6)
    for (int i = 0; i < kSize; ++i) {
      const int64_t h = down * 4 - images.margin.h + i;
      const int64_t w = across * 4 - images.margin.w + i;
      const int64_t row = (image * images.size.h + h) * images.size.w * images.channels;
      const bool inside = w >= 0 && w < images.size.w;
      rows[i] = h >= 0 && h < images.size.h ? images.pixels + row : blank;
      columns[i] = inside ? w * images.channels : 0;
      column_inside[i] = -int32_t{inside};
    }
  }

  HWY_INLINE V read(int row, int column, int64_t c) const {
    const V inside = hn::BitCast(Floats(), hn::Set(Ints(), column_inside[column]));
    return hn::And(load(rows[row] + columns[column] + c, kLanes), inside);
  }

  float* rows[kSize];
  int64_t columns[kSize];
  int32_t column_inside[kSize];  // All bits set, or none.
};

// Tiles [first, first + count) of the images to [point, tile, channel].
template <int kSize, Line<6> (*kRule)(const Line<kSize>&)>
void gather(const Images& images, int64_t first, int64_t count, float* zeros, float* points) {
  const int64_t channels = images.channels;
  const int64_t stride = plane(channels);
  const int64_t next_tiles = 4 * images.size.w * channels;
  for (int64_t tile = 0; tile < count; ++tile) {
    const Square<kSize> square(images, first + tile, zeros);
    for (int64_t c = 0; c < channels; c += kLanes) {
      float* out = points + tile * channels + c;
      const auto read = [&](int row, int column) STEPGRAD_INLINE {
        // The hardware does not foresee this walk, so the tile below is fetched by hand.
        if (row >= kSize - 4 && column < 4)
          fetch(square.rows[row] + square.columns[column] + c, next_tiles);
        return square.read(row, column, c);
      };
      transform<kSize, 6, kRule>(read, [&](int row, int column, V v) STEPGRAD_INLINE {
        store(v, out + (row * 6 + column) * stride, kLanes);
      });
    }
  }
}

// c [rows, columns] = or += a [rows, depth] * b [depth, columns], with a by its two strides. A
// panel of the result stays in registers; rows must be a multiple of 8.
template <int kVectors, bool kAdd>
void multiply_as(const float* a, int64_t row_step, int64_t depth_step, const float* b, float* c,
                 int64_t rows, int64_t depth, int64_t columns) {
  constexpr int kRows = kLanes >= 16 ? 8 : 4;
  for (int64_t j = 0; j < columns; j += kVectors * kLanes) {
    for (int64_t i = 0; i < rows; i += kRows) {
      V sums[kRows * kVectors];
      HWY_UNROLL(16)
      for (V& sum : sums) sum = zero();
      const float* left = a + i * row_step;
      const float* right = b + j;
      for (int64_t k = 0; k < depth; ++k, left += depth_step, right += columns) {
        HWY_UNROLL(16)
        for (int s = 0; s < kRows * kVectors; ++s) {
          sums[s] = hn::MulAdd(splat(left[s / kVectors * row_step]),
                               load(right + s % kVectors * kLanes, kLanes), sums[s]);
        }
      }
      HWY_UNROLL(16)
      for (int s = 0; s < kRows * kVectors; ++s) {
        float* out = c + (i + s / kVectors) * columns + j + s % kVectors * kLanes;
        kAdd ? accumulate(sums[s], out, kLanes) : store(sums[s], out, kLanes);
      }
    }
  }
}

template <bool kAdd>
HWY_INLINE auto multiply_for(int64_t columns) {
  return columns % (2 * kLanes) == 0 ? multiply_as<2, kAdd> : multiply_as<1, kAdd>;
}

// [3, 3, count] to [point, count], with the kernel turned over.
void kernels_to_points(const float* taps, int64_t count, float* points) {
  for (int64_t i = 0; i < count; i += kLanes) {
    transform<3, 6, kernel_rule>(
        [&](int row, int column)
            STEPGRAD_INLINE { return load(taps + (8 - row * 3 - column) * count + i, kLanes); },
        [&](int row, int column, V v)
            STEPGRAD_INLINE { store(v, points + (row * 6 + column) * (count + 16) + i, kLanes); });
  }
}

void points_to_kernels(const float* points, int64_t count, float* taps) {
  for (int64_t i = 0; i < count; i += kLanes) {
    transform<6, 3, kernel_gradient_rule>(
        [&](int row, int column) STEPGRAD_INLINE {
          return load(points + (row * 6 + column) * (count + 16) + i, kLanes);
        },
        [&](int row, int column, V v)
            STEPGRAD_INLINE { store(v, taps + (row * 3 + column) * count + i, kLanes); });
  }
}

// One thread's blocks of points for two kinds of images, and a row of zeros that fits either.
struct Scratch {
  Scratch(const Images& a, const Images& b)
      : row(std::max(a.size.w * a.channels, b.size.w * b.channels)),
        memory(allocate((kPoints * (plane(a.channels) + plane(b.channels)) + row) * sizeof(float))),
        first(reinterpret_cast<float*>(memory.get())),
        second(first + kPoints * plane(a.channels)),
        zeros(second + kPoints * plane(b.channels)) {
    std::fill_n(zeros, row, 0.0F);
  }
  int64_t row;
  Buffer memory;
  float* first;
  float* second;
  float* zeros;
};

void convolve_tiles(const Images& in, const float* kernels, const Images& out, int64_t begin,
                    int64_t end) {
  const Scratch scratch(in, out);
  const auto multiply = multiply_for<false>(out.channels);
  for (int64_t first = begin; first < end; first += kBlock) {
    const int64_t count = std::min(kBlock, end - first);
    const int64_t rows = round_up(count, 8);
    gather<6, patch_rule>(in, first, count, scratch.zeros, scratch.first);
    for (int point = 0; point < kPoints; ++point) {
      float* patches = scratch.first + point * plane(in.channels);
      std::fill(patches + count * in.channels, patches + rows * in.channels, 0.0F);
      multiply(patches, in.channels, 1, kernels + point * (in.channels * out.channels + 16),
               scratch.second + point * plane(out.channels), rows, in.channels, out.channels);
    }
    const int64_t stride = plane(out.channels);
    for (int64_t tile = 0; tile < count; ++tile) {
      const Square<4> square(out, first + tile, nullptr);
      for (int64_t c = 0; c < out.channels; c += kLanes) {
        const float* products = scratch.second + tile * out.channels + c;
        transform<6, 4, result_rule>(
            [&](int row, int column)
                STEPGRAD_INLINE { return load(products + (row * 6 + column) * stride, kLanes); },
            [&](int row, int column, V v) STEPGRAD_INLINE {
              if (square.rows[row] != nullptr && square.column_inside[column] != 0) {
                store(v, square.rows[row] + square.columns[column] + c, kLanes);
              }
            });
      }
    }
  }
}

// Adds to sums [point, dy's channel, x's channel].
void correlate_tiles(const Images& x, const Images& dy, float* sums, int64_t begin, int64_t end) {
  const Scratch scratch(x, dy);
  const auto multiply = multiply_for<true>(x.channels);
  for (int64_t first = begin; first < end; first += kBlock) {
    const int64_t count = std::min(kBlock, end - first);
    gather<6, patch_rule>(x, first, count, scratch.zeros, scratch.first);
    gather<4, tile_rule>(dy, first, count, scratch.zeros, scratch.second);
    for (int point = 0; point < kPoints; ++point) {
      multiply(scratch.second + point * plane(dy.channels), 1, dy.channels,
               scratch.first + point * plane(x.channels),
               sums + point * (x.channels * dy.channels + 16), dy.channels, count, x.channels);
    }
  }
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(kernels_to_points);
HWY_EXPORT(points_to_kernels);
HWY_EXPORT(convolve_tiles);
HWY_EXPORT(correlate_tiles);

namespace winograd {
namespace {

Pair tiles_over(Pair size) { return {ceil_div(size.h, 4), ceil_div(size.w, 4)}; }

// Images that are only read.
Images source(const float* pixels, Pair size, int64_t channels, Pair margin, Pair tiles) {
  return {const_cast<float*>(pixels), size, channels, margin, tiles};
}

}  // namespace

// It pays while the transformed kernels fit the cache, and many well-filled tiles share them.
bool suits(const ConvGeometry& g, int64_t images) {
  const int64_t tiles = tiles_over(g.output()).h * tiles_over(g.output()).w;
  return g.kernel == Pair(3) && g.stride == Pair(1) && g.dilation == Pair(1) && g.groups == 1 &&
         g.in_channels % 16 == 0 && g.out_channels % 16 == 0 &&
         g.in_channels * g.out_channels <= int64_t{64} * 128 &&
         g.output().h * g.output().w >= 10 * tiles && images * tiles >= 4 * kBlock;
}

void input_gradient(const ConvGeometry& g, int64_t images, const float* dy, const Tensor& weight,
                    float* dx) {
  const int64_t pairs = g.in_channels * g.out_channels;
  const Tensor kernels = empty({kPoints, pairs + 16});
  HWY_DYNAMIC_DISPATCH(kernels_to_points)
  (data(to_order(weight, {2, 3, 0, 1})), pairs, mutable_data(kernels));
  const Pair tiles = tiles_over(g.input);
  const Images in =
      source(dy, g.output(), g.out_channels, {2 - g.pad_begin.h, 2 - g.pad_begin.w}, tiles);
  const Images out{dx, g.input, g.in_channels, 0, tiles};
  parallel_for(images * tiles.h * tiles.w, pairs,
               [&, points = data(kernels)](int64_t begin, int64_t end) {
                 HWY_DYNAMIC_DISPATCH(convolve_tiles)(in, points, out, begin, end);
               });
}

// Each thread needs sums of its own, which are too large to keep more of; so, as with oneDNN, the
// last bits depend on the thread count. It takes oneDNN's count too, so that where no team is
// assured, all float gradients are those of one thread.
Tensor weight_gradient(const ConvGeometry& g, int64_t images, const float* x, const float* dy) {
  const int64_t pairs = g.in_channels * g.out_channels;
  const Pair tiles = tiles_over(g.output());
  const int64_t count = images * tiles.h * tiles.w;
  const int64_t parts = std::clamp<int64_t>(count / kBlock, 1, assured_threads());
  const Tensor partial = empty({parts, 3, 3, g.out_channels, g.in_channels});
  float* taps = mutable_data(partial);
  parallel_for(parts, count * pairs, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const Tensor sums = empty({kPoints, pairs + 16});
      float* points = mutable_data(sums);
      std::fill_n(points, sums.numel(), 0.0F);
      const IndexRange own = portion(count, part, parts);
      HWY_DYNAMIC_DISPATCH(correlate_tiles)
      (source(x, g.input, g.in_channels, g.pad_begin, tiles),
       source(dy, g.output(), g.out_channels, 0, tiles), points, own.begin, own.end);
      HWY_DYNAMIC_DISPATCH(points_to_kernels)(points, pairs, taps + part * 9 * pairs);
    }
  });
  return permute(sum_to(partial, {3, 3, g.out_channels, g.in_channels}), {2, 3, 0, 1});
}

}  // namespace winograd

}  // namespace stepgrad::detail::kernels
#endif
