#include <cmath>

#include "distributed/ranks.hpp"
#include "models.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;
using distributed::rank;
using distributed::size;

namespace {

nn::Sequential cbr(int64_t inputs, int64_t outputs) {
  return nn::Sequential(nn::Conv2d(inputs, outputs, 3, {.padding = 1, .bias = false}),
                        nn::BatchNorm2d(outputs), nn::ReLU());
}

struct Residual : nn::Layer {
  nn::Child conv = child("conv", nn::Conv2d(16, 16, 3, {.padding = 1, .bias = false}));
  nn::Child norm = child("norm", nn::BatchNorm2d(16));
  Tensor forward(const Tensor& x) override { return relu(norm(conv(x)) + x); }
};

nn::Sequential small_net() {
  manual_seed(1);
  return nn::Sequential(cbr(1, 16), nn::MaxPool2d(2), Residual(), nn::Flatten(),
                        nn::Linear(256, 4));
}

nn::Loader images(int64_t count, int64_t batch_size) {
  Generator random(2);
  std::vector<int64_t> labels(count);
  for (int64_t& label : labels) label = random.below(4);
  return {nn::TensorDataset(random.normal({count, 1, 8, 8}), tensor(labels)),
          {.batch_size = batch_size, .shuffle = true, .shard = true}};
}

void train(nn::Layer& net, optim::Optimizer& optimizer, nn::Loader& loader, int steps) {
  while (steps > 0) {
    for (const auto& [x, y] : loader) {
      optimizer.zero_grad();
      backward(cross_entropy(net(x), y) * loader.loss_weight());
      nn::average_gradients(net);
      optimizer.step();
      if (--steps == 0) break;
    }
  }
}

struct Run {
  explicit Run(int64_t samples, int64_t batch_size) : loader(images(samples, batch_size)) {
    nn::make_data_parallel(net, {.synchronize_batch_norm = true});
  }
  void step(int steps = 1) {
    train(net, sgd, loader, steps);
    // A loader that was just loaded goes on with its epoch instead of starting the next.
    loader.load_state_dict(loader.state_dict());
  }
  Checkpoint checkpoint() { return Checkpoint({{"model", net}, {"sgd", sgd}, {"loader", loader}}); }

  nn::Sequential net = small_net();
  optim::SGD sgd{net.parameters(), {.lr = 0.05, .momentum = 0.9}};
  nn::Loader loader;
};

}  // namespace

TEST_CASE("the ranks' shares make up the single process's batches, uneven or empty") {
  for (const int64_t samples : {15, 19}) {
    const nn::TensorDataset data(reshape(arange(2 * samples), {samples, 2}),
                                 arange(samples, DType::Int64));
    nn::Loader whole(data, {.batch_size = 7, .shuffle = true});
    nn::Loader sharded(data, {.batch_size = 7, .shuffle = true, .shard = true});
    auto expected = whole.begin();
    int batches = 0;
    for (const auto& [x, y] : sharded) {
      CHECK(identical(distributed::all_gather(x), (*expected).input));
      CHECK(identical(y, own((*expected).target)));
      CHECK(sharded.loss_weight() ==
            doctest::Approx(1.0 * y.numel() * size() / (*expected).target.numel()));
      ++expected;
      ++batches;
    }
    CHECK(batches == 3);
  }
}

TEST_CASE("make_data_parallel gives every rank rank 0's state, and dropout masks of its own") {
  const auto made = [](int seed) {
    manual_seed(seed);
    return nn::Sequential(nn::Linear(3, 64), nn::Dropout());
  };
  const nn::Sequential first = made(0);
  nn::Sequential net = made(rank());
  nn::make_data_parallel(net);
  CHECK(identical(net.state_dict(), first.state_dict()));

  manual_seed(0);
  const Tensor y = net(ones({1, 3}));
  CHECK(static_cast<bool>(identical(y, distributed::broadcast(y))) == (rank() == 0));
  CHECK(same_on_all_ranks(default_generator().state_dict()));
}

TEST_CASE("a parameter that some ranks use gets their share, and one that none uses no gradient") {
  nn::Sequential net(nn::Linear(2, 1), nn::Linear(2, 1), nn::Linear(2, 1));
  const Tensor x = full({1, 2}, rank() + 1);
  backward(rank() == size() - 1 ? net[0](x) + net[1](x) : net[0](x));
  nn::average_gradients(net);
  const StateDict grads = gradients(net);
  CHECK(close(grads.at("0.weight"), full({1, 2}, (size() + 1) / 2.0)));
  CHECK(close(grads.at("1.weight"), ones({1, 2})));
  CHECK(close(grads.at("1.bias"), ones({1}) / size()));
  CHECK(grads.tensors.size() == 4);
}

TEST_CASE("all ranks end with the same bytes, through uneven and empty shares") {
  for (const std::string name : {"convnet", "resnet20", "mobilenet"}) {
    for (const bool quanted : {false, true}) {
      for (const bool synchronized : {false, true}) {
        INFO(name, " quanted ", quanted, " synchronized ", synchronized);
        manual_seed(rank());
        const auto net = models::make(name, {8, 4, relu});
        if (quanted) quant::prepare(*net, quant::presets::lsq_plus(4, 4));
        nn::make_data_parallel(*net, {.synchronize_batch_norm = synchronized});
        const StateDict before = copy_of(net->state_dict());
        optim::AdamW adamw(net->parameters());
        nn::Loader loader = images(8, 7);
        train(*net, adamw, loader, 3);
        CHECK(same_on_all_ranks(net->state_dict()));
        CHECK_FALSE(identical(net->state_dict(), before));
        float total = 0;
        for (const Tensor& parameter : net->parameters()) total += sum(parameter).item();
        CHECK(std::isfinite(total));
      }
    }
  }
}

