#include <algorithm>

#include "small_net.hpp"

namespace stepgrad::testing {
namespace {

TEST_CASE("loading copies values into the tensors that the model already has") {
  SmallNet trained;
  trained(images());
  SmallNet net;
  const Tensor weight = net.head.as<nn::Linear>().weight;
  net.load_state_dict(trained.state_dict());
  CHECK(identical(net.state_dict(), trained.state_dict()));
  CHECK(identical(weight, trained.state_dict().at("head.weight")));
  CHECK(weight.requires_grad());
  weight.write<float>()[0] = 7;
  CHECK(trained.state_dict().at("head.weight").read<float>()[0] != 7);
}

TEST_CASE("a state that does not fit lists every fault and changes nothing") {
  SmallNet other;
  nn::freeze_batch_norm(other);
  StateDict state = other.state_dict();
  state.tensors.erase("gain");
  state.tensors.erase("block.norm.running_var");
  state.tensors["tail.weight"] = zeros({1});
  state.tensors["head.weight"] = zeros({12, 5});
  state.tensors["head.bias"] = zeros({5}, DType::Int32);

  SmallNet net;
  const StateDict before = copy_of(net.state_dict());
  CHECK(fails([&] { net.load_state_dict(state); },
              {"missing: block.norm.running_var, gain", "unexpected: tail.weight",
               "misshapen: head.bias (int32 [5]", "head.weight (float32 [12, 5]", "[5, 12]"}));
  CHECK(identical(net.state_dict(), before));
}

TEST_CASE("one name of a tied weight is enough, and none is too few") {
  const Tensor weight = zeros({2, 2});
  nn::Sequential net(nn::Linear{weight}, nn::Linear{weight});
  net.load_state_dict({{{"1.weight", ones({2, 2})}}});
  CHECK(identical(weight, ones({2, 2})));
  CHECK(fails([&] { net.load_state_dict({}); }, {"missing: 0.weight, 1.weight"}));
}

TEST_CASE("frozen statistics are used in training, left alone, and saved as frozen") {
  SmallNet net;
  net(images());
  nn::freeze_batch_norm(net);
  const StateDict before = copy_of(net.state_dict());
  SmallNet loaded;
  loaded.load_state_dict(before);
  net.eval();
  CHECK(identical(loaded(images()), net(images())));
  CHECK(identical(loaded.state_dict(), before));
  CHECK(identical(net.state_dict(), before));
}

TEST_CASE("a state with another setting, or a flag that is neither true nor false, is refused") {
  struct Tuned : nn::Layer {
    explicit Tuned(const std::string& bits) {
      set_setting("bits", bits);
      set_flag("ready", true);
    }
  };
  nn::Sequential net(Tuned("4"));
  CHECK(fails([&] { net.load_state_dict(nn::Sequential(Tuned("8")).state_dict()); },
              {"0.bits is \"8\" in the state and \"4\" in the model"}));
  CHECK(fails(
      [&] {
        net.load_state_dict({.metadata = {{"0.ready", "True"}}});
      },
      {"0.ready", "\"True\""}));
}

using Names = std::vector<std::string>;

TEST_CASE("a lenient load takes what fits and lists the rest") {
  SmallNet other;
  other(images());
  nn::freeze_batch_norm(other);
  StateDict state = other.state_dict();
  state.tensors.erase("gain");
  state.tensors["tail.weight"] = zeros({1});
  state.tensors["head.weight"] = zeros({7, 12});
  state.tensors["head.bias"] = zeros({5}, DType::Int32);
  state.tensors["block.conv.bias"] = full({3}, 1.5, DType::Float16);

  SmallNet net;
  StateDict expected = copy_of(other.state_dict());
  expected.tensors["block.conv.bias"] = full({3}, 1.5);
  for (const char* kept : {"gain", "head.weight", "head.bias"})
    expected.tensors[kept] = clone(net.state_dict().at(kept));
  CHECK(fails([&] { net.load_state_dict(state, {}); }, {"missing: gain"}));
  const nn::IncompatibleKeys skipped = net.load_state_dict(state, {.strict = false});
  CHECK(skipped.missing_keys == Names{"gain"});
  CHECK(skipped.unexpected_keys == Names{"tail.weight"});
  CHECK(skipped.mismatched_keys == Names{"head.bias", "head.weight"});
  CHECK(identical(net.state_dict(), expected));
}

TEST_CASE("a lenient load takes a tied weight from whichever name fits") {
  const Tensor weight = zeros({2, 2});
  nn::Sequential net(nn::Linear{weight}, nn::Linear{weight});
  const nn::LoadStateDictOptions lenient{.strict = false};
  CHECK(net.load_state_dict({{{"0.weight", ones({2, 2})}}}, lenient).missing_keys.empty());
  CHECK(identical(weight, ones({2, 2})));
  for (const auto& [fits, other] : {std::pair("0.weight", "1.weight"), {"1.weight", "0.weight"}}) {
    const Tensor values = randn({2, 2});
    const nn::IncompatibleKeys skipped =
        net.load_state_dict({{{fits, values}, {other, ones({3})}}}, lenient);
    const Names wrong = {other};
    CHECK(skipped.mismatched_keys == wrong);
    CHECK(identical(weight, values));
  }
  CHECK(net.load_state_dict({}, lenient).missing_keys == Names{"0.weight", "1.weight"});
}

TEST_CASE("a lenient load does not write to the tensors that it skips") {
  SmallNet net;
  const Tensor loss = sum(net(images()));
  net.load_state_dict({}, {.strict = false});
  CHECK_NOTHROW(backward(loss));
}

TEST_CASE("a lenient load takes a quanter whole or not at all") {
  const auto trained = [](int weight_bits, int64_t classes, bool converted) {
    nn::Sequential net(nn::Linear(4, 6), nn::Linear(6, classes));
    quant::prepare(
        net, {quant::lsq_plus_act(), quant::lsq({{Encoding::Signed, weight_bits}, per_channel()})});
    for (int i = 0; i < weight_bits + classes; ++i) net(randn({8, 4}));
    if (converted) quant::convert(net);
    return net;
  };
  for (const bool converted : {false, true}) {
    CAPTURE(converted);
    const StateDict state = trained(8, 3, converted).state_dict();

    nn::Sequential narrower = trained(4, 3, converted);
    const StateDict before = copy_of(narrower.state_dict());
    const Names skipped = narrower.load_state_dict(state, {.strict = false}).mismatched_keys;
    const StateDict after = narrower.state_dict();
    CHECK(std::ranges::count(skipped, "0.weight_quanter.grid") == 1);
    CHECK(identical(after.under("0.weight_quanter"), before.under("0.weight_quanter")));
    CHECK(identical(after.under("0.input_quanter"), state.under("0.input_quanter")));
    // Codes belong to their grid, and floats to none.
    CHECK(identical(after.at("0.weight"), (converted ? before : state).at("0.weight")));

    nn::Sequential new_head = trained(8, 5, converted);
    const StateDict own = copy_of(new_head.state_dict());
    new_head.load_state_dict(state, {.strict = false});
    CHECK(identical(new_head.state_dict().under("0"), state.under("0")));
    CHECK(
        identical(new_head.state_dict().under("1.weight_quanter"), own.under("1.weight_quanter")));
  }
}

TEST_CASE("codes that a lenient load keeps also keep their step") {
  const auto converted = [](int64_t classes) {
    nn::Sequential net(nn::Linear(4, classes));
    quant::prepare(net, {quant::lsq_plus_act(), quant::lsq_plus_weight({8, per_tensor()})});
    net(randn({8, 4}));
    quant::convert(net);
    return net;
  };
  nn::Sequential net = converted(3);
  const StateDict before = copy_of(net.state_dict());
  net.load_state_dict(converted(5).state_dict(), {.strict = false});
  CHECK(identical(net.state_dict(), before));
}

TEST_CASE("a lenient load skips a flag that is neither true nor false") {
  SmallNet net;
  const nn::IncompatibleKeys skipped =
      net.load_state_dict({.metadata = {{"block.norm.frozen", "True"}}}, {.strict = false});
  CHECK(skipped.mismatched_keys == Names{"block.norm.frozen"});
  CHECK(net.state_dict().metadata.at("block.norm.frozen") == "false");
}

}  // namespace
}  // namespace stepgrad::testing
