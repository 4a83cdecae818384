// Whole training runs: resumed from a checkpoint, and side by side in two threads.
#include <future>
#include <latch>

#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

nn::Sequential seeded_model(uint64_t seed) {
  manual_seed(seed);
  return nn::Sequential(nn::Conv2d(2, 8, 3), nn::BatchNorm2d(8), nn::ReLU(), nn::MaxPool2d(2),
                        nn::Flatten(), nn::Dropout(0.3F), nn::Linear(8 * 7 * 7, 3));
}

nn::Loader make_loader() {
  return {nn::TensorDataset(Generator(5).normal({90, 2, 16, 16}),
                            cast(Generator(6).uniform({90}, 0, 3), DType::Int64)),
          {.batch_size = 32, .shuffle = true, .transforms = {nn::random_shift(1)}}};
}

template <class Optimizer>
struct Run {
  explicit Run(uint64_t seed) : net(seeded_model(seed)) {}

  void train_until(int64_t steps) {
    while (schedule.steps() < steps) {
      for (const auto& [x, y] : loader) {
        optimizer.zero_grad();
        backward(cross_entropy(net(x), y));
        optimizer.step();
        schedule.step();
        if (schedule.steps() == steps) break;
      }
    }
  }
  Checkpoint checkpoint() {
    return Checkpoint({{"model", net},
                       {"optimizer", optimizer},
                       {"schedule", schedule},
                       {"loader", loader},
                       {"random", default_generator()}});
  }

  nn::Sequential net;
  Optimizer optimizer{net.parameters()};
  optim::Schedule schedule = optim::one_cycle(optimizer, {.max_lr = 0.01, .total_steps = 10});
  nn::Loader loader = make_loader();
};

template <class Optimizer>
void check_resuming() {
  Run<Optimizer> unbroken(1);
  unbroken.train_until(10);
  for (const int64_t steps : {0, 3, 5}) {
    CAPTURE(steps);
    const Scratch scratch;
    Run<Optimizer> stopped(1);
    stopped.train_until(steps);
    stopped.checkpoint().save(scratch / "checkpoint");
    CHECK_FALSE(identical(stopped.net.state_dict(), unbroken.net.state_dict()));

    Run<Optimizer> resumed(2);
    resumed.train_until(1);
    resumed.checkpoint().load(scratch / "checkpoint");
    resumed.train_until(10);
    CHECK(identical(resumed.net.state_dict(), unbroken.net.state_dict()));
    CHECK(identical(resumed.optimizer.state_dict(), unbroken.optimizer.state_dict()));
  }
}

TEST_CASE("a resumed run ends as an unbroken one, byte for byte") {
  check_resuming<optim::SGD>();
  check_resuming<optim::AdamW>();
}

TEST_CASE("an optimizer or schedule refuses a wrong state and stays as it was") {
  Run<optim::AdamW> run(1);
  run.train_until(2);
  const StateDict before = copy_of(run.optimizer.state_dict());
  CHECK(fails([&] { run.optimizer.load_state_dict(Run<optim::SGD>(1).optimizer.state_dict()); },
              {"missing: 0.exp_avg", "unexpected: 0.momentum_buffer"}));
  const StateDict negative = Run<optim::AdamW>(1).optimizer.state_dict();
  negative.at("steps").write<int64_t>()[0] = -1;
  CHECK(fails([&] { run.optimizer.load_state_dict(negative); }, {"step count is -1"}));
  const StateDict backwards = run.schedule.state_dict();
  backwards.at("steps").write<int64_t>()[0] = -1;
  CHECK(fails([&] { run.schedule.load_state_dict(backwards); }, {"step count is -1"}));
  CHECK(identical(run.optimizer.state_dict(), before));
  CHECK(run.schedule.steps() == 2);
}

TEST_CASE("two threads each train a model at once, with the results that they get alone") {
  const auto trained = [](uint64_t seed) {
    Run<optim::AdamW> run(seed);
    run.train_until(10);
    return run.net.state_dict();
  };
  std::latch start(2);
  auto other = std::async(std::launch::async, [&] {
    start.arrive_and_wait();
    return trained(2);
  });
  start.arrive_and_wait();
  const StateDict first = trained(1);
  const StateDict second = other.get();
  CHECK(identical(first, trained(1)));
  CHECK(identical(second, trained(2)));
  CHECK_FALSE(identical(first, second));
}

}  // namespace
}  // namespace stepgrad::testing
