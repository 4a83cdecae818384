#include <algorithm>

#include "quant/nets/exact.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

const Shape kSample = {2, 6, 6};

std::shared_ptr<quant::GraphLayer> thawed(nn::Layer& model, const Shape& sample = kSample) {
  return quant::thaw(reloaded(quant::freeze(model, samples(1, sample))));
}

template <class T>
std::vector<std::string> names_of(const nn::Named<T>& list) {
  std::vector<std::string> names;
  for (const auto& entry : list) names.push_back(entry.first);
  std::ranges::sort(names);
  return names;
}

using Names = std::vector<std::string>;

}  // namespace

TEST_CASE("a thawed model has the names, outputs and gradients of the one that was frozen") {
  nn::Sequential original = small_convnet();
  original(samples(8, kSample, 3));
  const auto copy = thawed(original);
  CHECK(names_of(copy->named_parameters()) == names_of(original.named_parameters()));
  CHECK(copy->products() == Names{"conv", "fc"});
  CHECK(copy->find("conv").type_name() == "Conv2d");
  CHECK(copy->find("norm").type_name() == "BatchNorm2d");
  CHECK(copy->inputs()[0].shape == Shape{-1, 2, 6, 6});
  CHECK(copy->training());

  const Tensor x = samples(7, kSample);
  for (const bool released : {false, true}) {
    INFO("statistics released: ", released);
    original.train(released);
    if (released) nn::freeze_batch_norm(*copy, false);
    const Tensor expected = original(x);
    const Tensor actual = (*copy)(x);
    CHECK(identical(actual, expected));
    CHECK(copy->outputs()[0].shape == Shape{-1, expected.size(1)});
    const Tensor upstream = samples(7, {expected.size(1)}, 5);
    backward(sum(expected * upstream));
    backward(sum(actual * upstream));
    const StateDict state = copy->state_dict();
    for (const auto& entry : original.named_parameters())
      CHECK(identical(state.at(entry.first).grad(), entry.second.grad()));
  }
}

TEST_CASE("training a thawed model changes neither the Model nor another thawed copy") {
  nn::Sequential original = small_convnet();
  const Tensor x = samples(4, kSample);
  const quant::Model frozen = quant::freeze(original, x);
  const Tensor frozen_before = frozen(x);
  const auto trained = quant::thaw(frozen);
  const auto other = quant::thaw(frozen);
  const Tensor before = (*other)(x);
  optim::SGD optimizer(trained->parameters(), {.lr = 0.1});
  backward(sum((*trained)(x)));
  optimizer.step();
  CHECK_FALSE(identical((*trained)(x), before));
  CHECK(identical((*other)(x), before));
  CHECK(identical(frozen(x), frozen_before));
}

TEST_CASE("a layer that was called twice is one child, and tied weights stay tied") {
  Net net;
  const nn::Child twice = net.child("twice", nn::Conv1d(3, 3, 3, {.padding = 1}));
  const nn::Child tied = net.child("tied", nn::Conv1d(twice.as<nn::Conv1d>().weight));
  net.body = [&](const Tensors& x) { return Tensors{tied(twice(relu(twice(x[0]))))}; };
  const auto copy = thawed(net, {3, 8});
  CHECK(copy->products() == Names{"twice", "tied"});
  CHECK(names_of(copy->named_parameters()) == Names{"twice.bias", "twice.weight"});
  CHECK(identical((*copy)(samples(3, {3, 8})), net(samples(3, {3, 8}))));
}

TEST_CASE("products that were functions become children, and other tensors stay parameters") {
  Net net;
  const auto block = std::make_shared<Net>();
  const Tensor kernel = block->parameter("kernel", samples(2, {2, 1, 1}));
  const nn::Child inner = block->child("inner", nn::Conv2d(2, 2, 1));
  const Tensor position = block->parameter("position", samples(1, kSample));
  block->body = [=](const Tensors& x) {
    return Tensors{conv2d(inner(conv2d(x[0] + position, kernel)), kernel * 2) *
                   tensor<float>({1, 0, 1, 0, 1, 0})};
  };
  const nn::Child child = net.child("block", block);
  net.body = [&](const Tensors& x) { return child(x); };
  const auto copy = thawed(net);
  CHECK(copy->products() == Names{"block.conv2d", "block.inner", "block.conv2d_2"});
  CHECK(names_of(copy->named_parameters()) == Names{"block.conv2d.weight", "block.conv2d_2.weight",
                                                    "block.inner.bias", "block.inner.weight",
                                                    "block.position"});
  CHECK(identical((*copy)(samples(3, kSample)), net(samples(3, kSample))));
}

