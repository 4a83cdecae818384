#include "quant/fixtures.hpp"

using namespace stepgrad;
using namespace stepgrad::quant;
using namespace stepgrad::testing;

namespace {

// "stem", "blocks.0.fc", "blocks.0.act", "blocks.1.fc", "blocks.1.act" and "head".
nn::Sequential nested() {
  nn::Sequential model;
  model.add("stem", nn::Conv1d(2, 2, 1));
  const nn::Child blocks = model.add("blocks", nn::Sequential());
  for (int i = 0; i < 2; ++i) {
    auto& block = blocks.as<nn::Sequential>().add(nn::Sequential()).as<nn::Sequential>();
    block.add("fc", nn::Linear(4, 4));
    block.add("act", nn::ReLU());
  }
  model.add("head", nn::Linear(4, 2));
  return model;
}

QuanterFactory bits(int count) { return lsq({{Encoding::Signed, count}}); }

// One digit for each of the four layers with weights: its quanter's bits, or "-" for none.
std::string widths(nn::Layer& model, const std::string& slot = "weight_quanter") {
  std::string digits;
  const auto state = model.state_dict().metadata;
  for (const std::string layer : {"stem.", "blocks.0.fc.", "blocks.1.fc.", "head."}) {
    const std::string path = layer + slot;
    digits += state.contains(path + ".grid")
                  ? std::to_string(quanter_at(model, path).spec().format.bits)
                  : "-";
  }
  return digits;
}

std::string widths_under(const std::vector<Rule>& rules) {
  nn::Sequential model = nested();
  prepare(model, {bits(8), bits(8), rules});
  return widths(model);
}

Rule weights(Selector layers, int count) {
  return {.layers = std::move(layers), .weight = bits(count)};
}

}  // namespace

TEST_CASE("instance beats name beats pattern beats type beats the default, in any order") {
  std::vector<int> order = {0, 1, 2, 3};
  do {
    nn::Sequential model = nested();
    const std::vector<Rule> rules = {
        weights(by_type<nn::Linear>(), 7), weights(by_name("blocks.?.fc"), 6),
        weights(by_name("blocks.1.fc"), 5), weights(by_instance(model.find("blocks.1")), 4)};
    Config config{.weight = bits(8)};
    for (const int index : order) config.rules.push_back(rules[index]);
    prepare(model, config);
    CHECK(widths(model) == "8647");
  } while (std::ranges::next_permutation(order).found);
  CHECK(widths_under({weights(by_name("blocks.1"), 5), weights(by_name("*.fc"), 6)}) == "8658");
}

TEST_CASE("among equal selectors the more direct wins, then the later") {
  CHECK(widths_under({weights(by_name("blocks.0.fc"), 3), weights(by_name("blocks"), 5)}) ==
        "8358");
  CHECK(widths_under({weights(by_name("*.fc"), 3), weights(by_name("*1.fc"), 5)}) == "8358");
  CHECK(widths_under({weights(by_name("*1.fc"), 5), weights(by_name("*.fc"), 3)}) == "8338");
}

TEST_CASE("a rule changes only the choices that it names") {
  nn::Sequential model = nested();
  prepare(model,
          {bits(8),
           bits(7),
           {{by_type("Linear"), bits(6)}, weights(by_name("head"), 3), {by_name("stem"), none()}}});
  CHECK(widths(model) == "7773");
  CHECK(widths(model, "input_quanter") == "-666");
}

TEST_CASE("a skipped layer stays the float layer that it was") {
  nn::Sequential model = nested();
  const nn::Layer* skipped = &model.find("blocks.0.fc");
  prepare(model, {bits(8), bits(8), {skip(by_name("blocks")), weights(by_name("blocks.1"), 2)}});
  CHECK(widths(model) == "8-28");
  CHECK(widths(model, "input_quanter") == "8--8");
  CHECK(&model.find("blocks.0.fc") == skipped);
}

TEST_CASE("weights alone or activations alone are quantized and converted") {
  for (const bool on_weights : {true, false}) {
    const Tensor weight = randn({3, 6});
    const Tensor x = randn({4, 6});
    nn::Sequential model{nn::Linear(weight)};
    prepare(model, on_weights ? Config{.weight = bits(3)} : Config{.activation = bits(3)});
    model(x);
    const Grid grid = quanter_at(model, on_weights ? "0.weight_quanter" : "0.input_quanter").grid();
    const Tensor expected =
        on_weights ? linear(x, on_grid(weight, grid)) : linear(on_grid(x, grid), weight);
    convert(model);
    CHECK(close(model(x), expected));
    CHECK(weight.dtype() == (on_weights ? DType::Int8 : DType::Float32));
  }
}

