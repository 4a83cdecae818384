// Where float training of a model works, LSQ+ with default options works.
#include <fmt/format.h>

#include <optional>

#include "quant/fixtures.hpp"

using namespace stepgrad;
using namespace stepgrad::quant;
using namespace stepgrad::testing;

namespace {

// The MNIST sample, pooled to 14x14.
struct Digits {
  explicit Digits(const std::string& split) {
    const std::string start = STEPGRAD_SOURCE_DIR "/examples/mnist_sample/" + split;
    const Tensor bytes = load_idx(start + "-images-idx3-ubyte.gz");
    images = flatten(avg_pool2d(unsqueeze(cast(bytes, DType::Float32) / 255, 1), 2), 1);
    labels = cast(load_idx(start + "-labels-idx1-ubyte.gz"), DType::Int64);
  }
  Tensor images;
  Tensor labels;
};

struct Course {
  double lr = 1e-4;
  int updates = 300;
  int batches_per_update = 1;
  int64_t batch_size = 64;
};

// 196-64-10.
struct Mlp {
  explicit Mlp(float last_weight = 1) {
    manual_seed(0);
    net.add(nn::Linear(196, 64));
    net.add(nn::ReLU());
    nn::Linear last(64, 10);
    last.weight.copy_from(detach(last.weight) * last_weight);
    net.add(std::move(last));
  }

  Mlp& at_bits(int bits) {
    prepare(net, presets::lsq_plus(bits, bits));
    return *this;
  }

  Mlp& train(const Course& course) {
    static const Digits data("train");
    optim::Adam adam(net.parameters(), {.lr = course.lr});
    for (int update = 0; update < course.updates; ++update) {
      adam.zero_grad();
      for (int batch = 0; batch < course.batches_per_update; ++batch) {
        if (next + course.batch_size > data.labels.numel()) next = 0;
        const int64_t first = std::exchange(next, next + course.batch_size);
        backward(cross_entropy(net(slice(data.images, 0, first, next)),
                               slice(data.labels, 0, first, next)));
      }
      adam.step();
    }
    return *this;
  }

  double accuracy() {
    static const Digits data("t10k");
    net.eval();
    return 100 * mean(cast(argmax(net(data.images), 1) == data.labels, DType::Float32)).item();
  }

  nn::Sequential net;
  int64_t next = 0;
};

// The share of the variance of y = scale * sum(x) that an 8-32-1 network leaves after SGD.
double unexplained(const std::optional<Config>& config, uint64_t seed, double scale, double lr) {
  manual_seed(seed);
  nn::Linear first(8, 32);
  nn::Sequential net(std::move(first), nn::ReLU(), nn::Linear(32, 1));
  if (config) prepare(net, *config);
  const auto loss = [&](int64_t count) {
    const Tensor x = randn({count, 8});
    return mse_loss(net(x), sum(x, 1, {.keepdim = true}) * scale);
  };
  optim::SGD sgd(net.parameters(), {.lr = lr, .momentum = 0.9});
  for (int step = 0; step < 300; ++step) {
    sgd.zero_grad();
    backward(loss(64));
    sgd.step();
  }
  net.eval();
  return loss(1000).item() / (8 * scale * scale);
}

// One update of SGD at rate 1, on a quanter that has seen 0 to 15 and then sees `x`.
Grid after_update(const LsqOptions& options, const Tensor& x, const Tensor& upstream,
                  float& gradient) {
  LsqQuanter quanter({kUInt4}, {}, options);
  quanter.seed({scalar(0), scalar(15)});
  optim::SGD sgd(quanter.parameters(), {.lr = 1});
  backward(quanter(x), upstream);
  gradient = quanter.step.grad().item();
  sgd.step();
  return quanter.grid();
}

}  // namespace

