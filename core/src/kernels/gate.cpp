#include "core/kernels/gate.hpp"

#include <atomic>
#include <vector>

#include "core/parallel.hpp"

namespace stepgrad::detail::kernels {
namespace {

// Calls body(image, its chain, its first element in the source, that in the result).
template <class Body>
void for_images(const Gated& gated, const Body& body) {
  const Chain& all = gated.chain;
  if (all.pixels == 0) return;
  const int64_t pixels = all.pixels / gated.images;
  const int64_t size = pixels * all.channels;
  parallel_for(gated.images, size, [&](int64_t begin, int64_t end) {
    Epilogue stages = all.stages;
    stages.scale.resize(all.channels);
    for (int64_t image = begin; image < end; ++image) {
      convert(all.channels, gated.factors.from(image * all.channels), stages.scale.data());
      const int64_t first = image * size;
      body(image, Chain{stages, pixels, all.channels, all.width, all.source.from(first)}, first,
           stages.pool ? first / 4 : first);
    }
  });
}

}  // namespace

void gate_forward(const Gated& gated, const Results& out) {
  const Results results(out.data, gated.chain.stages.lattice ? DType::UInt8 : out.dtype);
  std::atomic<bool> numbers = true;
  for_images(gated, [&](int64_t /*image*/, const Chain& chain, int64_t /*in*/, int64_t result) {
    if (!try_chain_forward(chain, results.from(result))) numbers = false;
  });
  if (!numbers) refuse_nan();
}

// About a mean of 0, the centered sums are those of dz * source.
ChainSums gate_backward(const Gated& gated, const Numbers& grad, const Results& dx,
                        float* dfactors) {
  const std::vector<float> mean(gated.chain.channels);
  std::vector<ChainSums> sums(gated.images);
  for_images(gated, [&](int64_t image, const Chain& chain, int64_t in, int64_t result) {
    sums[image] = chain_backward(chain, {grad.from(result), mean.data()});
    for (int64_t c = 0; c < chain.channels; ++c)
      dfactors[image * chain.channels + c] = static_cast<float>(sums[image].dz_centered[c]);
    if (dx.data)
      chain_backward(chain, {grad.from(result), nullptr, dx.from(in), chain.stages.scale.data()});
  });
  ChainSums total;
  for (const ChainSums& image : sums) {
    total.step += image.step;
    total.outside += image.outside;
    total.coverage += image.coverage;
  }
  return total;
}

}  // namespace stepgrad::detail::kernels
