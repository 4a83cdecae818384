// Grouped layers, and whatever else our own kernels leave.
//
// oneDNN's byte convolution is exact only within limits, and this file keeps it there. Its input is
// uint8, since with int8 it halves the weights. Without VNNI two neighbouring products must fit 16
// bits. And a sum passes through float32, so it must stay below 2^24. Weights beyond these limits
// are split into parts that obey them, whose sums are added in 32 bits.
#include "kernels/onednn.hpp"

#include <algorithm>
#include <list>
#include <mutex>
#include <utility>

#include "core/kernels/layout.hpp"
#include "core/parallel.hpp"
#include "kernels/integer/unsigned_conv.hpp"
#include "kernels/vnni.hpp"

namespace stepgrad::detail::kernels {
namespace {

uint32_t wrapped(float sum) { return static_cast<uint32_t>(static_cast<int32_t>(sum)); }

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

class OneDnnConv final : public UnsignedConv {
 public:
  static bool suits(const IntegerConvSpec& /*spec*/) { return true; }

  OneDnnConv(const IntegerConvSpec& spec, const Tensor& levels) : UnsignedConv(spec, levels) {
    const int limit = onednn::has_wide_byte_products() || top_ < 128 ? 128 : 64;
    const int budget = kExactInFloat / top_;
    const Tensor rows = to_row_major(levels);
    const bool fits =
        rows.dtype() == DType::Int8 && bounds_.level <= limit && bounds_.sum_of_one_sign <= budget;
    parts_ = fits ? Tensors{snapshot(rows)} : split(rows, limit, budget);
  }

  void run(const IntegerCall& call, const Epilogue& epilogue) const override {
    run_apart(call, epilogue, [&](float* sums) { sum(call.codes, call.images, sums); });
  }

 private:
  void sum(const std::byte* codes, int64_t images, float* sums) const;

  // oneDNN pads with code 0, so any other zero needs the border written out.
  bool needs_staging() const { return zero_ != 0 || lift_ != 0 || spec_.spacing != Pair(1); }

  // The geometry and batch that oneDNN runs. It is far faster on one long row than on many
  // images of one pixel.
  std::pair<ConvGeometry, int64_t> executed(int64_t images) const {
    ConvGeometry g = spec_.geometry;
    if (g.padded() == Pair(1) && g.stride == Pair(1)) g.input.w = std::exchange(images, 1);
    if (needs_staging()) {
      g.input = g.padded();
      g.pad_begin = g.pad_end = 0;
    }
    return {g, images};
  }

  const std::vector<Buffer>& packed(const onednn::Desc& layout) const {
    const std::lock_guard lock(mutex_);
    for (const auto& [desc, buffers] : packings_) {
      if (desc == layout) return buffers;
    }
    std::vector<Buffer> buffers;
    for (const Tensor& part : parts_)
      buffers.push_back(onednn::packed(spec_.geometry, part, layout));
    return packings_.emplace_back(layout, std::move(buffers)).second;
  }

  Tensors parts_;
  // The parts in each layout that a primitive has asked for.
  mutable std::mutex mutex_;
  mutable std::list<std::pair<onednn::Desc, std::vector<Buffer>>> packings_;
};

void OneDnnConv::sum(const std::byte* codes, int64_t images, float* sums) const {
  const ConvGeometry& g = spec_.geometry;
  const int64_t image_bytes = g.padded().h * g.padded().w * g.in_channels;
  const Buffer staged = needs_staging() ? allocate(images * image_bytes) : nullptr;
  const Bands bands(g, 1, {.spacing = spec_.spacing});
  parallel_for(staged ? images : 0, image_bytes / 4, [&](int64_t begin, int64_t end) {
    const Band whole{.top = begin * g.padded().h, .rows = (end - begin) * g.padded().h};
    stage(codes, bands.pieces(whole), false, staged.get() + begin * image_bytes);
  });
  const auto [geometry, batch] = executed(images);
  const auto& conv = onednn::convolution(onednn::Pass::Integer, geometry, batch);
  const std::vector<Buffer>& weights = packed(conv.weights);
  const int64_t channels = spec_.geometry.out_channels;
  const int64_t pixels = images * spec_.geometry.output().h * spec_.geometry.output().w;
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
  if (others == 0 && zero_ == 0) return;
  parallel_for(pixels, channels, [&](int64_t begin, int64_t end) {
    std::vector<uint32_t> corrections = corrections_;
    uint32_t* correction = corrections.data();
    for (int64_t at = begin * channels; at < end * channels; at += channels) {
      if (others > 0) std::ranges::copy(corrections_, correction);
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

}  // namespace

constinit const IntegerKernel kOneDnnKernel = IntegerKernel::of<OneDnnConv>("oneDNN");

}  // namespace stepgrad::detail::kernels
