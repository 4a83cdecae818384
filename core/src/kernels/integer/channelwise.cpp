// 3x3 layers whose outputs each read one channel. Nine products of bytes sum exactly in float32.
#include "core/kernels/integer_conv.hpp"
#include "kernels/onednn.hpp"
#include "kernels/special_conv.hpp"

namespace stepgrad::detail::kernels {
namespace {

class ChannelwiseConv final : public IntegerConv {
 public:
  static bool suits(const IntegerConvSpec& spec) {
    return (spec.geometry.in_channels == 1 || !onednn::has_wide_byte_products()) &&
           spec.spacing == Pair(1) && channelwise::suits(spec.geometry);
  }
  ChannelwiseConv(const IntegerConvSpec& spec, const Tensor& levels)
      : IntegerConv(spec), taps_(channelwise::taps_of(levels)) {}

 private:
  void sum(const std::byte* codes, int64_t images, float* sums) const override {
    const Lattice levels{.zero_point = static_cast<float>(spec_.zero_point),
                         .encoding = spec_.input.encoding};
    channelwise::forward(spec_.geometry, images, {codes, levels}, data(taps_), sums);
  }

  Tensor taps_;
};

}  // namespace

constinit const IntegerKernel kChannelwiseKernel =
    IntegerKernel::of<ChannelwiseConv>("channelwise");

}  // namespace stepgrad::detail::kernels
