// Every op and layer goes through tracing, a file and the engine.
#include <cmath>
#include <set>

#include "autograd/op_table.hpp"
#include "nets.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

using X = const Tensor&;
const Shape kImage = {4, 6, 6};

// Returns the ops of the graph. Float sums may round differently when a batch runs in slices.
std::set<std::string> check_round_trip(nn::Layer& layer, const Shape& sample, size_t inputs = 1) {
  const auto batch_of = [&](int64_t batch) {
    Tensors list;
    for (size_t i = 0; i < inputs; ++i) list.push_back(samples(batch, sample, batch + i));
    return list;
  };
  layer.eval();
  const quant::Model model = reloaded(quant::freeze(layer, batch_of(1)));
  for (const int64_t batch : {0, 1, 5, 70}) {
    CAPTURE(batch);
    CHECK(close(model(batch_of(batch)).at(0), layer(batch_of(batch)).at(0)));
  }
  std::set<std::string> ops;
  for (const quant::NodeInfo& node : model.nodes()) ops.insert(node.op);
  return ops;
}

std::set<std::string> built_in_ops() {
  using namespace detail;
  OpTable table;
  for (const auto list : {list_activation_ops, list_binary_ops, list_conv_ops, list_loss_ops,
                          list_matmul_ops, list_normalization_ops, list_pooling_ops,
                          list_quantize_ops, list_reduction_ops, list_shape_ops, list_unary_ops}) {
    list(table);
  }
  std::set<std::string> names;
  for (const auto& row : table.rows) names.insert(row.first);
  return names;
}

Tensor fixed(const Shape& shape) { return Generator(7).normal(shape); }

Grid grid(Format format, Granularity granularity = {}) {
  return {format, granularity, full(granularity.steps_shape({1, 4, 6, 6}), 0.25)};
}

const LossOptions kTerms{Reduction::None};

std::vector<std::function<Tensor(X)>> functions() {
  return {
      relu,
      relu6,
      sigmoid,
      swish,
      hardswish,
      gelu,
      softplus,
      sign,
      stepgrad::clone,
      [](X x) { return tanh(x) + exp(x) - log(abs(x) + 1) * sqrt(abs(x)) / 3; },
      [](X x) { return floor(x) + round(-x) + pow(2, x); },
      [](X x) { return minimum(x, 0.5) + maximum(fixed({6}), x); },
      [](X x) { return clamp(x, -0.5F, 1) + clamp(x, 0, INFINITY) + clamp(x, -INFINITY, 0); },
      [](X x) {
        return concat({round(x) == 0, round(x) != 1, x<0, x <= 1, x> 0, x >= 1}, 1);
      },
      [](X x) { return leaky_relu(x, 0.2F) + prelu(x, fixed({4})) + dropout(x, 0); },
      [](X x) { return softmax(x, 1) + log_softmax(x); },
      [](X x) {
        return sum(x, {2, 3}) + mean(x, {-1, -2}) + stddev(x, {2, 3}, {.correction = 0});
      },
      [](X x) { return min(x, 1, {.keepdim = true}) + max(x, 3, {.keepdim = true}); },
      [](X x) { return argmax(x, 1); },
      [](X x) { return cast(x * 10, DType::Int32); },
      [](X x) { return matmul(matmul(x, transpose(x, 2, 3)), fixed({6})); },
      [](X x) {
        return reshape(x, {x.size(0), 2, 72});
      },
      [](X x) {
        return reshape(x, {x.size(0) * 4, 36});
      },
      [](X x) {
        return squeeze(unsqueeze(flatten(permute(x, {0, 2, 3, 1}), 1, 2), -1), 3);
      },
      [](X x) { return slice(slice(x, 2, 1, -1, 2), 3, -4); },
      [](X x) {
        return pad(x, {1, 2, -1, 0}, {.value = 3});
      },
      [](X x) {
        return pad(x, {1, 2}, {PaddingMode::Reflect});
      },
      [](X x) {
        return pad(x, {1, 2}, {PaddingMode::Replicate});
      },
      [](X x) {
        return pad(x, {1, 2}, {PaddingMode::Circular});
      },
      [](X x) { return max_pool2d(x, 2) + adaptive_max_pool2d(x, 3) + adaptive_avg_pool2d(x, 3); },
      [](X x) {
        return max_pool2d(x, {3, 2}, {2, 1, {1, 2}, true});
      },
      [](X x) {
        return avg_pool2d(x, 3, {2, 1, true, false});
      },
      [](X x) {
        return conv2d(x, fixed({6, 2, 3, 2}), {}, {{2, 1}, Padding::same(), {1, 2}, 2});
      },
      [](X x) {
        return conv1d(flatten(x, 2), fixed({3, 4, 3}), fixed({3}), {.stride = 2});
      },
      [](X x) {
        return conv_transpose2d(x, fixed({4, 3, 3, 3}), {}, {2, 1, 1, 2});
      },
      [](X x) {
        return conv_transpose2d(x, fixed({4, 3, 2, 2}), fixed({3}), {.padding = 2});
      },
      [](X x) {
        return linear(x, fixed({3, 6}), fixed({3}));
      },
      [](X x) { return batch_norm(x, fixed({4}), ones({4}), {}, {}, {.eps = 0.5F}); },
      [](X x) {
        return group_norm(x, 2) + layer_norm(x, {6, 6});
      },
      [](X x) {
        return quantize(x, grid({Encoding::Unsigned, 3}));
      },
      [](X x) { return dequantize(quantize(x, grid({})), grid({})); },
      [](X x) {
        return fake_quantize(x, grid({Encoding::Narrow, 2}));
      },
      [](X x) { return fake_quantize(x, grid({Encoding::E4M3}, per_channel(1))); },
      [](X x) {
        return cross_entropy(x, argmax(-x, 1), {Reduction::None, 0.1F});
      },
      [](X x) { return mse_loss(x, relu(x), kTerms); },
      [](X x) { return binary_cross_entropy(sigmoid(x), sigmoid(-x), kTerms); },
      [](X x) { return binary_cross_entropy_with_logits(x, sigmoid(-x), kTerms); },
      [](X x) { return kl_div(log_softmax(x), softmax(-x), {Reduction::None}); },
  };
}

}  // namespace

