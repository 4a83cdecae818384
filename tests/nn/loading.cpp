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

}  // namespace
}  // namespace stepgrad::testing
