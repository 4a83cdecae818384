#include "c/places.hpp"

#include <algorithm>

#include <stepgrad/autograd/math.hpp>

#include "core/kernels/layout.hpp"
#include "plan/layout.hpp"

namespace stepgrad::quant::c {

using namespace detail;

Order channels_last(const Shape& shape) { return channels_last_layout(shape).order; }

Tensor spread(const Tensor& x, const Shape& shape) {
  return kernels::broadcast_to(x, shape, row_major(static_cast<int>(shape.size())));
}

Tensor dense_places(const Shape& shape, const Order& order) {
  return view(arange(numel(shape)) + 1, shape, strides_for(shape, order));
}

Indices indices_of(const Tensor& places, const Order& order) {
  const Tensor arranged = kernels::to_order(places, order);
  Indices indices(places.numel());
  std::transform(data(arranged), data(arranged) + places.numel(), indices.begin(),
                 [](float place) { return static_cast<int32_t>(place) - 1; });
  return indices;
}

Indices indices_of(const Tensor& places) { return indices_of(places, row_major(places.rank())); }

bool is_permutation(const Indices& indices, int64_t size) {
  std::vector<bool> seen(size);
  for (const int32_t index : indices) {
    if (index < 0 || index >= size || seen[index]) return false;
    seen[index] = true;
  }
  return std::ssize(indices) == size;
}

std::optional<Image> image_of(const Tensor& places) {
  const Indices all = indices_of(places);
  const auto pitch = [&](int axis) -> int64_t {
    return places.size(axis) > 1 ? all[extent(places.shape(), axis + 1, 4)] - all[0] : 0;
  };
  const Image image = {all[0], pitch(2), pitch(3), places.size(1) > 1 ? pitch(1) : 1};
  if (std::min({image.first, image.row_pitch, image.column_pitch, image.channel_pitch}) < 0)
    return std::nullopt;
  auto next = all.begin();
  for (int64_t c = 0; c < places.size(1); ++c) {
    for (int64_t y = 0; y < places.size(2); ++y) {
      const int64_t row = image.first + c * image.channel_pitch + y * image.row_pitch;
      for (int64_t x = 0; x < places.size(3); ++x) {
        if (*next++ != row + x * image.column_pitch) return std::nullopt;
      }
    }
  }
  return image;
}

}  // namespace stepgrad::quant::c
