#include "core/kernels/layout.hpp"

#include <cstring>

#include "core/dtype_table.hpp"
#include "kernels/slabs.hpp"
#include "kernels/strided.hpp"
#include "kernels/transpose.hpp"

namespace stepgrad::detail::kernels {
namespace {

template <class T>
void copy_as(const Strided<2>& walk, const std::byte* from, std::byte* to) {
  const int64_t to_step = walk.steps()[0];
  const int64_t from_step = walk.steps()[1];
  walk.run([=](const Strided<2>::Offsets& at, int64_t length) {
    std::byte* out = to + at[0] * sizeof(T);
    const std::byte* in = from + at[1] * sizeof(T);
    if (to_step == 1 && from_step == 1) return void(std::memcpy(out, in, length * sizeof(T)));
    const int64_t out_stride = to_step * sizeof(T);
    const int64_t in_stride = from_step * sizeof(T);
#pragma GCC unroll 4
    for (int64_t i = 0; i < length; ++i) {
      std::memcpy(out + i * out_stride, in + i * in_stride, sizeof(T));
    }
  });
}

// The codes of colour images on their way to channels-last, whose rows would be three bytes long.
// Returns false for any other copy.
bool interleaves_colours(Shape shape, const std::byte* from, const Shape& from_strides,
                         std::byte* to, const Shape& to_strides) {
  if (shape.size() < 3 || shape[1] != 3 || to_strides[1] != 1) return false;
  shape[1] = 1;
  const Strided<2> walk(shape, {to_strides, from_strides});
  if (walk.steps() != Strided<2>::Offsets{3, 1}) return false;
  walk.run([&](const Strided<2>::Offsets& at, int64_t length) {
    interleave_three(from + at[1], from_strides[1], length, to + at[0]);
  });
  return true;
}

void widen_bytes(const Tensor& x, const Tensor& floats) {
  const auto* in = data<uint8_t>(x);
  float* out = mutable_data(floats);
  parallel_for(x.numel(), 1, [=](int64_t begin, int64_t end) {
#pragma omp simd
    for (int64_t i = begin; i < end; ++i) out[i] = static_cast<float>(in[i]);
  });
}

}  // namespace

void copy_strided(const Shape& shape, size_t element_size, const std::byte* from,
                  const Shape& from_strides, std::byte* to, const Shape& to_strides) {
  if (element_size == 1 && interleaves_colours(shape, from, from_strides, to, to_strides)) return;
  const Strided<2> walk(shape, {to_strides, from_strides});
  switch (element_size) {
    case 1: return copy_as<uint8_t>(walk, from, to);
    case 2: return copy_as<uint16_t>(walk, from, to);
    case 4: return copy_as<uint32_t>(walk, from, to);
    default: return copy_as<uint64_t>(walk, from, to);
  }
}

Tensor to_order(const Tensor& x, const Order& order) {
  if (!has_order(x, order)) return broadcast_to(x, x.shape(), order);
  const Shape strides = strides_for(x.shape(), order);
  return strides == impl(x).strides ? x : view(x, x.shape(), strides);
}

Tensor to_row_major(const Tensor& x) { return to_order(x, row_major(x.rank())); }

Tensor to_channels_last(const Tensor& x) { return to_order(x, innermost(1, x.rank())); }

Tensor reshape(const Tensor& x, const Shape& shape) {
  // Adding or dropping axes of size 1 moves nothing, whatever the order.
  Shape strides(shape.size(), 1);
  int from = x.rank();
  bool same_axes = true;
  for (int to = static_cast<int>(shape.size()) - 1; same_axes && to >= 0; --to) {
    if (shape[to] == 1) {
      if (to + 1 < std::ssize(shape)) strides[to] = strides[to + 1] * shape[to + 1];
      continue;
    }
    while (from > 0 && x.size(from - 1) == 1) --from;
    same_axes = from > 0 && x.size(from - 1) == shape[to];
    if (same_axes) strides[to] = impl(x).strides[--from];
  }
  if (same_axes && x.numel() > 0) return view(x, shape, strides);
  return view(to_row_major(x), shape,
              strides_for(shape, row_major(static_cast<int>(shape.size()))));
}

Tensor permute(const Tensor& x, const Order& axes) {
  Shape shape;
  Shape strides;
  for (const int axis : axes) {
    shape.push_back(x.shape()[axis]);
    strides.push_back(impl(x).strides[axis]);
  }
  return view(x, shape, strides);
}

Shape broadcast_strides(const Tensor& x, const Shape& shape) {
  Shape strides(shape.size());
  const size_t added = shape.size() - x.shape().size();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] != 1) strides[added + axis] = impl(x).strides[axis];
  }
  return strides;
}

