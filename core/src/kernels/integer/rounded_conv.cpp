#include "core/kernels/rounded_conv.hpp"

#include "kernels/integer/stochastic.hpp"
#include "kernels/winograd.hpp"

namespace stepgrad::detail::kernels::rounded {
namespace {

bool sums_fit_32_bits(const ConvGeometry& g) {
  constexpr int64_t kMostTerms = INT32_MAX / (255 * 128);
  return g.groups == 1 && g.out_channels * g.kernel.h * g.kernel.w <= kMostTerms &&
         kLane * (g.output().w + kBandPixels) <= kMostTerms;
}

}  // namespace

bool pays(const IntegerConvSpec& spec, int64_t images) {
  if (!sums_fit_32_bits(spec.geometry) || !multiplies_bytes_fast()) return false;
  return (Arithmetic(255, spec.largest_level).is_fastest() &&
          Arithmetic(spec.lifted_top(), 127).is_fastest()) ||
         !winograd::suits(spec.geometry, images);
}

}  // namespace stepgrad::detail::kernels::rounded
