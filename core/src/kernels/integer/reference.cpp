// The definition as a plain loop, which the tests compare every other kernel with.
#include "core/kernels/integer_conv.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad::detail::kernels {
namespace {

class ReferenceConv final : public IntegerConv {
 public:
  static bool suits(const IntegerConvSpec& /*spec*/) { return true; }
  ReferenceConv(const IntegerConvSpec& spec, const Tensor& levels)
      : IntegerConv(spec), levels_(to_row_major(cast(levels, DType::Int32))) {}

  void run(const IntegerCall& call, const Epilogue& epilogue) const override {
    run_apart(call, epilogue, [&](float* sums) { sum(call.codes, call.images, sums); });
  }

 private:
  // The level at a position of the spaced image, which is 0 between its pixels and around it.
  int32_t level_at(const std::byte* image, Pair at, int64_t channel) const {
    const auto& [g, format, zero_point, spacing, largest_level] = spec_;
    const bool inside = at.h >= 0 && at.h < g.input.h && at.w >= 0 && at.w < g.input.w;
    if (!inside || at.h % spacing.h != 0 || at.w % spacing.w != 0) return 0;
    const int64_t pixel = at.h / spacing.h * spec_.given().w + at.w / spacing.w;
    const int code = static_cast<int>(image[pixel * g.in_channels + channel]);
    return (format.encoding != Encoding::Unsigned && code > 127 ? code - 256 : code) - zero_point;
  }

  void sum(const std::byte* codes, int64_t images, float* sums) const {
    const ConvGeometry& g = spec_.geometry;
    const int64_t inputs = g.in_channels / g.groups;
    const int64_t taps = g.kernel.h * g.kernel.w;
    const int64_t pixels = g.output().h * g.output().w;
    for (int64_t n = 0; n < images * pixels; ++n) {
      const std::byte* image =
          codes + n / pixels * spec_.given().h * spec_.given().w * g.in_channels;
      const Pair corner = {n % pixels / g.output().w * g.stride.h - g.pad_begin.h,
                           n % g.output().w * g.stride.w - g.pad_begin.w};
      const auto* weight = data<int32_t>(levels_);
      for (int64_t c = 0; c < g.out_channels; ++c) {
        const int64_t first_input = c / (g.out_channels / g.groups) * inputs;
        int32_t total = 0;
        for (int64_t k = 0; k < inputs * taps; ++k) {
          const Pair at = {corner.h + k % taps / g.kernel.w * g.dilation.h,
                           corner.w + k % g.kernel.w * g.dilation.w};
          total += level_at(image, at, first_input + k / taps) * *weight++;
        }
        *sums++ = static_cast<float>(total);
      }
    }
  }

  Tensor levels_;
};

}  // namespace

constinit const IntegerKernel kReferenceKernel = IntegerKernel::of<ReferenceConv>("reference");

}  // namespace stepgrad::detail::kernels
