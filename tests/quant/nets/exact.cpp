#include "quant/nets/exact.hpp"

#include "core/kernels/layout.hpp"

namespace stepgrad::testing {

quant::Model check_exact(nn::Layer& model, const Shape& sample, int64_t largest,
                         quant::ConvertOptions options) {
  const NoGrad unrecorded;
  const Tensor x = samples(largest, sample) * 1.5;
  model.eval();
  const Tensor expected = model(x);
  const auto unfused = [&](const Tensor& input) {
    const NoFusion off;
    return model(input);
  };
  CHECK(identical(unfused(x), expected));
  quant::convert(model, options);
  quant::Model engine = quant::freeze(model, x);
  const quant::Model loaded = reloaded(engine);
  for (const int threads : {1, 2}) {
    for (const int64_t batch : {threads == 1 ? int64_t{1} : int64_t{3}, largest}) {
      INFO("a batch of ", batch, " on ", threads, " threads");
      const Threads limit(threads);
      const Tensor first = slice(x, 0, 0, batch);
      const Tensor part = threads == 1 ? first : detail::kernels::to_channels_last(first);
      const Tensor wanted = slice(expected, 0, 0, batch);
      CHECK(identical(model(part), wanted));
      CHECK(identical(unfused(part), wanted));
      CHECK(identical(engine(part), wanted));
      CHECK(identical(loaded(part), wanted));
    }
  }
  return engine;
}

std::vector<std::string> float_products(const quant::Model& engine) {
  std::vector<std::string> layers;
  for (const quant::KernelInfo& info : engine.kernels()) {
    if (info.multiply_accumulates > 0 && info.in_float) layers.push_back(info.layer);
  }
  return layers;
}

}  // namespace stepgrad::testing
