// Ungrouped layers on x86 without VNNI, by AVX2's products of neighbouring pairs.
// A lane is 32 bits of neighbouring inputs. It is broadcast and multiplied with the matching lanes
// of 8 output channels at once. Few bits go as 4 bytes, and their sums stay in 16 bits for as long
// as they cannot overflow, which takes half the multiplications of oneDNN's kernel. More bits go as
// 2 words, which never saturate. Highway 1.0 has neither product, hence the intrinsics.
#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>

#include "core/kernels/layout.hpp"
#include "core/parallel.hpp"
#include "kernels/integer/unsigned_conv.hpp"
#include "kernels/onednn.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace stepgrad::detail::kernels {
namespace {

constexpr int64_t kLane = 4;    // Bytes.
constexpr int64_t kBlock = 16;  // Output channels.
constexpr int64_t kPixels = 32;

// Up to kPixels windows against one block of weights.
struct Panel {
  std::array<const std::byte*, kPixels> corners;
  int64_t pixels;
  const int64_t* offsets;
  int64_t lanes;
  int64_t lanes_in_16_bits;
  const std::byte* weights;
  alignas(32) std::array<uint32_t, kBlock> corrections;
  float* sums;
  int64_t row;  // Floats from one pixel's sums to the next.
};

#ifdef __x86_64__
// NOLINTBEGIN(portability-simd-intrinsics)
bool cpu_can() { return __builtin_cpu_supports("avx2"); }

// Sums of these types stay in their registers; GCC copies an __m256i about.
using Sums16 [[gnu::vector_size(32)]] = int16_t;
using Sums32 [[gnu::vector_size(32)]] = uint32_t;

template <int kRows, bool kWords>
[[gnu::target("avx2"), gnu::always_inline]] inline void sum_rows(const Panel& panel,
                                                                 int64_t first) {
  using Sums = std::conditional_t<kWords, Sums32, Sums16>;
  const auto* weights = reinterpret_cast<const __m256i*>(panel.weights);
  const auto* corrections = reinterpret_cast<const Sums32*>(panel.corrections.data());
  Sums32 totals[2 * kRows];
#pragma GCC unroll 8
  for (int i = 0; i < 2 * kRows; ++i) totals[i] = corrections[i % 2];

  int64_t lane = 0;
  do {
    const int64_t end = kWords ? panel.lanes : std::min(panel.lanes, lane + panel.lanes_in_16_bits);
    Sums sums[2 * kRows];
#pragma GCC unroll 8
    for (Sums& sum : sums) sum = Sums{};
    do {
      const int64_t offset = panel.offsets[lane];
#pragma GCC unroll 8
      for (int i = 0; i < 2 * kRows; ++i) {
        int32_t inputs = 0;
        std::memcpy(&inputs, panel.corners[first + i / 2] + offset, kLane);
        const __m256i x = _mm256_set1_epi32(inputs);
        const __m256i w = weights[2 * lane + i % 2];
        sums[i] +=
            reinterpret_cast<Sums>(kWords ? _mm256_madd_epi16(x, w) : _mm256_maddubs_epi16(x, w));
      }
    } while (++lane < end);
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kRows; ++i) {
      const auto sum = reinterpret_cast<__m256i>(sums[i]);
      totals[i] +=
          reinterpret_cast<Sums32>(kWords ? sum : _mm256_madd_epi16(sum, _mm256_set1_epi16(1)));
    }
  } while (lane < panel.lanes);

  const int64_t row = panel.row;
  float* out = panel.sums + first * row;
#pragma GCC unroll 8
  for (int i = 0; i < 2 * kRows; ++i) {
    float* to = out + i / 2 * row + i % 2 * 8;
    if (i % 2 == 0) __builtin_prefetch(to + kPixels * row);
    _mm256_storeu_ps(to, _mm256_cvtepi32_ps(reinterpret_cast<__m256i>(totals[i])));
  }
}

