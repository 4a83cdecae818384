// Depthwise layers by the float kernel, whose sums of levels are exact below 2^24.
#include "core/kernels/depthwise.hpp"
#include "kernels/integer/unsigned_conv.hpp"

namespace stepgrad::detail::kernels {
namespace {

class FloatDepthwiseConv final : public UnsignedConv {
 public:
  static bool suits(const IntegerConvSpec& spec) {
    const ConvGeometry& g = spec.geometry;
    return g.groups > 1 && depthwise::suits(g) && spec.spacing == Pair(1) &&
           g.kernel.h * g.kernel.w <= kExactInFloat / (255 * 255);
  }
  FloatDepthwiseConv(const IntegerConvSpec& spec, const Tensor& levels)
      : UnsignedConv(spec, levels), taps_(depthwise::taps_of(levels)) {}

  void run(const IntegerCall& call, const Epilogue& epilogue) const override {
    const Lattice levels{.zero_point = static_cast<float>(spec_.zero_point),
                         .encoding = spec_.input.encoding};
    depthwise::forward(spec_.geometry, call.images, {call.codes, levels}, data(taps_),
                       chain_of(call, epilogue), call.out);
  }

 private:
  Tensor taps_;
};

}  // namespace

constinit const IntegerKernel kFloatDepthwiseKernel =
    IntegerKernel::of<FloatDepthwiseConv>("depthwise in floats");

}  // namespace stepgrad::detail::kernels
