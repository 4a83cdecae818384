#include "quant/fixtures.hpp"

using namespace stepgrad;
using namespace stepgrad::quant;
using namespace stepgrad::testing;

namespace {

double decibels(const Tensor& truth, const Tensor& approximation) {
  const Tensor error = truth - approximation;
  return 10 * std::log10(sum(truth * truth).item() / sum(error * error).item());
}

}  // namespace

TEST_CASE("the report's numbers are those of a plain computation") {
  const Tensor weight = tensor<float>({7, 1.25, -3, 0.5, 3.5, -1.1F}, {2, 3});
  const Tensor x = tensor<float>({-9, 0.3F, 4.2F, 10.4F, 10.6F, 0}, {2, 3});
  nn::Sequential model(nn::Linear(weight), nn::BatchNorm1d(2), nn::Linear(2, 5));
  prepare(model, {min_max_observer({kUInt4, {}, Offset::ZeroPoint}),
                  abs_max_observer({kInt4, per_channel()}),
                  {skip(by_name("2"))}});
  calibrate_on(model, tensor<float>({-5, 0, 10}, {1, 3}));
  const Snapshot before(model);
  const Report found = report(model, x);
  CHECK(before.unchanged());

  const Tensor rounded_x = tensor<float>({-5, 0, 4, 10, 10, 0}, {2, 3});
  const Tensor rounded_weight = tensor<float>({7, 1, -3, 0.5, 3.5, -1}, {2, 3});
  REQUIRE(found.quanters.size() == 2);
  const QuanterReport& input = found.quanters[0];
  CHECK(input.layer == "0");
  CHECK(input.slot == "input_quanter");
  CHECK(!input.weight);
  CHECK(input.format == kUInt4);
  CHECK(input.values == 6);
  CHECK(input.step == 1);
  CHECK(input.clipped == doctest::Approx(2.0 / 6));
  CHECK(input.snr_db == doctest::Approx(decibels(x, rounded_x)));
  CHECK(input.layer_snr_db ==
        doctest::Approx(decibels(linear(x, weight), linear(rounded_x, rounded_weight))));
  CHECK(input.bytes == 4 + 1);
  CHECK(input.histogram == std::vector<int64_t>{1, 0, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 0, 0, 2});

  const QuanterReport& weights = found.quanters[1];
  CHECK(weights.weight);
  CHECK(weights.granularity == per_channel(0));
  CHECK(weights.step == 0.75);
  CHECK(weights.clipped == 0);
  CHECK(weights.snr_db == doctest::Approx(decibels(weight, rounded_weight)));
  CHECK(weights.bytes == 2 * 4 + 3);
  CHECK(weights.histogram == std::vector<int64_t>{0, 0, 0, 0, 0, 1, 1, 0, 0, 2, 0, 0, 0, 0, 0, 2});

  REQUIRE(found.float_layers.size() == 2);
  CHECK(found.float_layers[0].type == "BatchNorm1d");
  CHECK(found.float_layers[1].layer == "2");
  CHECK(found.float_layers[1].bytes == 15 * 4);

  const std::string table = to_string(found);
  for (const char* part :
       {"0.input_quanter", "uint4 per tensor", "33.33%", "in float: 2 (Linear, 60 bytes)"})
    CHECK_MESSAGE(table.find(part) != std::string::npos, table);
}

TEST_CASE("an fp8 histogram has one count for each finite value") {
  Stub stub;
  prepare(stub, presets::calibrated_fp8());
  calibrate_on(stub, scalar(448));
  const QuanterReport row = report(stub, tensor<float>({-448, -0.0F, 0, 416})).quanters[0];
  REQUIRE(row.histogram.size() == 253);
  CHECK(row.histogram[0] == 1);
  CHECK(row.histogram[126] == 2);
  CHECK(row.histogram[251] == 1);
  CHECK(std::isinf(row.snr_db));
}

TEST_CASE("a tied weight's bytes count once, and a quanter that is off leaves its layer in float") {
  const Tensor weight = randn({4, 4});
  nn::Sequential model(nn::Linear{weight}, nn::Linear{weight}, nn::Linear(4, 1));
  prepare(model, {.weight = lsq({kInt4})});
  model(ones({1, 4}));
  quanter_at(model, "2.weight_quanter").enable(false);
  const Report found = report(model, ones({1, 4}));
  REQUIRE(found.quanters.size() == 2);
  CHECK(found.quanters[0].bytes + found.quanters[1].bytes == 8 + 4);
  REQUIRE(found.float_layers.size() == 1);
  CHECK(found.float_layers[0].bytes == 5 * 4);
}

TEST_CASE("a report that fails leaves the model as it was") {
  nn::Sequential model = small_mlp();
  CHECK(fails([&] { report(model, ones({1, 6})); }, {"no quanters"}));
  prepare(model, presets::lsq_plus(4, 4));
  CHECK(fails([&] { report(model, ones({1, 6})); }, {"0.input_quanter", "seen no data"}));
  model(ones({1, 6}));
  const Snapshot before(model);
  CHECK(fails([&] { report(model, ones({1, 7})); }, {"7"}));
  CHECK(before.unchanged());
  CHECK(model(ones({1, 6})).shape() == Shape{1, 3});
}
