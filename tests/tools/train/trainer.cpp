// The trainer on what is no image classifier: a regression on a Dataset and a Layer of its own.
#include "train/trainer.hpp"

#include <cmath>
#include <csignal>

#include "tools/users_files.hpp"
#include "train/output_folder.hpp"
#include "train/report_page.hpp"

namespace stepgrad::testing {
namespace {

// y = 2a - 3b + 1. Batches of 8 leave one sample for the fifth and last of an epoch.
struct Plane : nn::Dataset {
  int64_t size() const override { return 33; }
  nn::Example get(int64_t index) const override {
    const float a = std::sin(static_cast<float>(index));
    const float b = std::cos(static_cast<float>(3 * index));
    return {tensor<float>({a, b}), tensor<float>({2 * a - 3 * b + 1})};
  }
};

// It has two outputs, running statistics and random draws, all of which a resume must restore.
class Regressor : public nn::Layer {
 protected:
  Tensors forward_many(const Tensors& inputs) override {
    const Tensor features = dropout_(relu(norm_(hidden_(inputs[0]))));
    return {head_(features), features};
  }

 private:
  nn::Child hidden_ = child("hidden", nn::Linear(2, 8));
  nn::Child norm_ = child("norm", nn::BatchNorm1d(8));
  nn::Child dropout_ = child("dropout", nn::Dropout(0.25F));
  nn::Child head_ = child("head", nn::Linear(8, 1));
};

train::Score squared_error(nn::Layer& net, const nn::Example& batch) {
  return {mse_loss(net(Tensors{batch.input})[0], batch.target)};
}

struct Run {
  Run() { std::filesystem::create_directory(options.out); }

  train::History fit(nn::Layer& net, const train::Objective& objective = squared_error) const {
    return train::fit(net, std::make_shared<Plane>(), objective, options);
  }

  static Regressor quantized_net(uint64_t seed) {
    manual_seed(seed);
    Regressor net;
    quant::prepare(net, quant::presets::lsq_plus(4, 4));
    return net;
  }

  Scratch scratch;
  train::Options options{.epochs = 3, .batch_size = 8, .out = scratch / "out"};
};

TEST_CASE_FIXTURE(Run, "the trainer finds the plane that the samples lie on") {
  options.epochs = 60;
  options.optimizer = "sgd";
  manual_seed(0);
  nn::Linear net(2, 1);
  const train::History history = fit(net);
  CHECK(history.steps() == 300);
  CHECK(close(net.weight, tensor<float>({2, -3}, {1, 2}), 1e-2));
  CHECK(close(net.bias, tensor<float>({1}), 1e-2));

  const std::string page = train::report_page({.title = "a plane"}, history, {});
  CHECK(says(page, "aria-label=\"loss\""));
  CHECK(page.find("accuracy") == std::string::npos);
}

TEST_CASE_FIXTURE(Run, "an interrupted training resumes to the same bits") {
  Regressor straight = quantized_net(1);
  const train::History expected = fit(straight);
  // The batches of one sample left the statistics alone.
  CHECK(straight.state_dict().at("norm.num_batches_tracked").item<int64_t>() == 12);

  for (const int last_step : {5, 7}) {
    CAPTURE(last_step);
    options.resume = false;
    Regressor stopped = quantized_net(1);
    int steps = 0;
    const auto interrupting = [&](nn::Layer& net, const nn::Example& batch) {
      if (++steps == last_step) std::raise(SIGINT);
      return squared_error(net, batch);
    };
    CHECK(fails([&] { fit(stopped, interrupting); },
                {"interrupted at step " + std::to_string(last_step) + " of 15"}));

    options.resume = true;
    Regressor resumed = quantized_net(2);
    const train::History history = fit(resumed);
    CHECK(identical(resumed.state_dict(), straight.state_dict()));
    CHECK(identical(tensor(history.loss), tensor(expected.loss)));
  }
}

TEST_CASE_FIXTURE(Run, "a checkpoint is refused under other settings, the caller's too") {
  options.settings = {{"--window", "3"}};
  nn::Linear net(2, 1);
  fit(net);
  options.resume = true;
  options.batch_size = 4;
  options.settings["--window"] = "5";
  CHECK(fails([&] { fit(net); }, {train::kCheckpointFile, "--batch-size was 8 and is now 4",
                                  "--window was 3 and is now 5"}));
}

}  // namespace
}  // namespace stepgrad::testing
