// Generated C against the engine.
#include <set>

#include "models.hpp"
#include "quant/c/generated/on_host.hpp"
#include "recipe.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

using X = const Tensor&;
using Names = std::vector<std::string>;

quant::Model reference(const std::string& name, Pair image, int bits) {
  manual_seed(1);
  return prepared(*models::make(name, {image}), {1, image.h, image.w},
                  models::recipe(name, bits, bits));
}

}  // namespace

TEST_CASE("seeded random networks have the engine's bits") {
  std::set<std::string> seen;
  for (uint64_t seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    const auto [model, inputs] = random_device_model(seed);
    CHECK(runs_exactly(model, inputs));
    for (const std::string& kernel : c_kernels(model)) seen.insert(kernel);
  }
  for (const std::string kernel : {"product", "product+max_pool", "product+activation", "depthwise",
                                   "average", "max_pool", "join", "copy", "activation"})
    CHECK_MESSAGE(seen.contains(kernel), kernel);
}

TEST_CASE("the reference models export as they are, also where pooling drops a row") {
  for (const auto& [name, image, bits] : {std::tuple{"mlp", Pair(9), 3},
                                          {"convnet", {14, 11}, 2},
                                          {"tiny", 28, 4},
                                          {"tiny", {1, 7}, 8}}) {
    const std::string model = name;
    CAPTURE(model);
    CHECK(runs_exactly(reference(name, image, bits), hard_inputs({1, image.h, image.w})));
  }
  CHECK(c_kernels(reference("convnet", {14, 11}, 4)) ==
        Names{"product+max_pool", "product+max_pool", "product", "product"});
}

TEST_CASE("weights take their true width in flash, at every width") {
  for (int bits = 2; bits <= 8; ++bits) {
    CAPTURE(bits);
    manual_seed(bits);
    nn::Sequential net(nn::Linear(640, 32), nn::ReLU(), nn::Linear(32, 4));
    const quant::Model model = prepared(net, {640}, quant::presets::lsq_plus(bits, bits));
    const int64_t weights = 640 * 32 * bits / 8;
    CHECK(model.c_info().steps[1].flash_data_bytes >= weights);
    CHECK(model.c_info().steps[1].flash_data_bytes < weights + 32 * 24);
    CHECK(runs_exactly(model, hard_inputs({640})));
  }
}

TEST_CASE("weights and inputs at the ends of their formats overflow no shared register") {
  for (const auto& [weight_bits, act_bits] : {std::pair{4, 4}, {4, 8}, {2, 2}, {8, 8}}) {
    // Every row has one sign throughout.
    const Tensor signs = tensor<float>({1, -1, -1, 1, 1, -1, 1, 1}, {8, 1, 1, 1});
    nn::Sequential net(nn::Conv2d(ones({8, 8, 1, 1})),
                       nn::Conv2d(signs * ones({1, 1, 3, 3}), {}, {.padding = 1, .groups = 8}),
                       nn::Conv2d(signs * ones({1, 8, 5, 5}), {}, {.padding = 2}), nn::Flatten(),
                       nn::Linear(8 * 36, 2));
    const quant::Model model =
        placed(net, {8, 6, 6}, quant::presets::lsq_plus(weight_bits, act_bits));
    CHECK(runs_exactly(model, hard_inputs({8, 6, 6})));
  }
}

TEST_CASE("a model may end in codes, or in any activation of them") {
  for (const auto activation :
       {+[](X x) { return x; }, sigmoid, +[](X x) { return max(x, {1}); }}) {
    manual_seed(2);
    nn::Sequential net(nn::Linear(5, 7), quant::Stub(), nn::Lambda(activation));
    CHECK(runs_exactly(prepared(net, {5}, quant::presets::lsq_plus(4, 3)), hard_inputs({5})));
  }
}

TEST_CASE("a model may end in max pooling, also of channels that fall") {
  for (const auto pool : {+[](X x) { return max_pool2d(relu(x), 2); },
                          +[](X x) {
                            return max(x, {2, 3});
                          }}) {
    manual_seed(2);
    nn::BatchNorm2d norm(3);
    std::ranges::copy(std::vector{-1.0F, 0.0F, 2.0F}, norm.weight.write<float>().begin());
    nn::Sequential net(nn::Conv2d(2, 3, 3), std::move(norm), nn::Lambda(pool));
    CHECK(runs_exactly(placed(net, {2, 7, 8}, quant::presets::lsq_plus(4, 4)),
                       hard_inputs({2, 7, 8})));
  }
}

