#include <algorithm>
#include <array>

#include "core/kernels/chain.hpp"
#include "core/kernels/integer_conv.hpp"

namespace stepgrad::detail::kernels {

std::span<const IntegerKernel* const> integer_kernels() {
  static constexpr std::array kTable = {&kChannelwiseKernel, &kPairedKernel, &kOneDnnKernel,
                                        &kReferenceKernel};
  return kTable;
}

std::unique_ptr<IntegerConv> pack(const IntegerConvSpec& spec, const Tensor& levels) {
  const auto suits = [&](const IntegerKernel* kernel) { return kernel->suits(spec); };
  return (*std::ranges::find_if(integer_kernels(), suits))->pack(spec, levels);
}

void IntegerConv::run(const IntegerCall& call, const Epilogue& epilogue) const {
  if (call.images == 0) return;
  sum(call.codes, call.images, call.sums);
  if (epilogue.does_nothing()) return;
  const Pair size = spec_.geometry.output();
  chain_forward({epilogue, call.images * size.h * size.w, spec_.geometry.out_channels, size.w,
                 call.sums, call.residual},
                call.out);
}

}  // namespace stepgrad::detail::kernels