Tensor broadcast_to(const Tensor& x, const Shape& shape, const Order& order) {
  Tensor out = empty(shape, x.dtype(), order);
  copy_strided(shape, size_of(x.dtype()), bytes(x), broadcast_strides(x, shape), mutable_bytes(out),
               impl(out).strides);
  return out;
}

Shape positions(int64_t size, int64_t first, int64_t count, int64_t step) {
  Shape list(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t at = first + i * step;
    list[i] = at >= 0 && at < size ? at : -1;
  }
  return list;
}

Tensor take(const Tensor& x, int axis, std::span<const int64_t> indices, double fill) {
  const int64_t count = std::ssize(indices);
  const int64_t size = x.size(axis);
  Tensor taken = empty(resized(x.shape(), axis, count), x.dtype(), order_of(x));
  if (count == 0) return taken;
  const Slabs slabs(x, axis);
  const size_t slab = slabs.inner * size_of(x.dtype());
  const Tensor filler = full({slabs.inner}, fill, x.dtype());
  const std::byte* blank = bytes(filler);
  const std::byte* in = bytes(x);
  std::byte* out = mutable_bytes(taken);
  parallel_for(slabs.outer * count, slabs.inner, [&](int64_t begin, int64_t end) {
    int64_t outer = begin / count;
    int64_t i = begin % count;
    while (begin < end) {
      const int64_t index = indices[i];
      const int64_t most = index < 0 ? 1 : std::min(end - begin, count - i);
      int64_t run = 1;
      while (run < most && indices[i + run] == index + run) ++run;
      std::memcpy(out + begin * slab, index < 0 ? blank : in + (outer * size + index) * slab,
                  run * slab);
      begin += run;
      i += run;
      if (i < count) continue;
      i = 0;
      ++outer;
    }
  });
  return taken;
}

Tensor take_gradient(const Tensor& grad, int axis, std::span<const int64_t> indices, int64_t size) {
  Tensor sums = empty(resized(grad.shape(), axis, size), DType::Float32, order_of(grad));
  const Slabs slabs(grad, axis);
  const int64_t inner = slabs.inner;
  const float* in = data(grad);
  float* out = mutable_data(sums);
  parallel_for(slabs.outer, size * inner, [&](int64_t begin, int64_t end) {
    std::fill(out + begin * size * inner, out + end * size * inner, 0.0F);
    for (int64_t outer = begin; outer < end; ++outer) {
      for (int64_t i = 0; i < std::ssize(indices); ++i) {
        if (indices[i] < 0) continue;
        const float* from = in + (outer * std::ssize(indices) + i) * inner;
        float* to = out + (outer * size + indices[i]) * inner;
#pragma omp simd
        for (int64_t j = 0; j < inner; ++j) to[j] += from[j];
      }
    }
  });
  return sums;
}

Tensor concat(const Tensors& parts, int axis) {
  int64_t size = 0;
  for (const Tensor& part : parts) size += part.size(axis);
  const Tensor& first = parts.front();
  Tensor joined = empty(resized(first.shape(), axis, size), first.dtype(), order_of(first));
  const Shape& strides = impl(joined).strides;
  const size_t element = size_of(first.dtype());
  std::byte* out = mutable_bytes(joined);
  for (const Tensor& part : parts) {
    if (part.numel() == 0) continue;
    copy_strided(part.shape(), element, bytes(part), impl(part).strides, out, strides);
    out += part.size(axis) * strides[axis] * element;
  }
  return joined;
}

Tensor cast(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Tensor result = empty_like(x, dtype);
  if (dtype == DType::Float32 && (x.dtype() == DType::UInt8 || x.dtype() == DType::Bool)) {
    widen_bytes(x, result);
    return result;
  }
  const DTypeRow& from = row_of(x.dtype());
  const DTypeRow& to = row_of(dtype);
  const std::byte* in = bytes(x);
  std::byte* out = mutable_bytes(result);
  parallel_for(x.numel(), 8, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      to.store(from.load(in + i * from.size), out + i * to.size);
  });
  return result;
}

}  // namespace stepgrad::detail::kernels
