// The trainer on what is no image classifier: a regression on a Dataset and a Layer of its own.
#include "train/trainer.hpp"

#include <cmath>
#include <csignal>

#include "autograd/op.hpp"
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

TEST_CASE_FIXTURE(Run, "the trainer lets gradients be rounded unless it is told not to") {
  CHECK(options.rounded_gradients);
  for (const bool rounded : {true, false}) {
    options.rounded_gradients = rounded;
    nn::Linear linear(2, 1);
    fit(linear, [&](nn::Layer& net, const nn::Example& batch) {
      CHECK(detail::gradients_may_round() == rounded);
      return squared_error(net, batch);
    });
    CHECK_FALSE(detail::gradients_may_round());
  }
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

TEST_CASE_FIXTURE(Run, "other settings are found before any work") {
  options.resume = true;
  train::expect_resumable(options);
  nn::Linear net(2, 1);
  fit(net);
  train::expect_resumable(options);
  options.augmentation.kinds = {"shift", "flip"};
  CHECK(fails([&] { train::expect_resumable(options); },
              {"--augment was unset and is now flip,shift"}));
}

TEST_CASE_FIXTURE(Run, "a test after each epoch changes no training, and its scores are resumed") {
  options.epochs = 0;
  options.max_steps = 12;
  Regressor untested = quantized_net(1);
  CHECK(fit(untested).steps() == 12);

  options.test = {"output", [](nn::Layer& net) {
                    CHECK(!net.training());
                    return net(Tensors{ones({1, 2})})[0].item();
                  }};
  Regressor straight = quantized_net(1);
  const std::vector<float> expected = fit(straight).test_scores;
  CHECK(identical(straight.state_dict(), untested.state_dict()));
  REQUIRE(expected.size() == 3);
  straight.eval();
  CHECK(expected[2] == straight(Tensors{ones({1, 2})})[0].item());

  for (const int last_step : {7, 10}) {
    CAPTURE(last_step);
    options.resume = false;
    Regressor net = quantized_net(1);
    int steps = 0;
    const auto interrupting = [&](nn::Layer& layer, const nn::Example& batch) {
      if (++steps == last_step) std::raise(SIGTERM);
      return squared_error(layer, batch);
    };
    CHECK(fails([&] { fit(net, interrupting); }, {"interrupted"}));
    options.resume = true;
    CHECK(fit(net).test_scores == expected);
  }
}

TEST_CASE_FIXTURE(Run, "a test that throws leaves each layer in its mode") {
  options.test = {"nothing", [](nn::Layer&) -> double { throw Error("no score"); }};
  Regressor net;
  net.find("dropout").eval();
  CHECK(fails([&] { fit(net); }, {"no score"}));
  CHECK(net.training());
  CHECK(net.find("norm").training());
  CHECK(!net.find("dropout").training());
}

TEST_CASE_FIXTURE(Run, "a checkpoint without test scores resumes") {
  nn::Linear net(2, 1);
  fit(net);
  const std::filesystem::path path = scratch / "out" / train::kCheckpointFile;
  StateDict released = load_safetensors(path);
  REQUIRE(released.tensors.erase("history.test_scores") == 1);
  save_safetensors(released, path);
  options.resume = true;
  options.test = {"seven", [](nn::Layer&) { return 7.0; }};
  const train::History history = fit(net);
  CHECK(history.steps() == 15);
  REQUIRE(history.test_scores.size() == 3);
  CHECK(std::isnan(history.test_scores[1]));
  CHECK(history.test_scores[2] == 7);
}

TEST_CASE("affine works alike on either layout, and fills each channel as told") {
  const Tensor ground = tensor<float>({-1, -2}, {1, 2, 1, 1});
  const auto augmented = [](const Tensor& x, int axis) {
    Generator random(3);
    return train::transforms_for({{"affine"}, axis, {-1, -2}}).at(0)(x, random);
  };
  const Tensor blank = ground * ones({8, 2, 28, 28});
  CHECK(identical(augmented(blank, 1), blank));
  const Tensor images = rand({8, 2, 28, 28});
  CHECK_FALSE(identical(augmented(images, 1), images));
  CHECK(identical(permute(augmented(permute(images, {0, 2, 3, 1}), 3), {0, 3, 1, 2}),
                  augmented(images, 1)));
}

TEST_CASE("augmentation moves the pixels of either layout, and fills each channel as told") {
  // One marked pixel, at row 8 and column 4 of 16x16, on a ground of -1 and -2.
  constexpr int64_t kImages = 200;
  const Tensor ground = tensor<float>({-1, -2}, {1, 2, 1, 1});
  const Tensor mark = cast(reshape(arange(256), {1, 1, 16, 16}) == 8 * 16 + 4, DType::Float32);
  const Tensor images = ground + mark * ones({kImages, 2, 1, 1});
  const auto augmented = [](Tensor x, int axis) {
    Generator random(3);
    for (const nn::Transform& transform :
         train::transforms_for({{"shift", "flip"}, axis, {-1, -2}}))
      x = transform(x, random);
    return x;
  };
  const Tensor moved = augmented(images, 1);
  CHECK(identical(permute(augmented(permute(images, {0, 2, 3, 1}), 3), {0, 3, 1, 2}), moved));
  CHECK(identical(sum(abs(moved - ground), {2, 3}), ones({kImages, 2})));
  std::set<int64_t> rows;
  std::set<int64_t> columns;
  for (const int64_t place : argmax(flatten(moved, 2), 2).to_vector<int64_t>()) {
    rows.insert(place / 16);
    columns.insert(place % 16);
  }
  CHECK(rows == std::set<int64_t>{6, 7, 8, 9, 10});
  CHECK(columns == std::set<int64_t>{2, 3, 4, 5, 6, 9, 10, 11, 12, 13});
}

}  // namespace
}  // namespace stepgrad::testing
