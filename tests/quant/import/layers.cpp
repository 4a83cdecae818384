// What becomes of an ONNX file's names, weights and batch.
#include <algorithm>

#include "quant/import/onnx_bytes.hpp"
#include "support/checks.hpp"

namespace stepgrad::testing::onnx {
namespace {

std::shared_ptr<quant::GraphLayer> imported(const Bytes& graph) {
  const Scratch scratch;
  write_file(scratch / "net.onnx", model(graph));
  return quant::import_onnx(scratch / "net.onnx");
}

Names parameters_of(const nn::Layer& layer) {
  Names names;
  for (const auto& entry : layer.named_parameters()) names.push_back(entry.first);
  std::ranges::sort(names);
  return names;
}

// The names that linear layers in a row get from those of their nodes.
Names products_of(const Names& nodes) {
  Bytes graph = input("0", {1, 2}) + output(std::to_string(nodes.size()));
  for (size_t i = 0; i < nodes.size(); ++i) {
    const std::string from = std::to_string(i);
    graph += stored("w" + from, randn({2, 2})) +
             node("MatMul", {from, "w" + from}, {std::to_string(i + 1)}, named(nodes[i]));
  }
  return imported(graph)->products();
}

TEST_CASE("imported layers get the framework's names") {
  CHECK(products_of({"/layer1/layer1.0/fc/MatMul", "/head/head.1/head.1.0/MatMul"}) ==
        Names{"layer1.0.fc", "head.1.0"});
  CHECK(products_of({"StatefulPartitionedCall/model/dense_1/Tensordot/MatMul",
                     "model/relu/Relu;model/logits/MatMul"}) == Names{"dense_1", "logits"});
  CHECK(products_of({"", "Times212", "m/linear1/MatMul"}) ==
        Names{"linear2", "linear3", "linear1"});
}

TEST_CASE("convolutions that tf2onnx has renamed get the names that are left") {
  const auto name_of = [](const std::string& name, const std::string& weight,
                          const std::string& bias) {
    return imported(input("x", {1, 2, 3, 3}) + stored(weight, randn({2, 1, 3, 3})) +
                    stored(bias, randn({2})) + output("y") +
                    node("Conv", {"x", weight, bias}, {"y"}, named(name) + ints("group", {2})))
        ->products()[0];
  };
  CHECK(name_of("Conv__1", "m/stem/convolution/merged_input:0", "m/bn/batchnorm/sub:0") == "stem");
  CHECK(name_of("Conv__1", "const_fold_opt__2", "m/spatial/Squeeze:0") == "spatial");
  CHECK(name_of("Conv__1", "Conv__1_weights_fused_bn", "Conv__1_bias_fused_bn") == "depthwise1");
  CHECK(name_of("m/block/separable_conv2d/depthwise", "w", "b") == "block_depthwise");
}

TEST_CASE("an If takes the branch that the shapes choose, with that branch's own constants") {
  const auto adds = [](double number) {
    return node("Add", {"x", "c"}, {"sum"}) + stored("c", full({}, number)) + output("sum");
  };
  for (const int64_t size : {2, 3}) {
    const Bytes inner = branches("many", adds(1), adds(2)) + output("y");
    const auto net =
        imported(input("x", {1, size}) + list("two", {2}) + node("Size", {"x"}, {"size"}) +
                 node("Greater", {"size", "two"}, {"many"}) + branches("many", inner, adds(3)) +
                 output("y"));
    CHECK(identical((*net)(zeros({4, size})), full({4, size}, size > 2 ? 1 : 3)));
  }
}

TEST_CASE("imported names are plain, short and unique, and none starts another") {
  CHECK(products_of({"/<b>..*\n/MatMul"}) == Names{"_b_.__"});
  CHECK(products_of({"/" + std::string(5000, 'a') + "/MatMul"}) == Names{std::string(100, 'a')});
  CHECK(products_of({"/attn/MatMul", "/attn/out/MatMul", "/attn/MatMul_1"}) ==
        Names{"attn.linear", "attn.out", "attn.linear_2"});
}

TEST_CASE("inputs and outputs keep the file's spelling") {
  const auto net =
      imported(input("größe:0", {1, 2}) + node("Relu", {"größe:0"}, {"a/b"}) + output("a/b"));
  CHECK(net->inputs()[0].name == "größe:0");
  CHECK(net->outputs()[0].name == "a/b");
}

TEST_CASE("a weight that two nodes read is tied, and one that Identity copies is not") {
  const auto weights_with = [](const std::string& second) {
    return imported(input("x", {1, 2}) + stored("w", randn({2, 2})) +
                    node("Identity", {"w"}, {"v"}) + node("MatMul", {"x", "w"}, {"a"}) +
                    node("MatMul", {"a", second}, {"y"}) + output("y"))
        ->parameters()
        .size();
  };
  CHECK(weights_with("w") == 1);
  CHECK(weights_with("v") == 2);
}

TEST_CASE("masks and what normalizes the input are not learned") {
  const auto net = imported(
      input("x", {1, 3}) + stored("mean", randn({3})) + stored("fc.weight", randn({3, 3})) +
      stored("gamma", randn({3})) + stored("causal", tensor<float>({0, -100, 0})) +
      node("Sub", {"x", "mean"}, {"a"}) + node("Gemm", {"a", "fc.weight"}, {"b"}) +
      node("Tanh", {"b"}, {"c"}) + node("Mul", {"c", "gamma"}, {"d"}) +
      node("Add", {"d", "causal"}, {"y"}) + output("y"));
  CHECK(parameters_of(*net) == Names{"fc.weight", "gamma"});
}

TEST_CASE("a constant is not folded into a product that something else reads") {
  const Tensor weight = randn({3, 3});
  const Tensor x = randn({4, 3});
  const auto net = imported(input("x", {1, 3}) + stored("w", weight) + stored("two", full({}, 2)) +
                            node("MatMul", {"x", "w"}, {"a"}) + node("Mul", {"a", "two"}, {"y"}) +
                            output("a") + output("y"));
  CHECK(net->products().size() == 1);
  const Tensors outputs = (*net)(Tensors{x});
  CHECK(close(outputs[0], matmul(x, weight)));
  CHECK(close(outputs[1], matmul(x, weight) * 2));
}

TEST_CASE("a gate that was expanded is broadcast instead") {
  const auto net =
      imported(input("x", {1, 2, 3}) + list("last", {2}) + list("whole", {1, 2, 3}) +
               node("ReduceMax", {"x", "last"}, {"a"}) + node("Expand", {"a", "whole"}, {"b"}) +
               node("Mul", {"x", "b"}, {"y"}) + output("y"));
  const Tensor x = randn({4, 2, 3});
  CHECK(identical((*net)(x), x * max(x, 2, {.keepdim = true})));
  CHECK(quant::freeze(*net, x).nodes().size() == 2);
}

TEST_CASE("the norm of zeros has a gradient of 0") {
  const auto net = imported(input("x", {1, 3}) + list("last", {1}) +
                            node("ReduceL2", {"x", "last"}, {"y"}) + output("y"));
  const Tensor x = tensor<float>({0, 0, 0, 3, 0, 4}, {2, 3}).set_requires_grad();
  backward(sum((*net)(x)));
  CHECK(close(x.grad(), tensor<float>({0, 0, 0, 0.6, 0, 0.8}, {2, 3})));
}

TEST_CASE("ops along the axis of a batch of 1 stay within each sample") {
  const Tensor x = randn({4, 3});
  const auto net =
      imported(input("x", {1, 3}) + node("Transpose", {"x"}, {"column"}) +
               node("MatMul", {"column", "x"}, {"outer"}) +
               node("ReduceSum", {"outer", "first"}, {"y"}) + list("first", {0}) + output("y"));
  CHECK(close((*net)(x), x * sum(x, 1, {.keepdim = true})));
}

TEST_CASE("an open batch that the constants fix at 1 is freed too") {
  const Tensor x = randn({4, 2, 3});
  const auto net = imported(input("x", {-1, 2, 3}) + list("shape", {1, 6}) +
                            node("Reshape", {"x", "shape"}, {"y"}) + output("y"));
  CHECK(identical((*net)(x), flatten(x, 1)));
}

TEST_CASE("a slice that would cut only a large open batch still does") {
  const auto net = imported(input("x", {-1, 2}) + list("start", {0}) + list("end", {6}) +
                            node("Slice", {"x", "start", "end"}, {"y"}) + output("y"));
  CHECK((*net)(randn({9, 2})).shape() == Shape{6, 2});
}

TEST_CASE("a batch that the output lacks stays fixed") {
  const auto net = imported(input("x", {1, 3}) + node("Squeeze", {"x"}, {"y"}) + output("y"));
  CHECK(net->inputs()[0].shape == Shape{1, 3});
  CHECK(identical((*net)(ones({1, 3})), ones({3})));
  CHECK(fails([&] { (*net)(ones({2, 3})); }, {"fixes the batch size"}));
}

}  // namespace
}  // namespace stepgrad::testing::onnx
