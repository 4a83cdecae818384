#include "kernels/integer/dots.hpp"
#include "kernels/transpose.hpp"

namespace stepgrad::detail::kernels {
namespace {

template <class From, class To>
Buffer pack_as(const Tensor& levels, int64_t length) {
  const int64_t channels = levels.size(0);
  const int64_t stretches = levels.numel() / channels / length;
  const int64_t stretch_lanes = ceil_div(length * sizeof(To), kLane);
  const int64_t stride = stretch_lanes * kLane / sizeof(To);
  const int64_t lanes = stretches * stretch_lanes;
  const int64_t groups = ceil_div(channels, kGroup);
  const From* weights = data<From>(levels);
  Buffer packed = allocate(groups * kGroup * lanes * kLane);
  parallel_for(groups, kGroup * lanes, [&](int64_t begin, int64_t end) {
    std::vector<To> filled;
    for (int64_t c = begin * kGroup; c < end * kGroup; c += kGroup) {
      const From* from = weights + c * stretches * length;
      const void* rows = from;
      if (sizeof(From) != sizeof(To) || stride != length || c + kGroup > channels) {
        filled.assign(kGroup * stretches * stride, 0);
        for (int64_t i = 0; i < std::min(kGroup, channels - c) * stretches; ++i) {
          To* to = filled.data() + i * stride;
#pragma omp simd
          for (int64_t k = 0; k < length; ++k) {
            // NOLINTNEXTLINE(bugprone-signed-char-misuse): these are numbers, and keep their sign.
            to[k] = static_cast<To>(from[i * length + k]);
          }
        }
        rows = filled.data();
      }
      transpose(rows, {kGroup, lanes, lanes, kGroup}, packed.get() + c * lanes * kLane);
    }
  });
  return packed;
}

}  // namespace

Buffer pack_columns(const Tensor& levels, int64_t length, bool words) {
  if (levels.dtype() != DType::Int8) return pack_as<int16_t, int16_t>(levels, length);
  return words ? pack_as<int8_t, int16_t>(levels, length) : pack_as<int8_t, int8_t>(levels, length);
}

}  // namespace stepgrad::detail::kernels