TEST_CASE("every op of the table is traced, saved and loaded") {
  std::set<std::string> seen;
  int index = 0;
  for (const auto& function : functions()) {
    INFO("function ", index++);
    nn::Lambda layer(function);
    seen.merge(check_round_trip(layer, kImage));
  }
  for (const std::string& op : built_in_ops()) CHECK_MESSAGE(seen.contains(op), op);
}

TEST_CASE("every layer is traced, saved and loaded") {
  using namespace nn;
  manual_seed(0);
  const std::vector<AnyLayer> layers = {Identity(),
                                        ReLU(),
                                        ReLU6(),
                                        LeakyReLU(),
                                        PReLU(4),
                                        Sigmoid(),
                                        Tanh(),
                                        Swish(),
                                        Hardswish(),
                                        GELU(),
                                        Softmax(1),
                                        Flatten(),
                                        Dropout(),
                                        MaxPool2d(2),
                                        AvgPool2d(2),
                                        AdaptiveMaxPool2d(4),
                                        AdaptiveAvgPool2d(1),
                                        BatchNorm2d(4),
                                        GroupNorm(2, 4),
                                        LayerNorm(6),
                                        Linear(6, 3),
                                        Conv2d(4, 3, 3),
                                        ConvTranspose2d(4, 3, 2),
                                        Sequential(Flatten(2), Conv1d(4, 3, 3), BatchNorm1d(3))};
  for (const AnyLayer& layer : layers) {
    INFO(layer.pointer->type_name());
    (*layer.pointer)(samples(8, kImage));
    check_round_trip(*layer.pointer, kImage);
  }
}

TEST_CASE("every layer that quantizes a result is traced, saved and loaded") {
  using namespace quant;
  for (const nn::AnyLayer& layer :
       std::vector<nn::AnyLayer>{Add(), Subtract(), Multiply(), Divide(), Matmul(), Concat()}) {
    INFO(layer.pointer->type_name());
    nn::Sequential model(layer.pointer);
    prepare(model, presets::lsq_plus(4, 4));
    model(samples(3, kImage), samples(3, kImage, 2));
    convert(model);
    CHECK(check_round_trip(model, kImage, 2).contains("fake_quantize"));
  }
}

TEST_CASE("ops that mix samples see the whole batch") {
  const std::vector<std::function<Tensor(X)>> mixing = {
      [](X x) { return x - mean(x, 0); },
      [](X x) { return sum(x); },
      [](X x) { return softmax(x, 0) + log_softmax(x, -2); },
      [](X x) { return matmul(x, transpose(x, 0, 1)); },
      [](X x) {
        return pad(x, {0, 0, 1, -1});
      },
      [](X x) { return slice(x, 0, 0, 8); },
      [](X x) {
        return concat({x, relu(x)});
      },
      [](X x) { return flatten(transpose(x, 0, 1)); },
      [](X x) {
        return batch_norm(reshape(x, {-1, 1, 6}), {}, {}, {}, {}, {.training = true});
      },
  };
  int index = 0;
  for (const auto& function : mixing) {
    INFO("function ", index++);
    nn::Lambda layer(function);
    const quant::Model model = reloaded(quant::freeze(layer, samples(1, {6})));
    for (const int64_t batch : {1, 5, 70}) {
      CHECK(close(model(samples(batch, {6})), layer(samples(batch, {6}))));
    }
  }
}
