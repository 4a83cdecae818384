#include "core/kernels/integer_conv.hpp"

#include <algorithm>
#include <list>
#include <mutex>
#include <optional>
#include <utility>

#include "core/kernels/layout.hpp"
#include "core/parallel.hpp"
#include "kernels/integer/paired_conv.hpp"
#include "kernels/onednn.hpp"
#include "kernels/special_conv.hpp"

// oneDNN's byte convolution is exact only within limits, and this file keeps it there. Its input is
// uint8, since with int8 it halves the weights. Without VNNI two neighbouring products must fit 16
// bits. And a sum passes through float32, so it must stay below 2^24. Weights beyond these limits
// are split into parts that obey them, whose sums are added in 32 bits.
namespace stepgrad::detail::kernels {
namespace {

constexpr int kExactInFloat = 1 << 24;

uint32_t wrapped(float sum) { return static_cast<uint32_t>(static_cast<int32_t>(sum)); }

struct RowSums {
  int positive = 0;
  int negative = 0;
  int largest = 0;
};

template <class T>
RowSums measure(const T* row, int64_t depth) {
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

// Parts that add up to `levels`, with entries within `limit` and in each row at most `budget` of
// either sign.
Tensors split(const Tensor& levels, int limit, int budget) {
  const Tensor rest = snapshot(cast(levels, DType::Int16));
  const int64_t depth = levels.numel() / levels.size(0);
  Tensors parts;
  for (bool more = true; std::exchange(more, false);) {
    parts.push_back(empty(levels.shape(), DType::Int8));
    auto* left = mutable_data<int16_t>(rest);
    auto* part = mutable_data<int8_t>(parts.back());
    for (int64_t row = 0; row < levels.size(0); ++row) {
      int up = budget;
      int down = budget;
      for (int64_t i = row * depth; i < (row + 1) * depth; ++i) {
        const int taken =
            std::clamp<int>(left[i], -std::min(limit, down), std::min({limit, up, 127}));
        (taken > 0 ? up : down) -= std::abs(taken);
        part[i] = static_cast<int8_t>(taken);
        left[i] = static_cast<int16_t>(left[i] - taken);
        more |= left[i] != 0;
      }
    }
  }
  return parts;
}

}  // namespace

struct IntegerConv::Plan {
  ConvGeometry geometry;
  Pair spacing;
  uint8_t lift = 0;  // Added to a code to make it unsigned.
  uint8_t zero = 0;  // The lifted code of a real 0.

  // The weights, for whichever runs them: the channelwise kernel, the paired one, or oneDNN.
  Tensor taps;
  std::optional<PairedConv> paired;
  Tensors parts;
  std::vector<uint32_t> corrections;  // Cancel what `zero` adds to each channel's sum.

  // The parts in each layout that a primitive has asked for.
  std::mutex mutex;
  std::list<std::pair<onednn::Desc, std::vector<Buffer>>> packings;

  // oneDNN pads with code 0, so any other zero needs the border written out.
  bool staged() const { return zero != 0 || lift != 0 || spacing != Pair(1); }

  // The geometry and batch that oneDNN runs. It is far faster on one long row than on many
  // images of one pixel.
  std::pair<ConvGeometry, int64_t> executed(int64_t images) const {
    ConvGeometry g = geometry;
    if (g.padded() == Pair(1) && g.stride == Pair(1)) g.input.w = std::exchange(images, 1);
    if (staged()) {
      g.input = g.padded();
      g.pad_begin = g.pad_end = 0;
    }
    return {g, images};
  }

  const std::vector<Buffer>& packed(const onednn::Desc& layout) {
    const std::lock_guard lock(mutex);
    for (const auto& [desc, buffers] : packings) {
      if (desc == layout) return buffers;
    }
    std::vector<Buffer> buffers;
    for (const Tensor& part : parts) buffers.push_back(onednn::packed(geometry, part, layout));
    return packings.emplace_back(layout, std::move(buffers)).second;
  }

  // The lifted codes as T, with their border and spacing written out.
  template <class T>
  Buffer stage(const std::byte* codes, int64_t images) const {
    const ConvGeometry& g = geometry;
    const Pair given = {(g.input.h - 1) / spacing.h + 1, (g.input.w - 1) / spacing.w + 1};
    const int64_t row = g.padded().w * g.in_channels;
    const int64_t image = g.padded().h * row;
    const int64_t pieces = spacing.w == 1 ? 1 : given.w;
    const int64_t piece = given.w * g.in_channels / pieces;
    Buffer buffer = allocate(images * image * sizeof(T) + PairedConv::kOverread);
    parallel_for(images, image / 4, [&](int64_t begin, int64_t end) {
      for (int64_t n = begin; n < end; ++n) {
        T* out = reinterpret_cast<T*>(buffer.get()) + n * image;
        const T blank = zero;
        const int64_t blanks = given == g.padded() ? 0 : image;
#pragma omp simd
        for (int64_t i = 0; i < blanks; ++i) out[i] = blank;
        const auto* from = reinterpret_cast<const uint8_t*>(codes) + n * given.h * pieces * piece;
        for (int64_t h = 0; h < given.h; ++h) {
          for (int64_t w = 0; w < pieces; ++w, from += piece) {
            T* to = out + (g.pad_begin.h + h * spacing.h) * row +
                    (g.pad_begin.w + w * spacing.w) * g.in_channels;
            const int64_t count = piece;
            const uint8_t by = lift;
#pragma omp simd
            for (int64_t i = 0; i < count; ++i) to[i] = static_cast<uint8_t>(from[i] + by);
          }
        }
      }
    });
    return buffer;
  }