TEST_CASE("a regression on large targets converges under SGD") {
  for (const auto& [scale, lr] : {std::pair{30.0, 1e-3}, {1000.0, 1e-5}}) {
    for (uint64_t seed = 0; seed < 5; ++seed) {
      const std::string run = fmt::format("targets times {}, seed {}", scale, seed);
      INFO(run);
      REQUIRE(unexplained({}, seed, scale, lr) < 1e-3);
      CHECK(unexplained(presets::lsq_plus(8, 8), seed, scale, lr) < 2e-3);
      CHECK(unexplained(presets::lsq_symmetric_int8(), seed, scale, lr) < 2e-3);
      // Rounding the input to 4 bits alone leaves about 1%.
      CHECK(unexplained(presets::lsq_plus(4, 4), seed, scale, lr) < 0.1);
    }
  }
}

TEST_CASE("a last weight that starts at 0 trains as in float, also with accumulated gradients") {
  for (const Course& course : {Course{}, Course{1e-3, 40, 32, 16}}) {
    CAPTURE(course.batches_per_update);
    const double in_float = Mlp(0).train(course).accuracy();
    REQUIRE(in_float > 55);
    CHECK(Mlp(0).at_bits(8).train(course).accuracy() > in_float - 2);
    CHECK(Mlp(0).at_bits(4).train(course).accuracy() > in_float - 5);
  }
}

TEST_CASE("constant first batches leave no trace") {
  const double in_float = Mlp().train({.lr = 3e-4}).accuracy();
  for (const auto& [value, count] : {std::pair{0.0, 40}, {1e-6, 1}, {1000.0, 1}, {100.0, 40}}) {
    for (const int bits : {8, 4}) {
      const std::string run = fmt::format("{} batches of {} at {} bits", count, value, bits);
      INFO(run);
      Mlp mlp;
      mlp.at_bits(bits);
      for (int batch = 0; batch < count; ++batch) mlp.net(full({4, 196}, value));
      CHECK(mlp.train({.lr = 3e-4}).accuracy() > in_float - 2);
    }
  }
}

TEST_CASE("going down through 8 and 4 bits to 2 is no worse than going straight there") {
  constexpr Course kFloat{.lr = 3e-3, .updates = 600};
  constexpr Course kTuning{.updates = 150};
  const double straight = Mlp().train(kFloat).at_bits(2).train(kTuning).accuracy();
  Mlp gradual;
  gradual.train(kFloat);
  for (const int bits : {8, 4, 2}) gradual.at_bits(bits).train(kTuning);
  // One standard error on 2,000 digits is 0.7.
  CHECK(gradual.accuracy() > straight - 1);
  CHECK(straight > 85);
}

TEST_CASE("an update that does no harm is the papers', and so is any other without the guard") {
  const Tensor x = tensor<float>({0.25F, 3, 7.5F, 15});
  float gradient = 0;
  for (const LsqOptions& options : {LsqOptions{}, LsqOptions{.step_gain = 50}}) {
    const Grid grid = after_update(options, x, tensor<float>({0.1F, 0, 0, 0}), gradient);
    CHECK(close(grid.scales, scalar(std::exp(-options.step_gain * gradient))));
  }
  const Tensor steep = tensor<float>({-10, 0, 0, 0});
  const Grid papers = after_update({.guarded = false}, x, steep, gradient);
  CHECK(close(papers.scales, scalar(std::exp(-10 * gradient))));
  CHECK(papers.scales.item() < 0.1);
  CHECK(after_update({}, x, steep, gradient).scales.item() > 0.9);
  CHECK(after_update({.step_gain = 0}, x * 100, steep, gradient).scales.item() == 1);
}

TEST_CASE("a batch of outliers stretches a range by little") {
  float gradient = 0;
  Tensor x = arange(1000) / 100;
  CHECK(after_update({}, x * 100, zeros({1000}), gradient).scales.item() <= 1.5);
  x.write<float>()[0] = 1e6;
  CHECK(after_update({}, x, zeros({1000}), gradient).scales.item() == 1);
}