TEST_CASE("a weight that another op reads too is not replaced by its codes") {
  Net net;
  const nn::Child fc = net.child("fc", nn::Linear(4, 4));
  net.body = [&](const Tensors& x) {
    return Tensors{matmul(relu(fc(x[0])), fc.as<nn::Linear>().weight)};
  };
  const auto copy = thawed(net, {4});
  train(*copy, quant::presets::lsq_plus(4, 4), {4});
  check_exact(*copy, {4});
}

TEST_CASE("hooks, rules and replacement work on the children of a graph") {
  nn::Sequential original = small_convnet();
  const auto copy = thawed(original);
  Shape seen;
  copy->find("conv").add_hook(
      [&](nn::Layer&, const Tensors& inputs, Tensors&) { seen = inputs[0].shape(); });
  copy->replace("fc", nn::Linear(original.find("fc").as<nn::Linear>().weight.size(1), 7));
  quant::Config config = quant::presets::lsq_plus(4, 4);
  config.rules.push_back(quant::skip(quant::by_name("conv")));
  train(*copy, config, kSample);
  CHECK((*copy)(samples(3, kSample)).shape() == Shape{3, 7});
  CHECK(seen == Shape{3, 2, 6, 6});
  CHECK_FALSE(copy->input_quanter("conv"));
  CHECK(copy->input_quanter("fc").get().get() == &copy->find("fc.input_quanter"));
  CHECK(float_products(check_exact(*copy, kSample)) == Names{"conv"});
  CHECK(fails([&] { copy->input_quanter("norm"); }, {"no product", "norm"}));
}

TEST_CASE("a graph of several inputs and outputs checks what it is given") {
  Net net;
  net.body = [](const Tensors& x) { return Tensors{x[0] * x[1], x[1], relu(x[0] * x[1])}; };
  const Tensors x = {samples(3, {4}), samples(3, {1}, 2)};
  const auto copy = quant::thaw(quant::freeze(net, x));
  const Tensors y = (*copy)(x);
  REQUIRE(y.size() == 3);
  for (size_t i = 0; i < y.size(); ++i) CHECK(identical(y[i], net(x)[i]));
  CHECK(fails([&] { (*copy)(Tensors{x[0]}); }, {"takes 2 inputs, not 1"}));
  CHECK(fails([&] { (*copy)(Tensors{x[0], x[0]}); }, {"input 2", "[3, 4]", "[-1, 1]"}));
}

TEST_CASE("a final softmax is dropped, also behind a change of shape, and no other is") {
  const Tensor x = samples(3, {4, 1, 1});
  const auto dropped_from = [&](const std::function<Tensor(const Tensor&)>& function) {
    nn::Sequential model = nested(function);
    const auto copy = thawed(model, {4, 1, 1});
    const bool dropped = copy->drop_final_softmax();
    CHECK_FALSE(copy->drop_final_softmax());
    return dropped ? (*copy)(x) : Tensor();
  };
  CHECK(identical(dropped_from([](const Tensor& v) { return softmax(v * 2, 1); }), x * 2));
  CHECK(identical(dropped_from([](const Tensor& v) { return flatten(softmax(v * 2, 1), 1); }),
                  flatten(x * 2, 1)));
  CHECK(identical(dropped_from([](const Tensor& v) { return transpose(softmax(v * 2, 1), 1, 3); }),
                  transpose(x * 2, 1, 3)));
  CHECK_FALSE(dropped_from([](const Tensor& v) { return softmax(v, 1) * 2; }).defined());
  CHECK_FALSE(dropped_from([](const Tensor& v) {
                return reshape(softmax(v, 1), {-1, 2, 2});
              }).defined());
}

TEST_CASE("a quantized model cannot be thawed") {
  CHECK(fails([] { quant::thaw(frozen_convnet()); }, {"thaw", "quantized already"}));
}

TEST_CASE("a graph with a new head takes the rest of its old state") {
  nn::Sequential original = small_convnet();
  original.add("softmax", nn::Softmax());
  const auto copy = thawed(original);
  REQUIRE(copy->drop_final_softmax());
  const StateDict state = copy->state_dict().clone();
  copy->replace("fc", nn::Linear(72, 7));
  CHECK(copy->load_state_dict(state, {.strict = false}).mismatched_keys ==
        Names{"fc.bias", "fc.weight"});
}