template <bool kWords>
[[gnu::target("avx2")]] void sum_panel(const Panel& panel) {
  int64_t pixel = 0;
  for (; pixel + 4 <= panel.pixels; pixel += 4) sum_rows<4, kWords>(panel, pixel);
  for (; pixel < panel.pixels; ++pixel) sum_rows<1, kWords>(panel, pixel);
}
// NOLINTEND(portability-simd-intrinsics)
#else
bool cpu_can() { return false; }

template <bool kWords>
void sum_panel(const Panel& /*panel*/) {}
#endif

// A window is stretches of inputs that lie side by side: its rows, or its pixels if it has gaps.
struct Stretches {
  Stretches(const ConvGeometry& g, int64_t element)
      : across(g.dilation.w == 1 ? 1 : g.kernel.w),
        count(g.kernel.h * across),
        length(g.kernel.w / across * g.in_channels),
        lanes(ceil_div(length * element, kLane)) {}
  int64_t across;
  int64_t count;
  int64_t length;
  int64_t lanes;  // In each; weights of 0 fill the last.
};

template <class From, class To>
void pack_blocks(const Tensor& levels, const Stretches& stretches, std::byte* packed) {
  const int64_t channels = levels.size(0);
  const int64_t lanes = stretches.count * stretches.lanes;
  const From* weights = data<From>(levels);
  parallel_for(ceil_div(channels, kBlock), kBlock * lanes, [&](int64_t begin, int64_t end) {
    const int64_t length = stretches.length;
    const int64_t stride = stretches.lanes * kLane / sizeof(To);
    std::vector<To> row(stretches.count * stride);
    for (int64_t c = begin * kBlock; c < end * kBlock; ++c) {
      // Channels beyond the last repeat it, and their sums are dropped.
      for (int64_t i = 0; i < stretches.count && c < channels; ++i) {
        const From* from = weights + (c * stretches.count + i) * length;
        To* to = row.data() + i * stride;
#pragma omp simd
        for (int64_t k = 0; k < length; ++k) {
          // NOLINTNEXTLINE(bugprone-signed-char-misuse): these are numbers, and keep their sign.
          to[k] = static_cast<To>(from[k]);
        }
      }
      std::byte* to = packed + (c / kBlock * lanes * kBlock + c % kBlock) * kLane;
      const auto* from = reinterpret_cast<const std::byte*>(row.data());
#pragma GCC unroll 4
      for (const auto* last = from + lanes * kLane; from < last; from += kLane) {
        std::memcpy(to, from, kLane);
        to += kBlock * kLane;
      }
    }
  });
}

class PairedConv final : public UnsignedConv {
 public:
  static bool suits(const IntegerConvSpec& spec) {
    return spec.geometry.groups == 1 && cpu_can() && !onednn::has_wide_byte_products();
  }
  PairedConv(const IntegerConvSpec& spec, const Tensor& weight);

 private:
  void sum(const std::byte* codes, int64_t images, float* sums) const override;
  bool takes_words() const { return lanes_in_16_bits_ == 0; }

  int64_t lanes_in_16_bits_;      // How many may be added up before the sum must be widened.
  std::vector<int64_t> offsets_;  // Of each lane of a window, in bytes from its corner.
  Buffer weights_;                // [block of channels, lane of the window, channel in the block]
};

