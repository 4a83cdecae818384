// Every op and layer goes through tracing, a file and the engine.
#include <set>

#include "autograd/onnx_ops.hpp"
#include "autograd/op_table.hpp"
#include "quant/nets/nets.hpp"
#include "support/op_functions.hpp"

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
  for (const auto list :
       {list_activation_ops, list_binary_ops, list_conv_ops, list_loss_ops, list_matmul_ops,
        list_normalization_ops, list_pooling_ops, list_quantize_ops, list_reduction_ops,
        list_repeating_ops, list_resize_ops, list_shape_ops, list_unary_ops}) {
    list(table);
  }
  std::set<std::string> names;
  for (const auto& row : table.rows) names.insert(row.first);
  return names;
}

}  // namespace

TEST_CASE("every op of the table is traced, saved and loaded") {
  std::set<std::string> seen;
  int index = 0;
  for (const auto& function : op_functions()) {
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
                                        Hardsigmoid(),
                                        GELU(),
                                        Softmax(1),
                                        Flatten(),
                                        Dropout(),
                                        MaxPool2d(2),
                                        AvgPool2d(2),
                                        AdaptiveMaxPool2d(4),
                                        AdaptiveAvgPool2d(1),
                                        Upsample({.scale_factor = 2}),
                                        Sequential(Flatten(2), MaxPool1d(2), AvgPool1d(2),
                                                   AdaptiveMaxPool1d(5), AdaptiveAvgPool1d(2)),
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

TEST_CASE("a constant that forward expands to the batch size is frozen for every batch") {
  const Tensor token = samples(1, {1, 6});
  nn::Lambda layer([&](X x) { return concat({expand(token, {x.size(0), 2, -1}), x}, 1); });
  CHECK(check_round_trip(layer, {4, 6}).contains("expand_batch"));
  nn::Lambda sideways([&](X x) { return expand(token, {1, x.size(0), 6}) + x; });
  CHECK(fails([&] { quant::freeze(sideways, samples(1, {6})); }, {"expand", "batch size"}));
}

TEST_CASE("products behind moves of codes give the layers' bits") {
  const Grid grid{{Encoding::Unsigned, 4}, per_tensor(), full({}, 0.173), full({}, 6)};
  const std::vector<std::function<Tensor(X)>> moves = {
      [&](X x) {
        return interpolate(fake_quantize(x, grid), {7, 6});
      },
      [&](X x) {
        return max_pool2d(fake_quantize(x, grid), {2, 1});
      },
      [&](X x) {
        return expand(fake_quantize(slice(x, 1, 0, 1), grid), {-1, 3, -1, -1});
      },
      [&](X x) {
        return detail::gather(fake_quantize(x, grid), 1, tensor<int64_t>({3, 0}));
      },
      [&](X x) { return detail::gather(fake_quantize(samples(4, {6}), grid), 0, argmax(x, 1)); },
  };
  for (size_t which = 0; which < moves.size(); ++which) {
    CAPTURE(which);
    nn::Lambda layer([&](X x) {
      const Tensor moved = moves[which](x);
      return linear(moved, fake_quantize(samples(5, {6}), {.scales = full({}, 0.03)}));
    });
    const quant::Model model = reloaded(quant::freeze(layer, samples(1, kImage)));
    CHECK(identical(model(samples(70, kImage)), layer(samples(70, kImage))));
    CHECK(std::ranges::count(kernel_names(model, true), "linear") == 0);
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
      [](X x) { return detail::gather(x, 0, argmax(slice(x, 1, 0, 1), 1)); },
      [](X x) {
        return detail::resize(x, {{0, 4}}, {});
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
