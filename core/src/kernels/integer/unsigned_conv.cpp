#include "kernels/integer/unsigned_conv.hpp"

#include <algorithm>

#include "core/parallel.hpp"

namespace stepgrad::detail::kernels {
namespace {

struct RowSums {
  int positive = 0;
  int negative = 0;
  int largest = 0;
};

template <class T>
RowSums sums_of(const T* row, int64_t depth) {
  // Levels are within 255 of 0, so pieces of this length add up in 16 bits, twice as fast.
  constexpr int64_t kPiece = 128;
  RowSums sums;
  for (int64_t first = 0; first < depth; first += kPiece) {
    const int64_t end = std::min(depth, first + kPiece);
    int16_t total = 0;
    int16_t magnitude = 0;
    int16_t largest = 0;
#pragma omp simd reduction(+ : total, magnitude) reduction(max : largest)
    for (int64_t i = first; i < end; ++i) {
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): these are numbers, and keep their sign.
      const auto level = static_cast<int16_t>(row[i]);
      const auto negated = static_cast<int16_t>(-level);
      const int16_t size = level > negated ? level : negated;
      total = static_cast<int16_t>(total + level);
      magnitude = static_cast<int16_t>(magnitude + size);
      largest = largest > size ? largest : size;
    }
    sums.positive += (magnitude + total) / 2;
    sums.negative += (magnitude - total) / 2;
    sums.largest = std::max<int>(sums.largest, largest);
  }
  return sums;
}

}  // namespace

UnsignedConv::UnsignedConv(const IntegerConvSpec& spec)
    : IntegerConv(spec),
      lift_(static_cast<uint8_t>(-spec.input.lowest())),
      zero_(static_cast<uint8_t>(spec.zero_point + lift_)),
      top_(static_cast<int>(spec.input.highest()) + lift_),
      corrections_(spec.geometry.out_channels) {}

UnsignedConv::Bounds UnsignedConv::measure(const Tensor& levels) {
  const int64_t channels = levels.size(0);
  const int64_t depth = levels.numel() / channels;
  const bool narrow = levels.dtype() == DType::Int8;
  const std::byte* weights = bytes(levels);
  std::vector<RowSums> rows(channels);
  parallel_for(channels, depth, [&](int64_t begin, int64_t end) {
    for (int64_t c = begin; c < end; ++c) {
      rows[c] = narrow ? sums_of(reinterpret_cast<const int8_t*>(weights) + c * depth, depth)
                       : sums_of(reinterpret_cast<const int16_t*>(weights) + c * depth, depth);
    }
  });
  Bounds bounds;
  for (int64_t c = 0; c < channels; ++c) {
    const RowSums& row = rows[c];
    bounds.level = std::max(bounds.level, row.largest);
    bounds.sum_of_one_sign = std::max({bounds.sum_of_one_sign, row.positive, row.negative});
    corrections_[c] = zero_ * static_cast<uint32_t>(row.negative - row.positive);
  }
  return bounds;
}

template <class T>
Buffer UnsignedConv::stage(const std::byte* codes, int64_t images) const {
  const ConvGeometry& g = spec_.geometry;
  const Pair given = spec_.given();
  const Pair spacing = spec_.spacing;
  const int64_t row = g.padded().w * g.in_channels;
  const int64_t image = g.padded().h * row;
  const int64_t pieces = spacing.w == 1 ? 1 : given.w;
  const int64_t piece = given.w * g.in_channels / pieces;
  Buffer buffer = allocate(images * image * sizeof(T) + kOverread);
  parallel_for(images, image / 4, [&](int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) {
      T* out = reinterpret_cast<T*>(buffer.get()) + n * image;
      const T blank = zero_;
      const int64_t blanks = given == g.padded() ? 0 : image;
#pragma omp simd
      for (int64_t i = 0; i < blanks; ++i) out[i] = blank;
      const auto* from = reinterpret_cast<const uint8_t*>(codes) + n * given.h * pieces * piece;
      for (int64_t h = 0; h < given.h; ++h) {
        for (int64_t w = 0; w < pieces; ++w, from += piece) {
          T* to = out + (g.pad_begin.h + h * spacing.h) * row +
                  (g.pad_begin.w + w * spacing.w) * g.in_channels;
          const int64_t count = piece;
          const uint8_t by = lift_;
#pragma omp simd
          for (int64_t i = 0; i < count; ++i) to[i] = static_cast<uint8_t>(from[i] + by);
        }
      }
    }
  });
  return buffer;
}

template Buffer UnsignedConv::stage<uint8_t>(const std::byte*, int64_t) const;
template Buffer UnsignedConv::stage<int16_t>(const std::byte*, int64_t) const;

}  // namespace stepgrad::detail::kernels
