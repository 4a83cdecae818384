// Runs the blocks of fitting.md.
#include "support/checks.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

nn::Sequential three_layers() {
  manual_seed(0);
  return nn::Sequential(nn::Linear(6, 16), nn::ReLU(), nn::Linear(16, 16), nn::ReLU(),
                        nn::Linear(16, 3));
}

}  // namespace

TEST_CASE("fitting.md: fitting without training") {
  nn::Sequential net = three_layers();
  const Tensor example = randn({256, 6});
  nn::Loader loader(nn::TensorDataset(example, zeros({256}, DType::Int64)), {.batch_size = 32});
#include "fitting/fitting_without_training.inc"
  const Tensor wanted = net(example);
  CHECK(mse_loss((*graph)(example), wanted).item() < 0.01 * mean(wanted * wanted).item());
}

TEST_CASE("fitting.md: widths for a budget") {
  nn::Sequential net = three_layers();
  const Tensor x = randn({256, 6});
  const auto run = [&] { net(x); };
#include "fitting/widths_for_a_budget.inc"
  quant::calibrate(net, run);
  quant::convert(net);
  int64_t bytes = 0;
  for (const quant::KernelInfo& kernel : quant::freeze(net, x).kernels()) bytes += kernel.bytes;
  // One bit more for the largest layer takes 32.
  CHECK(bytes <= 300);
  CHECK(bytes > 300 - 32);
}