PairedConv::PairedConv(const IntegerConvSpec& spec, const Tensor& weight) : UnsignedConv(spec) {
  const Tensor levels = to_channels_last(weight);
  lanes_in_16_bits_ = INT16_MAX / (2 * top_ * std::max(measure(levels).level, 1));
  if (lanes_in_16_bits_ < 4 || levels.dtype() != DType::Int8) lanes_in_16_bits_ = 0;
  const ConvGeometry& g = spec.geometry;
  const int64_t element = takes_words() ? 2 : 1;
  const Stretches stretches(g, element);
  offsets_.reserve(stretches.count * stretches.lanes);
  for (int64_t i = 0; i < stretches.count; ++i) {
    const int64_t pixel =
        i / stretches.across * g.dilation.h * g.padded().w + i % stretches.across * g.dilation.w;
    for (int64_t lane = 0; lane < stretches.lanes; ++lane) {
      offsets_.push_back(pixel * g.in_channels * element + lane * kLane);
    }
  }
  weights_ = allocate(ceil_div(g.out_channels, kBlock) * kBlock * offsets_.size() * kLane);
  const auto packer = levels.dtype() != DType::Int8 ? pack_blocks<int16_t, int16_t>
                      : takes_words()               ? pack_blocks<int8_t, int16_t>
                                                    : pack_blocks<int8_t, int8_t>;
  packer(levels, stretches, weights_.get());
}

void PairedConv::sum(const std::byte* codes, int64_t images, float* sums) const {
  const ConvGeometry& g = spec_.geometry;
  const bool as_given =
      lift_ == 0 && spec_.spacing == Pair(1) && g.padded() == g.input && g.in_channels % kLane == 0;
  const Buffer staged = takes_words() ? stage<int16_t>(codes, images)
                        : as_given    ? nullptr
                                      : stage<uint8_t>(codes, images);
  const std::byte* input = staged ? staged.get() : codes;
  const Pair output = g.output();
  const int64_t pixel_bytes = g.in_channels * (takes_words() ? 2 : 1);
  const int64_t row_bytes = g.padded().w * pixel_bytes;
  const int64_t image_bytes = g.padded().h * row_bytes;
  const int64_t pixels = images * output.h * output.w;
  const int64_t blocks = ceil_div(g.out_channels, kBlock);
  const int64_t lanes = std::ssize(offsets_);

  const auto find_corners = [&](Panel& panel, int64_t first) {
    panel.pixels = std::min(kPixels, pixels - first);
    int64_t w = first % output.w;
    int64_t h = first / output.w % output.h;
    const std::byte* image = input + first / output.w / output.h * image_bytes;
    for (int64_t i = 0; i < panel.pixels; ++i) {
      panel.corners[i] = image + h * g.stride.h * row_bytes + w * g.stride.w * pixel_bytes;
      if (++w < output.w) continue;
      w = 0;
      if (++h < output.h) continue;
      h = 0;
      image += image_bytes;
    }
  };
  const int64_t cost = std::min(kPixels, pixels) * (lanes + kBlock);
  parallel_for(ceil_div(pixels, kPixels) * blocks, cost, [&](int64_t begin, int64_t end) {
    Panel panel{{}, 0, offsets_.data(), lanes, lanes_in_16_bits_, {}, {}, {}, 0};
    std::array<float, kPixels * kBlock> ragged;  // Takes a last block that is not whole.
    for (int64_t item = begin; item < end; ++item) {
      const int64_t first = item / blocks * kPixels;
      const int64_t c = item % blocks * kBlock;
      const int64_t channels = std::min(kBlock, g.out_channels - c);
      float* out = sums + first * g.out_channels + c;
      if (item == begin || c == 0) find_corners(panel, first);
      panel.weights = weights_.get() + c * lanes * kLane;
      std::copy_n(&corrections_[c], channels, panel.corrections.begin());
      panel.sums = channels == kBlock ? out : ragged.data();
      panel.row = channels == kBlock ? g.out_channels : kBlock;
      takes_words() ? sum_panel<true>(panel) : sum_panel<false>(panel);
      for (int64_t i = 0; channels < kBlock && i < panel.pixels; ++i) {
        std::copy_n(&ragged[i * kBlock], channels, out + i * g.out_channels);
      }
    }
  });
}

}  // namespace

constinit const IntegerKernel kPairedKernel = IntegerKernel::of<PairedConv>("paired");

}  // namespace stepgrad::detail::kernels
