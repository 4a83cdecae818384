// Where tensors that lie differently in memory meet, and where weights move behind their quanter.
#include <algorithm>

#include "models.hpp"
#include "quant/nets/exact.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

using X = const Tensor&;

nn::Child conv(Net& net, const std::string& name, int64_t in) {
  return net.child(name, nn::Conv2d(in, 16, 3, {.padding = 1}));
}

// Trains at this width, and demands identical bits and integer products.
void check_on_integers(nn::Layer& net, int bits, const Shape& sample, int64_t batch) {
  train(net, quant::presets::lsq_plus(bits, bits), sample);
  CHECK(float_products(check_exact(net, sample, batch)).empty());
}

}  // namespace

TEST_SUITE_BEGIN("exactness");

TEST_CASE("the mean of a parameter plus a convolution is exact") {
  manual_seed(0);
  Net net;
  const Tensor positions = net.parameter("positions", randn({1, 16, 8, 8}));
  const nn::Child features = conv(net, "conv", 3);
  net.body = [&](const Tensors& in) { return Tensors{mean(positions + features(in[0]), {2, 3})}; };
  check_on_integers(net, 8, {3, 8, 8}, 4);
}

TEST_CASE("the mean behind GroupNorm and a shortcut is exact") {
  manual_seed(0);
  Net net;
  const nn::Child features = conv(net, "conv", 3);
  const nn::Child skip = conv(net, "skip", 3);
  const nn::Child norm = net.child("norm", nn::GroupNorm(4, 16));
  const nn::Child head = net.child("head", nn::Linear(16, 10));
  net.body = [&](const Tensors& in) {
    const Tensor main = norm(features(in[0]));
    const Tensor pooled = mean(relu(main + skip(in[0])), {2, 3});
    return Tensors{concat({head(pooled), pooled}, 1)};
  };
  check_on_integers(net, 8, {3, 8, 8}, 9);
}

TEST_CASE("an image from NHWC less its mean is exact") {
  manual_seed(0);
  Net net;
  const nn::Child features = conv(net, "conv", 3);
  net.body = [&](const Tensors& in) {
    const Tensor x = permute(in[0], {0, 3, 1, 2});
    const Tensor centered = x - mean(x, {2, 3}, {.keepdim = true});
    return Tensors{concat({features(centered), centered}, 1)};
  };
  check_on_integers(net, 8, {8, 8, 3}, 100);
}

TEST_CASE("a weight that is moved behind its quanter keeps its codes and their steps") {
  // Whole numbers times powers of two, so that a float product is the exact one too.
  const Tensor x = floor(Generator(1).uniform({5, 6}, 0, 16));
  const Tensor steps = tensor<float>({1, 2, 4, 0.5F, 0.25F, 8});
  const Tensor zero_points = tensor<float>({0, 1, -2, 3, 0, -1});
  const Tensor weight = floor(Generator(2).uniform({6, 6}, -4, 4)) * unsqueeze(steps, 1);
  const std::map<std::string, std::function<Tensor(X)>> moves = {
      {"rows", [](X w) { return slice(w, 0, 0, 4); }},
      {"every other row", [](X w) { return slice(w, 0, 1, 6, 2); }},
      {"columns",
       [](X w) {
         return pad(slice(w, 1, 1, 5), {1, 1});
       }},
      {"more rows",
       [](X w) {
         return pad(w, {0, 0, 2, 1});
       }},
      {"mirrored rows",
       [](X w) {
         return pad(w, {0, 0, 2, 1}, {PaddingMode::Reflect});
       }},
      {"there and back", [](X w) { return transpose(slice(transpose(w, 0, 1), 1, 2, 5), 0, 1); }},
      {"halved rows",
       [](X w) {
         return pad(reshape(w, {12, 3}), {0, 3});
       }},
      {"a new first axis", [](X w) { return squeeze(unsqueeze(w, 0), 0); }}};
  for (const auto& entry : moves) {
    for (const Tensor& zeros : {Tensor(), zero_points}) {
      INFO(entry.first, zeros.defined() ? " with zero points" : "");
      nn::Lambda layer([&](X in) {
        const Grid grid{{Encoding::Signed, 4}, per_channel(0), steps, zeros};
        return linear(fake_quantize(in, {{Encoding::Unsigned, 4}, {}, ones({})}),
                      entry.second(fake_quantize(weight, grid)));
      });
      const quant::Model engine = reloaded(quant::freeze(layer, x));
      CHECK(kernel_names(engine)[1] == "integer linear");
      CHECK(close(engine(x), linear(x, entry.second(weight)), 0));
    }
  }
}

TEST_CASE("convnet's sums of 50,176 terms on large images are exact at 4 bits") {
  manual_seed(0);
  const auto net = models::make("convnet", {.image = 112});
  check_on_integers(*net, 4, {1, 112, 112}, 3);
}

TEST_CASE("a sum is on integers for just as long as 32 bits suffice for the formats") {
  struct Case {
    Format input;
    float x;
    int64_t most_terms;
  };
  // Against weights of -128: 2^31 - 1 divided by 255 * 128, and by 128 * 128.
  for (const Case& test : {Case{{Encoding::Unsigned, 8}, 255, 65793}, Case{{}, -128, 131071}}) {
    for (const int64_t terms : {test.most_terms, test.most_terms + 1}) {
      CAPTURE(terms);
      nn::Lambda layer([&](X x) {
        return linear(fake_quantize(x, {test.input, {}, ones({})}),
                      fake_quantize(full({2, terms}, -128), {.scales = ones({})}));
      });
      const Tensor x = full({1, terms}, test.x);
      const quant::Model engine = quant::freeze(layer, x);
      const bool exact = terms == test.most_terms;
      CHECK(float_products(engine).empty() == exact);
      const Tensor expected = full({1, 2}, -128.0 * test.x * static_cast<double>(terms));
      CHECK(close(engine(x), expected, exact ? 0 : 1e-2));
    }
  }
}

TEST_SUITE_END();