TEST_CASE("with synchronized BatchNorm, a float step is the single process's") {
  for (const int64_t batch : {12, 7, 1}) {
    CAPTURE(batch);
    Run run(batch, batch);
    Run single = alone([&] { return Run(batch, batch); });
    run.step();
    alone([&] { single.step(); });
    CHECK(same_gradients(run.net, single.net));
    CHECK(matches(run.net.state_dict(), single.net.state_dict()));
  }
}

TEST_CASE("without it, the running statistics are the mean of the ranks' own") {
  nn::BatchNorm1d norm(1);
  nn::make_data_parallel(norm);
  backward(sum(norm(full({2, 1}, rank() + 1))));
  nn::average_gradients(norm);
  CHECK(close(norm.running_mean, full({1}, 0.1 * (size() + 1) / 2)));
}

// A rounding difference could move a code, so each layer starts from the single process's input.
TEST_CASE("with synchronized BatchNorm, each quanted layer's step is the single process's") {
  for (const int64_t batch : {12, 7, 1}) {
    nn::Sequential net = small_net();
    nn::Sequential single = small_net();
    for (nn::Layer* each : {&net, &single}) quant::prepare(*each, quant::presets::lsq_plus(4, 4));
    nn::make_data_parallel(net, {.synchronize_batch_norm = true});
    Tensor x = rand({batch, 1, 8, 8});  // A mean near 0 would have no relative accuracy.
    for (size_t i = 0; i < net.size(); ++i) {
      INFO("batch ", batch, ", layer ", i);
      const Tensor whole = leaf(x);
      const Tensor part = leaf(own(x));
      x = alone([&] { return single[i](whole); });
      const Tensor upstream = randn(x.shape());
      alone([&] { backward(x, upstream); });
      const Tensor y = net[i](part);
      backward(y, own(upstream) * size());
      nn::average_gradients(*net[i]);
      CHECK(matches(distributed::all_gather(y), x));
      CHECK(matches(distributed::all_gather(part.grad()) / size(), whole.grad()));
      CHECK(same_gradients(*net[i], *single[i]));
      CHECK(matches(net[i]->state_dict(), single[i]->state_dict()));
    }
  }
}

TEST_CASE("warm-up and every observer find what one process finds in all the data") {
  using namespace quant;
  const Format uint4{Encoding::Unsigned, 4};
  for (const Spec& spec : {Spec{}, Spec{uint4, per_tensor(), Offset::ZeroPoint},
                           Spec{uint4, per_channel(), Offset::Real}}) {
    for (const QuanterFactory& factory :
         {lsq(spec), abs_max_observer(spec), min_max_observer(spec), moving_average_observer(spec),
          percentile_observer(spec, {.percent = 90}), mse_observer(spec, {.bins = 64}),
          abs_max(spec)}) {
      const auto calibrated = [&] {
        nn::Sequential net(Stub({.axis = 1, .channels = 3}));
        prepare(net, {.activation = factory});
        Generator random(3);
        // The range grows, so that histograms merge bins.
        calibrate(net, [&] {
          for (const int64_t batch : {1, 7, 12}) net(own(random.normal({batch, 3, 5}) * batch));
        });
        return net.state_dict();
      };
      CHECK(identical(calibrated(), alone(calibrated)));
    }
  }
}

TEST_CASE("a warming quanter that only some ranks reach is an error, not a hang") {
  if (size() == 1) return;
  nn::Sequential net{quant::Stub()};
  quant::prepare(net, quant::presets::lsq_plus(8, 8));
  CHECK(fails(
      [&] {
        rank() == 0 ? void(net(ones({1, 2}))) : distributed::barrier();
      },
      {"another is elsewhere"}));
  CHECK(fails([&] { net(ones({0, 2})); }, {"empty on every rank"}));
}

TEST_CASE("a range that must widen does so alike on all ranks, by what any of them saw") {
  nn::Sequential net{quant::Stub()};
  quant::prepare(net, {quant::lsq_plus_act({.learning = {.batch_init = 1}})});
  net(tensor<float>({0, 1}));
  optim::SGD sgd(net.parameters(), {.lr = 1e-9});
  for (int step = 0; step < 10; ++step) {
    sgd.zero_grad();
    backward(sum(net(tensor<float>({0.5F, rank() == size() - 1 ? 10.0F : 1.0F}))));
    nn::average_gradients(net);
    sgd.step();
  }
  CHECK(same_on_all_ranks(net.state_dict()));
  CHECK(255 * net.find("0.quanter").as<quant::Quanter>().grid().scales.item() >= 10);
}

TEST_CASE("a data-parallel checkpoint resumes in one process, and the reverse") {
  const SharedFile file;
  Run run(19, 7);
  Run single = alone([] { return Run(19, 7); });
  const auto both_go_on_alike = [&] {
    CHECK(identical(run.net.state_dict(), single.net.state_dict()));
    CHECK(identical(run.sgd.state_dict(), single.sgd.state_dict()));
    run.step();
    alone([&] { single.step(); });
    CHECK(matches(run.net.state_dict(), single.net.state_dict()));
  };
  run.step(2);
  run.checkpoint().save(file.path);
  alone([&] { single.checkpoint().load(file.path); });
  both_go_on_alike();

  alone([&] { single.step(); });
  distributed::barrier();
  if (rank() == 0) alone([&] { single.checkpoint().save(file.path); });
  distributed::barrier();
  alone([&] { single.checkpoint().load(file.path); });
  run.checkpoint().load(file.path);
  both_go_on_alike();
}
