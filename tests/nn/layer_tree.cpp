#include "small_net.hpp"

namespace stepgrad::testing {
namespace {

TEST_CASE("names are dotted and in the order of registration") {
  SmallNet net;
  CHECK(names(net.named_parameters()) ==
        "gain;block.conv.weight;block.conv.bias;block.norm.weight;block.norm.bias;"
        "head.weight;head.bias;");
  CHECK(names(net.named_buffers()) ==
        "block.norm.running_mean;block.norm.running_var;block.norm.num_batches_tracked;");
  CHECK(names(net.named_children()) == "block;extra;head;");
  CHECK(names(net.named_layers()) == ";block;block.conv;block.norm;head;");
  CHECK(net.parameters()[0].is(net.gain));
}

TEST_CASE("a name is one word, used once") {
  nn::Sequential layers;
  layers.add("first", nn::ReLU());
  CHECK(fails([&] { layers.add("first", nn::ReLU()); }, {"\"first\"", "twice"}));
  CHECK(fails([&] { layers.add("a.b", nn::ReLU()); }, {"\"a.b\"", "dot"}));
  CHECK(fails([&] { layers.add("", nn::ReLU()); }, {"empty"}));
  CHECK(fails([&] { layers[1]; }, {"no layer 1 among 1"}));
}

TEST_CASE("find, parent_of, is_leaf and as walk the tree") {
  SmallNet net;
  nn::Layer& conv = net.find("block.conv");
  CHECK(&conv == net.block.as<Block>().conv.get().get());
  CHECK(&net.find("") == &net);
  CHECK(net.parent_of(conv) == &*net.block);
  CHECK(net.parent_of(*net.block) == &net);
  CHECK(net.parent_of(net) == nullptr);
  CHECK(conv.is_leaf());
  CHECK_FALSE(net.block->is_leaf());
  CHECK(conv.as<nn::Conv2d>().options.stride.h == 2);
  CHECK(fails([&] { conv.as<nn::Linear>(); }, {"is a Conv2d, not a Linear"}));
  CHECK(fails([&] { net.find("block.cnov"); }, {"\"block.cnov\"", "block.conv, block.norm"}));
  CHECK(fails([&] { net.find(".head"); }, {"\".head\""}));
  CHECK(fails([&] { net.find("extra"); }, {"\"extra\" is empty"}));
  CHECK(fails([&] { net.parent_of(nn::ReLU()); }, {"ReLU is not within"}));
}

TEST_CASE("the user's forward sees a replacement, also after the model has moved") {
  SmallNet first;
  SmallNet net = std::move(first);
  net.eval();
  net.replace("head", nn::Identity());
  net.replace("extra", nn::Lambda([](const Tensor& x) { return x + 1; }));
  net.replace("block.norm", nullptr);
  CHECK(close(net(images()), flatten(relu(net.find("block.conv")(images())) + 1, 1)));
  CHECK(names(net.named_parameters()) == "gain;block.conv.weight;block.conv.bias;");
  CHECK_FALSE(net.head->training());

  net.head.replace(nn::Tanh());
  CHECK(net.find("head").type_name() == "Tanh");
}

TEST_CASE("a layer cannot be put inside itself") {
  const auto outer = std::make_shared<nn::Sequential>(nn::ReLU());
  CHECK(fails([&] { outer->replace("0", outer); }, {"itself"}));
  CHECK(outer->find("0").type_name() == "ReLU");
}

TEST_CASE("train and eval reach every layer") {
  SmallNet net;
  CHECK(net.find("block.norm").training());
  net.eval();
  CHECK_FALSE(net.find("block.norm").training());
  net.train();
  CHECK(net.find("block.norm").training());
}

TEST_CASE("layer types have names") {
  struct Gate : nn::Layer {};
  CHECK(Gate().type_name() == "Gate");
  CHECK(fails([] { nn::layer_type("MyGate"); }, {"\"MyGate\"", "Conv2d"}));
  nn::register_layer_type<Gate>("MyGate");
  nn::register_layer_type<Gate>("MyGate");
  CHECK(Gate().type_name() == "MyGate");
  CHECK((nn::layer_type("MyGate") == typeid(Gate)));
  CHECK((nn::layer_type("Linear") == typeid(nn::Linear)));
  CHECK(fails([] { nn::register_layer_type<Gate>("Other"); }, {"\"MyGate\" is already"}));
  CHECK(fails([] { nn::register_layer_type<Block>("Linear"); }, {"\"Linear\" is already"}));
}

TEST_CASE("the layers that are new in 0.2 are found by name, unless a program has its own") {
  CHECK((nn::layer_type("Hardsigmoid") == typeid(nn::Hardsigmoid)));
  CHECK((nn::layer_type("MaxPool1d") == typeid(nn::MaxPool1d)));
  CHECK((nn::layer_type("AvgPool1d") == typeid(nn::AvgPool1d)));
  CHECK((nn::layer_type("AdaptiveMaxPool1d") == typeid(nn::AdaptiveMaxPool1d)));
  CHECK((nn::layer_type("AdaptiveAvgPool1d") == typeid(nn::AdaptiveAvgPool1d)));
  CHECK((nn::layer_type("Upsample") == typeid(nn::Upsample)));
  CHECK(fails([] { nn::layer_type("Upsampel"); }, {"Tanh, Upsample"}));

  struct Enlarge : nn::Layer {};
  nn::register_layer_type<Enlarge>("Upsample");
  CHECK((nn::layer_type("Upsample") == typeid(Enlarge)));
  CHECK(Enlarge().type_name() == "Upsample");
  CHECK(nn::Upsample({.scale_factor = 2}).type_name() == "Upsample");
  CHECK(fails([] { nn::register_layer_type<Block>("Upsample"); }, {"name of Enlarge"}));

  struct Hardsigmoid : nn::Layer {};
  nn::register_layer_type<Hardsigmoid>(Hardsigmoid().type_name());
  CHECK((nn::layer_type("Hardsigmoid") == typeid(Hardsigmoid)));

  struct MaxPool1d : nn::Layer {};
  nn::register_layer_type<MaxPool1d>("MyPool");
  CHECK((nn::layer_type("MyPool") == typeid(MaxPool1d)));
  CHECK((nn::layer_type("MaxPool1d") == typeid(nn::MaxPool1d)));
}

TEST_CASE("hooks run in order and may replace inputs and outputs") {
  nn::ReLU layer;
  const Tensor x = tensor<float>({-1, 2});
  const nn::HookHandle before = layer.add_pre_hook([](nn::Layer&, Tensors& in) { in[0] = -in[0]; });
  layer.add_hook([](nn::Layer&, const Tensors& in, Tensors& out) { out[0] = out[0] + in[0]; });
  layer.add_hook([](nn::Layer&, const Tensors&, Tensors& out) { out[0] = out[0] * 10; });
  CHECK(close(layer(x), tensor<float>({20, -20})));
  before.remove();
  CHECK(close(layer(x), tensor<float>({-10, 40})));
}

TEST_CASE("a hook may remove itself, replace its layer and call a layer from elsewhere") {
  SmallNet net;
  nn::Linear probe(5, 1);
  Tensor probed;
  int calls = 0;
  nn::HookHandle once;
  once = net.add_pre_hook([&](nn::Layer&, Tensors&) {
    ++calls;
    once.remove();
  });
  net.head->add_hook([&](nn::Layer&, const Tensors&, Tensors& out) {
    probed = probe(out[0]);
    net.replace("head", nn::Identity());
  });
  CHECK(net(images()).size(1) == 5);
  CHECK(net(images()).size(1) == 12);
  CHECK(probed.size(1) == 1);
  CHECK(calls == 1);
}

TEST_CASE("layers of several inputs and outputs chain") {
  struct Butterfly : nn::Layer {
    Tensors forward_many(const Tensors& in) override { return {in[0] + in[1], in[0] - in[1]}; }
  };
  nn::Sequential twice(Butterfly{}, Butterfly{});
  const Tensors in = {full({1}, 3), full({1}, 1)};
  CHECK(close(concat(twice(in)), tensor<float>({6, 2})));
  CHECK(fails([&] { twice(in[0], in[1]); }, {"2 outputs"}));
  CHECK(fails([&] { nn::ReLU()(in); }, {"ReLU", "one input, not 2"}));
  CHECK(fails([&] { nn::Layer()(in[0]); }, {"overrides neither"}));
}

TEST_CASE("summary lists types, settings and counts") {
  SmallNet net;
  net.gain.set_requires_grad(false);
  CHECK(nn::summary(net) ==
        "layer       type                                   parameters\n"
        "(model)     SmallNet                                        1\n"
        "block       Block\n"
        "block.conv  Conv2d(weight [3, 2, 3, 3], stride 2)          57\n"
        "block.norm  BatchNorm2d(3)                                  6\n"
        "head        Linear(weight [5, 12])                         65\n"
        "129 parameters, 128 of them trainable\n");
}

TEST_CASE("shared layers and tied weights are listed once and sum their gradients") {
  const auto shared = std::make_shared<nn::Linear>(full({1, 1}, 3));
  nn::Sequential net(shared, shared, nn::Linear(shared->weight));
  CHECK(names(net.named_parameters()) == "0.weight;");
  CHECK(names(net.named_layers()) == ";0;2;");
  CHECK(names(net.state_dict().tensors) == "0.weight;1.weight;2.weight;");
  backward(net(ones({1, 1})));
  CHECK(shared->weight.grad().item() == 27);  // 3 w^2
}

TEST_CASE("a frozen parameter gets no gradient, and stays frozen when it is tied") {
  SmallNet net;
  const Tensor frozen = net.head.as<nn::Linear>().weight.set_requires_grad(false);
  CHECK_FALSE(nn::Linear(frozen).weight.requires_grad());
  backward(sum(net(images())));
  for (const Tensor& parameter : net.parameters()) {
    CHECK(parameter.grad().defined() != parameter.is(frozen));
  }
}

TEST_CASE("calling an unregistered layer is an error if it has parameters of its own") {
  struct Forgetful : nn::Layer {
    nn::Linear fc{2, 2};
    Tensor forward(const Tensor& x) override { return fc(x); }
  };
  struct Tidy : nn::Layer {
    Tensor weight = parameter("weight", ones({2, 2}));
    Tensor forward(const Tensor& x) override { return nn::ReLU()(nn::Linear(weight)(x)); }
  };
  nn::Sequential net(Tidy{}, Forgetful{});
  CHECK(close(net[0](ones({2})), full({2}, 2)));
  CHECK(fails([&] { net(ones({2})); }, {"Linear in \"1\"", "Forgetful", "child("}));
}

}  // namespace
}  // namespace stepgrad::testing
