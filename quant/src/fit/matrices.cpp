#include "fit/matrices.hpp"

#include <algorithm>

#include "core/kernels/layout.hpp"
#include "core/parallel.hpp"

namespace stepgrad::quant {

using namespace detail;
using kernels::ConvGeometry;

namespace {

// A weight's axes with the groups apart and the taps joined, and their order in the matrices.
struct Axes {
  explicit Axes(const ProductSizes& sizes) {
    const ConvGeometry& g = sizes.geometry;
    shape = {g.groups, g.out_channels / g.groups, g.in_channels / g.groups,
             g.kernel.h * g.kernel.w};
    order = sizes.transposed ? Order{0, 2, 3, 1} : Order{0, 1, 3, 2};
  }
  int64_t size(int axis) const { return shape[order[axis]]; }

  Shape shape;
  Order order;
};

// Along one axis: the input position that a tap brings to an output position, or -1.
struct Window {
  int64_t source(int64_t position, int64_t tap) const {
    if (!transposed) {
      const int64_t at = position * stride + tap * dilation - padding;
      return at >= 0 && at < inputs ? at : -1;
    }
    const int64_t spread = position + padding - tap * dilation;
    return spread >= 0 && spread % stride == 0 && spread / stride < inputs ? spread / stride : -1;
  }

  int64_t inputs;
  int64_t stride;
  int64_t dilation;
  int64_t padding;
  bool transposed;
};

// [count, taps, G * channels] as [G, count, taps * channels].
Tensor by_group(const Tensor& rows, int64_t groups) {
  const int64_t channels = rows.size(2) / groups;
  const Tensor split = kernels::reshape(rows, {rows.size(0), rows.size(1), groups, channels});
  return kernels::reshape(kernels::permute(split, {2, 0, 1, 3}),
                          {groups, rows.size(0), rows.size(1) * channels});
}

Tensor channels_innermost(const Tensor& x, const ProductSizes& sizes) {
  return kernels::to_order(x, innermost(sizes.channel_axis, x.rank()));
}

}  // namespace

Tensor as_matrices(const Tensor& weight, const ProductSizes& sizes) {
  const Axes axes(sizes);
  const Tensor arranged = kernels::permute(kernels::reshape(weight, axes.shape), axes.order);
  return kernels::reshape(kernels::to_row_major(arranged),
                          {axes.size(0), axes.size(1), axes.size(2) * axes.size(3)});
}

Tensor as_weight(const Tensor& matrices, const ProductSizes& sizes, const Shape& shape) {
  const Axes axes(sizes);
  const Tensor split =
      kernels::reshape(matrices, {axes.size(0), axes.size(1), axes.size(2), axes.size(3)});
  return kernels::reshape(kernels::permute(split, inverse_of(axes.order)), shape);
}

int64_t patch_count(const ProductSizes& sizes) { return numel(sizes.output) / sizes.channels(); }

Tensor patches_at(const Tensor& input, const ProductSizes& sizes, std::span<const int64_t> places) {
  const ConvGeometry& g = sizes.geometry;
  const Pair from = sizes.transposed ? g.output() : g.input;
  const Pair to = sizes.transposed ? g.input : g.output();
  const Window down{from.h, g.stride.h, g.dilation.h, g.pad_begin.h, sizes.transposed};
  const Window across{from.w, g.stride.w, g.dilation.w, g.pad_begin.w, sizes.transposed};
  const int64_t channels = input.size(sizes.channel_axis);
  const int64_t taps = g.kernel.h * g.kernel.w;

  const Tensor arranged = channels_innermost(input, sizes);
  const float* pixels = data(arranged);
  const Tensor rows = zeros({std::ssize(places), taps, channels});
  float* patches = mutable_data(rows);
  parallel_for(std::ssize(places), taps * channels, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t image = places[row] / (to.h * to.w);
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t y = down.source(places[row] / to.w % to.h, tap / g.kernel.w);
        const int64_t x = across.source(places[row] % to.w, tap % g.kernel.w);
        if (y < 0 || x < 0) continue;
        std::copy_n(pixels + ((image * from.h + y) * from.w + x) * channels, channels,
                    patches + (row * taps + tap) * channels);
      }
    }
  });
  return by_group(rows, g.groups);
}

Tensor outputs_at(const Tensor& output, const ProductSizes& sizes,
                  std::span<const int64_t> places) {
  const Tensor all =
      kernels::reshape(kernels::permute(output, innermost(sizes.channel_axis, output.rank())),
                       {patch_count(sizes), 1, sizes.channels()});
  return by_group(kernels::take(all, 0, places), sizes.geometry.groups);
}

}  // namespace stepgrad::quant