TEST_CASE("max pooling at the end takes the least code where the scale behind it is negative") {
  const auto ending_in = [](const nn::AnyLayer& scaling) {
    manual_seed(2);
    nn::Sequential net(nn::Conv2d(2, 3, 3), quant::Stub());
    net.add(scaling);
    net.add(nn::MaxPool2d(2));
    return prepared(net, {2, 7, 8}, quant::presets::lsq_plus(4, 4));
  };
  nn::BatchNorm2d norm(3);
  std::ranges::copy(std::vector{-1.0F, 0.0F, 2.0F}, norm.weight.write<float>().begin());
  CHECK(runs_exactly(ending_in(std::move(norm)), hard_inputs({2, 7, 8})));
  CHECK(runs_exactly(ending_in(nn::Lambda([](X x) { return x * -1; })), hard_inputs({2, 7, 8})));

  const quant::Model rising = ending_in(nn::Lambda([](X x) { return x * 2; }));
  CHECK(runs_exactly(rising, hard_inputs({2, 7, 8})));
  CHECK(c_kernels(rising).front() == "product+max_pool");
}

TEST_CASE(
    "a model may end in moves of codes that were padded and then scaled, but not pad floats") {
  const auto ending_in = [](Tensor (*move)(X)) {
    manual_seed(2);
    const auto end = [move](X x) { return move(pad(x, {1, 0, 0, 2}) * 2 + 1); };
    nn::Sequential net(nn::Conv2d(2, 3, 3), quant::Stub(), nn::Lambda(end));
    return prepared(net, {2, 5, 6}, quant::presets::calibrated_int8());
  };
  CHECK(runs_exactly(ending_in([](X x) { return flatten(x, 1); }), hard_inputs({2, 5, 6})));
  const quant::Model padded_again = ending_in([](X x) { return pad(x, {1, 1}); });
  CHECK(fails([&] { padded_again.c_info(); }, {"pads floats"}));
}

TEST_CASE("flash does not grow with the length of a signal or the size of an output") {
  const auto flash_for = [](int64_t length) {
    manual_seed(4);
    // It ends in a pixel shuffle, which interleaves the channels' scales.
    const auto shuffle = [](X x) {
      const Tensor apart = reshape(x, {-1, 3, 2, 2, x.size(2), x.size(3)});
      return reshape(permute(apart, {0, 1, 4, 2, 5, 3}), {-1, 3, 2 * x.size(2), 2 * x.size(3)});
    };
    nn::Sequential net(nn::Conv2d(1, 8, {1, 3}), nn::ReLU(),
                       nn::MaxPool2d({1, 3}, {.padding = {0, 1}}), nn::AvgPool2d({1, 2}),
                       nn::Conv2d(8, 12, 1), nn::Lambda(shuffle));
    const quant::Model model = placed(net, {1, 2, length}, quant::presets::lsq_plus(4, 4));
    CHECK(runs_exactly(model, samples(2, {1, 2, length})));
    return model.c_info().flash_data_bytes;
  };
  CHECK(flash_for(6000) < flash_for(60) + 200);
}

TEST_CASE("classify finds the first largest output, which need not have the largest sum") {
  // Rows 1 and 3 are equal, and row 0 has the same codes with a smaller step.
  const Tensor weight = tensor<float>({1, 1, 2, 2, -1, 3, 2, 2}, {4, 2});
  nn::Sequential net{nn::Linear(weight)};
  const quant::Model model = placed(net, {2}, quant::presets::lsq_plus(8, 8));
  const Tensor inputs = tensor<float>({1, 1, 0, 0, -1, -1, -1, 1}, {4, 2});
  CHECK(argmax(model(inputs), 1).to_vector<int64_t>() == Shape{1, 0, 0, 2});
  CHECK(runs_exactly(model, inputs));
}

TEST_CASE("results overwrite inputs, and are packed, so a chain needs little more than one value") {
  manual_seed(3);
  const auto arena_for = [](int64_t channels) {
    nn::Sequential net(nn::Conv2d(1, channels, 3, {.padding = 1}));
    for (const int64_t groups : {int64_t{1}, channels, int64_t{1}})
      net.add(nn::Conv2d(channels, channels, 3, {.padding = 1, .groups = groups}));
    net.add(nn::Conv2d(channels, 1, 1));
    const quant::Model model = placed(net, {1, 64, 64}, quant::presets::lsq_plus(4, 4));
    CHECK(runs_exactly(model, samples(1, {1, 64, 64})));
    return model.c_info().arena_bytes;
  };
  CHECK(arena_for(16) < 64 * 64 * 16 * 0.5 * 1.1);
  CHECK(arena_for(5) < 64 * 64 * 5 * 0.5 * 1.1);
}
