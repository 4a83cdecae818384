#include <algorithm>
#include <array>

#include "core/kernels/chain.hpp"
#include "core/kernels/integer_conv.hpp"

namespace stepgrad::detail::kernels {

std::span<const IntegerKernel* const> integer_kernels() {
  static constexpr std::array kTable = {&kWinogradKernel,       &kDenseKernel,  &kDepthwiseKernel,
                                        &kFloatDepthwiseKernel, &kOneDnnKernel, &kReferenceKernel};
  return kTable;
}

bool sums_apart(const IntegerConvSpec& spec) {
  return !kDenseKernel.suits(spec) && !kFloatDepthwiseKernel.suits(spec);
}

std::unique_ptr<IntegerConv> pack(const IntegerConvSpec& spec, const Tensor& levels) {
  const auto suits = [&](const IntegerKernel* kernel) { return kernel->suits(spec); };
  return (*std::ranges::find_if(integer_kernels(), suits))->pack(spec, levels);
}

Chain IntegerConv::chain_of(const IntegerCall& call, const Epilogue& epilogue) const {
  const Pair size = spec_.geometry.output();
  return {epilogue,     call.images * size.h * size.w, spec_.geometry.out_channels, size.w, {},
          call.residual};
}

void IntegerConv::run_apart(const IntegerCall& call, const Epilogue& epilogue,
                            const std::function<void(float*)>& sum) const {
  if (call.images == 0) return;
  if (epilogue.does_nothing() && call.out.dtype == DType::Float32)
    return sum(static_cast<float*>(call.out.data));
  Chain chain = chain_of(call, epilogue);
  const Tensor sums = empty({chain.pixels, chain.channels});
  sum(mutable_data(sums));
  chain.source = data(sums);
  chain_forward(chain, call.out);
}

}  // namespace stepgrad::detail::kernels