TEST_CASE("a config that cannot apply is an error, and leaves the model as it was") {
  nn::Sequential model = nested();
  const Tensor x = randn({1, 2, 4});
  const Tensor in_float = model(x);
  optim::SGD sgd(model.parameters(), {.lr = 0.1});
  const Snapshot before(model);
  const nn::ReLU stranger;
  const auto refused = [&](const Rule& rule, const std::vector<std::string>& parts) {
    const Config config{
        bits(2), bits(2), {{.layers = by_type<nn::ReLU>(), .output = bits(2)}, rule}};
    CHECK(fails([&] { prepare(model, config); }, parts));
    CHECK(before.unchanged());
    CHECK(identical(model(x), in_float));
  };
  refused(skip(by_name("haed")), {"name \"haed\"", "matches no layer"});
  refused(skip(by_name("layer*")), {"pattern \"layer*\""});
  refused(skip(by_type<nn::Conv2d>()), {"type \"Conv2d\""});
  refused(skip(by_instance(stranger)), {"instance", "ReLU"});
  refused(weights(by_name("blocks.0.act"), 4), {"that it could quantize"});
  refused({by_name("head"), lsq({kInt4, per_group(2)})}, {"head.input_quanter", "for weights"});
  CHECK(fails([&] { prepare(model, {}); }, {"no layer"}));
  CHECK_NOTHROW(sgd.step());

  nn::Linear bare(2, 2);
  CHECK(fails([&] { prepare(bare, {bits(8)}); }, {"Sequential"}));
}

TEST_CASE("prepare keeps names, tensors, hooks and modes, and makes older optimizers refuse") {
  nn::Sequential model = small_mlp();
  const nn::Named<Tensor> before = model.named_parameters();
  before[0].second.set_requires_grad(false);
  optim::SGD early(model.parameters(), {.lr = 0.1});
  int calls = 0;
  model[0]->add_hook([&](nn::Layer&, const Tensors&, Tensors&) { ++calls; });
  model[2]->eval();
  prepare(model, presets::calibrated_int8());
  for (const auto& [name, values] : before) CHECK(model.state_dict().at(name).is(values));
  CHECK(!before[0].second.requires_grad());
  CHECK(quanter_at(model, "0.input_quanter").training());
  CHECK(!quanter_at(model, "2.input_quanter").training());
  model(ones({1, 6}));
  CHECK(calls == 1);
  CHECK(fails([&] { early.step(); }, {"after prepare"}));
}

TEST_CASE("a second prepare finds layers by their float types, and keeps what it does not name") {
  nn::Sequential model = nested();
  prepare(model, {bits(8), bits(8)});
  prepare(model, {.rules = {weights(by_type<nn::Linear>(), 4), skip(by_name("head"))}});
  CHECK(widths(model) == "844-");
  CHECK(widths(model, "input_quanter") == "888-");
}

TEST_CASE("each preset gives its formats, and converts to a model close to float") {
  const auto check = [](const Config& config, const std::string& input, const std::string& weight,
                        double tolerance) {
    nn::Sequential model = small_mlp();
    const Tensor x = randn({32, 6});
    const Tensor in_float = model(x);
    prepare(model, config);
    calibrate_on(model, x);
    convert(model);
    auto settings = model.state_dict().metadata;
    CHECK(settings["2.input_quanter.grid"] == input);
    CHECK(settings["2.weight_quanter.grid"] == weight);
    const float error = mean(abs(model(x) - in_float)).item() / mean(abs(in_float)).item();
    INFO(weight);
    CHECK(error > 0);
    CHECK(error < tolerance);
  };
  const std::string rows = " per channel on axis 0";
  check(presets::lsq_plus(6, 7), "uint7 per tensor with zero points", "int6" + rows, 0.1);
  check(presets::lsq_symmetric_int8(), "narrow8 per tensor", "narrow8" + rows, 0.03);
  check(presets::calibrated_int8(), "uint8 per tensor with zero points", "narrow8" + rows, 0.03);
  check(presets::calibrated_symmetric_int8(), "narrow8 per tensor", "narrow8" + rows, 0.03);
  check(presets::calibrated_fp8(), "e4m3 per tensor", "e4m3" + rows, 0.1);
  check(presets::calibrated_fp8(Encoding::E5M2), "e5m2 per tensor", "e5m2" + rows, 0.2);
  check(presets::weight_only(4, 2), "", "int4 per 2 on axis 1", 0.2);
}