  void run_paired(const std::byte* codes, int64_t images, float* sums) const {
    const bool as_given = lift == 0 && spacing == Pair(1) && geometry.padded() == geometry.input &&
                          geometry.in_channels % 4 == 0;
    const Buffer copy = paired->takes_words() ? stage<int16_t>(codes, images)
                        : as_given            ? nullptr
                                              : stage<uint8_t>(codes, images);
    paired->run(copy ? copy.get() : codes, images, corrections.data(), sums);
  }
};

IntegerConv::IntegerConv(const ConvGeometry& geometry, const Tensor& levels, Format input,
                         int zero_point, Pair spacing)
    : plan_(std::make_unique<Plan>()) {
  Plan& plan = *plan_;
  plan.geometry = geometry;
  plan.spacing = spacing;
  plan.lift = static_cast<uint8_t>(-input.lowest());
  plan.zero = static_cast<uint8_t>(zero_point + plan.lift);
  if ((geometry.in_channels == 1 || !onednn::has_wide_byte_products()) && spacing == Pair(1) &&
      channelwise::suits(geometry)) {
    plan.taps = channelwise::taps_of(levels);
    return;
  }
  const int top = static_cast<int>(input.highest()) + plan.lift;
  const int limit = onednn::has_wide_byte_products() || top < 128 ? 128 : 64;
  const int budget = kExactInFloat / top;

  const bool paired = PairedConv::suits(geometry);
  const Tensor rows = paired ? to_channels_last(levels) : to_row_major(levels);
  const int64_t depth = rows.numel() / geometry.out_channels;
  const bool narrow = rows.dtype() == DType::Int8;
  bool fits = narrow;
  int largest = 0;
  plan.corrections.resize(geometry.out_channels);
  if (paired || !narrow || plan.zero != 0 || limit < 128 || depth * 128 > budget) {
    std::vector<RowSums> sums(geometry.out_channels);
    const std::byte* weights = bytes(rows);
    parallel_for(geometry.out_channels, depth, [&](int64_t begin, int64_t end) {
      for (int64_t c = begin; c < end; ++c) {
        sums[c] = narrow ? measure(reinterpret_cast<const int8_t*>(weights) + c * depth, depth)
                         : measure(reinterpret_cast<const int16_t*>(weights) + c * depth, depth);
      }
    });
    for (int64_t c = 0; c < geometry.out_channels; ++c) {
      const RowSums& row = sums[c];
      largest = std::max(largest, row.largest);
      fits = fits && row.largest <= limit && std::max(row.positive, row.negative) <= budget;
      plan.corrections[c] = plan.zero * static_cast<uint32_t>(row.negative - row.positive);
    }
  }
  if (paired) {
    plan.paired.emplace(geometry, rows, largest, top);
  } else {
    plan.parts = fits ? Tensors{snapshot(rows)} : split(rows, limit, budget);
  }
}

IntegerConv::~IntegerConv() = default;

void IntegerConv::run(const std::byte* codes, int64_t images, float* sums) const {
  if (images == 0) return;
  Plan& plan = *plan_;
  if (plan.taps.defined()) {
    const Lattice levels{.zero_point = static_cast<float>(plan.zero - plan.lift),
                         .encoding = plan.lift != 0 ? Encoding::Signed : Encoding::Unsigned};
    return channelwise::forward(plan.geometry, images, {codes, levels}, data(plan.taps), sums);
  }
  if (plan.paired) return plan.run_paired(codes, images, sums);
  const Buffer staged = plan.staged() ? plan.stage<uint8_t>(codes, images) : nullptr;
  const auto [geometry, batch] = plan.executed(images);
  const auto& conv = onednn::convolution(onednn::Pass::Integer, geometry, batch);
  const std::vector<Buffer>& weights = plan.packed(conv.weights);
  const int64_t channels = plan.geometry.out_channels;
  const int64_t pixels = images * plan.geometry.output().h * plan.geometry.output().w;
  const int64_t count = pixels * channels;

  // The first part's sums land in the result, and those of the others behind one another.
  const int64_t others = std::ssize(weights) - 1;
  const Buffer more = others > 0 ? allocate(others * count * sizeof(float)) : nullptr;
  auto* other_sums = reinterpret_cast<float*>(more.get());
  for (int64_t part = 0; part <= others; ++part) {
    conv({{DNNL_ARG_SRC, conv.source, staged ? staged.get() : codes},
          {DNNL_ARG_WEIGHTS, conv.weights, weights[part].get()},
          {DNNL_ARG_DST, conv.destination, part == 0 ? sums : other_sums + (part - 1) * count}});
  }
  if (others == 0 && plan.zero == 0) return;
  parallel_for(pixels, channels, [&](int64_t begin, int64_t end) {
    std::vector<uint32_t> corrections = plan.corrections;
    uint32_t* correction = corrections.data();
    for (int64_t at = begin * channels; at < end * channels; at += channels) {
      if (others > 0) std::ranges::copy(plan.corrections, correction);
      for (int64_t part = 0; part < others; ++part) {
        const float* other = other_sums + part * count + at;
#pragma omp simd
        for (int64_t c = 0; c < channels; ++c) correction[c] += wrapped(other[c]);
      }
      float* out = sums + at;
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c) {
        out[c] = static_cast<float>(static_cast<int32_t>(wrapped(out[c]) + correction[c]));
      }
    }
  });
}

}  // namespace stepgrad::detail::kernels
