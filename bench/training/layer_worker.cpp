// Runs one 4-bit convolution forward and backward in bursts, for bench/layer_sweep.py.
#include <array>
#include <optional>

#include <stepgrad/stepgrad.hpp>

#include "bursts.hpp"

using namespace stepgrad;

namespace {

// INPUTS OUTPUTS IMAGE KERNEL_HEIGHT KERNEL_WIDTH STRIDE GROUPS, which follow each request.
using Geometry = std::array<int64_t, 7>;

// Values pass from layer to layer with their channels last.
Tensor noise(int64_t batch, int64_t channels, Pair image) {
  return detach(permute(randn({batch, image.h, image.w, channels}), {0, 3, 1, 2}));
}

// A result may be deferred until it is read. In this order, reading copies nothing.
void compute(const Tensor& images) { permute(detach(images), {0, 2, 3, 1}).read<float>(); }

class Trial {
 public:
  Trial(const Geometry& geometry, int64_t batch) {
    const auto [inputs, outputs, image, height, width, stride, groups] = geometry;
    net_.add(nn::Conv2d(
        inputs, outputs, {height, width},
        {.stride = stride, .padding = {height / 2, width / 2}, .groups = groups, .bias = false}));
    // Only steps after the warm-up are timed, so it is cut from 20 batches to 1.
    const quant::LsqOptions learning{.batch_init = 1};
    quant::prepare(net_, {.activation = quant::lsq_plus_act({.bits = 4, .learning = learning}),
                          .weight = quant::lsq_plus_weight({.bits = 4, .learning = learning})});
    x_ = noise(batch, inputs, image).set_requires_grad();
    const Tensor y = net_(x_);
    upstream_ = noise(batch, outputs, {y.size(2), y.size(3)});
    leaves_ = net_.parameters();
    leaves_.push_back(x_);
  }

  void step() {
    for (const Tensor& leaf : leaves_) leaf.set_grad({});
    const Tensor y = net_(x_);
    compute(y);
    backward(y, upstream_);
    compute(x_.grad());
  }

 private:
  nn::Sequential net_;
  Tensor x_;
  Tensor upstream_;
  Tensors leaves_;
};

void serve() {
  bursts::reply(fmt::format(R"({{"version": "{}"}})", stepgrad::version()));
  const RoundedGradients rounded;
  std::optional<Trial> trial;
  Geometry present{};
  for (bursts::Request request; bursts::next(request);) {
    Geometry wanted{};
    for (int64_t& number : wanted) std::cin >> number;
    if (!std::cin) throw Error("a request must end with the 7 numbers of a convolution");
    set_num_threads(request.threads);
    if (!trial || wanted != present) trial.emplace(wanted, request.batch);
    present = wanted;
    bursts::reply(fmt::format(R"({{"ms": {}}})", bursts::time(request, [&] { trial->step(); })));
  }
}

}  // namespace

int main() try { serve(); } catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
