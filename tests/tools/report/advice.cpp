// Which flags follow from which costs; tests/interop/test_report.py tries whether they help.
#include "tools/users_files.hpp"
#include "train/report_advice.hpp"

namespace stepgrad::testing {
namespace {

using train::LayerCost;
using train::LayerCosts;
using train::Outcome;

const Outcome kPoor{.test_samples = 1000,
                    .snr_db = 10,
                    .float_agreement = 80,
                    .accuracy = 75,
                    .float_accuracy = 90,
                    .weight_bits = 4,
                    .act_bits = 4};

LayerCosts costs_of(std::vector<LayerCost> layers) {
  return {.layers = std::move(layers), .snr_db = 10, .changed_answers = 20};
}

// 40 layers of 800 weights that cost alike.
LayerCosts spread(double of_weights, double of_inputs) {
  return costs_of(
      std::vector(40, LayerCost{"any", 800, {4, of_weights / 40}, {4, of_inputs / 40}}));
}

}  // namespace

TEST_CASE("advice names the layers that remove most error for their bytes, and those bytes") {
  const LayerCosts costs = costs_of({{"large", 80'000, {4, 0.35}, {4, 0}},
                                     {"my conv", 1000, {4, 0.3}, {4, 0.01}},
                                     {"noisy", 9000, {4, 0.01}, {4, 0.24}},
                                     {"first", 100, {8, 0.09}, {8, 0}}});
  const train::Advice advice = advise_layer_bits(costs, kPoor);
  CHECK(advice.flags == "--layer-bits noisy=4/8 --layer-bits 'my conv=8/4'");
  CHECK(says(advice.text, "2 layers behind 54% of the error, for 500 more bytes"));
  CHECK(says(advice.text, "--epochs"));
  Outcome trained = kPoor;
  trained.trained = true;
  CHECK(says(advise_layer_bits(costs, trained).text, "before training"));
}

TEST_CASE("one layer that is to blame is advised whatever it takes") {
  const LayerCosts costs =
      costs_of({{"fc", 8000, {2, 0.6}, {2, 0.3}}, {"head", 80, {8, 0.1}, {8, 0}}});
  const train::Advice advice = advise_layer_bits(costs, kPoor);
  CHECK(advice.flags == "--layer-bits fc=8/8");
  CHECK(says(advice.text, "6000 more bytes"));
}

TEST_CASE("an error that is spread gets wider defaults, but never narrower ones") {
  CHECK(advise_layer_bits(spread(0.9, 0.1), kPoor).flags == "--weight-bits 5");
  CHECK(says(advise_layer_bits(spread(0.9, 0.1), kPoor).text, "4000 more bytes"));
  CHECK(advise_layer_bits(spread(0.1, 0.9), kPoor).flags == "--act-bits 6");
  CHECK(advise_widths(spread(0.5, 0.5)).flags == "--weight-bits 5 --act-bits 6");

  Outcome by_pattern = kPoor;
  by_pattern.weight_bits = by_pattern.act_bits = 8;
  CHECK(advise_layer_bits(spread(0.9, 0.1), by_pattern).flags.empty());

  LayerCosts broken = spread(1, 0);
  broken.snr_db = -10;
  Outcome at_chance = kPoor;
  at_chance.snr_db = -1;
  CHECK(advise_layer_bits(broken, at_chance).flags == "--weight-bits 7");
}

TEST_CASE("no flag is advised where nothing is to be gained") {
  const LayerCosts costs = spread(0.9, 0.1);
  const auto advises = [&](Outcome outcome) {
    outcome.weight_bits = 4;
    return !advise_layer_bits(costs, outcome).flags.empty();
  };
  // 9 of 100 answers differ, so chance alone moves the accuracy by 3 points.
  CHECK(!advises({100, false, 10, 91, 88, 90}));
  CHECK(advises({10'000, false, 10, 91, 88, 90}));
  CHECK(!advises({.snr_db = 10, .rmse = 1.01, .float_rmse = 1}));
  CHECK(advises({.snr_db = 40, .rmse = 1.1, .float_rmse = 1}));
  CHECK(!advises({.snr_db = 10, .float_agreement = 99.5}));
  CHECK(advises({.snr_db = 40, .float_agreement = 95}));
  CHECK(!advises({.snr_db = 35}));
  CHECK(advises({.snr_db = 20}));

  CHECK(advise_layer_bits(costs_of({{"wide", 10, {8, 0.9}, {4, 0.1}}}), kPoor).flags.empty());
  LayerCosts robust = costs;
  robust.changed_answers = 0.5;
  CHECK(advise_widths(robust).flags.empty());
}

TEST_CASE("a damaged model is called so, by whichever measure there is") {
  const auto warning = [](const Outcome& outcome) {
    return advise_layer_bits({}, outcome).warning;
  };
  CHECK(says(warning({1000, false, 10, 60, 67, 90}),
             "damaged: its accuracy fell from 90.00% to 67.00%"));
  CHECK(warning({1000, false, 0, 40, 68, 90}).empty());
  CHECK(warning({4, false, 0, 25, 25, 50}).empty());  // One sample, which is within chance.
  CHECK(
      says(warning({.snr_db = 40, .rmse = 6, .float_rmse = 3, .rmse_of_mean = 10}), "from 3 to 6"));
  CHECK(warning({.snr_db = 40, .rmse = 5, .float_rmse = 1e-8, .rmse_of_mean = 10}).empty());
  CHECK(says(warning({.snr_db = 10, .float_agreement = 49}), "49.00% of its answers"));
  CHECK(warning({.snr_db = 10, .float_agreement = 50}).empty());
  CHECK(says(warning({.snr_db = 5}), "5.0 dB"));
  CHECK(warning({.snr_db = 7}).empty());
}

TEST_CASE("a model that is damaged at 8 bits gets the cause and what is left to try") {
  const auto text = [](double of_input, double snr_db) {
    return advise_layer_bits(costs_of({{"stem", 10, {8, 1 - of_input}, {8, of_input}}}),
                             {.snr_db = snr_db})
        .text;
  };
  for (const char* part : {"stem", "dwarf", "--epochs"}) CHECK(says(text(0.9, 0), part));
  CHECK(text(0.1, 0).find("dwarf") == std::string::npos);
  CHECK(text(0.9, 20).find("--epochs") == std::string::npos);
}

}  // namespace stepgrad::testing
