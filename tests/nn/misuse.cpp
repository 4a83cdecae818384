// Errors name the op, the layer's path and the real shapes.
#include "small_net.hpp"

namespace stepgrad::testing {
namespace {

Verdict refuses(nn::AnyLayer layer, const Shape& input, const std::vector<std::string>& parts) {
  nn::Sequential net;
  net.add("it", std::move(layer));
  return fails([&] { net(zeros(input)); }, parts);
}

TEST_CASE("a mismatch deep in a model names the path, which ends with the call") {
  SmallNet net;
  CHECK(fails(
      [&] {
        net(zeros({1, 7, 4, 4}));
      },
      {"conv2d in \"block.conv\"", "[1, 7, 4, 4]", "[3, 2, 3, 3]"}));
  CHECK(fails([&] { net(zeros({1, 2, 6, 6})); }, {"linear in \"head\"", "[1, 27]", "[5, 12]"}));
  CHECK(fails([&] { net(zeros({1, 2, 4, 4}, DType::UInt8)); }, {"\"block.conv\"", "uint8"}));
  CHECK(fails([] { zeros({2}) + zeros({3}); }, {"add: ", "[2]", "[3]"}));
}

TEST_CASE("each layer refuses a wrong input in its own terms") {
  using namespace nn;
  CHECK(refuses(Conv1d(2, 3, 3), {1, 4, 9}, {"conv1d in \"it\"", "[1, 4, 9]", "[3, 2, 3]"}));
  CHECK(refuses(Conv1d(2, 3, 3), {1, 2, 2}, {"conv1d in \"it\"", "[1, 2, 2]", "[3, 2, 3]"}));
  CHECK(refuses(Conv2d(2, 3, 3), {2, 5, 5}, {"conv2d in \"it\"", "[2, 5, 5]"}));
  CHECK(refuses(Conv2d(2, 3, 3), {1, 2, 2, 5}, {"conv2d in \"it\"", "[1, 2, 2, 5]", "smaller"}));
  CHECK(refuses(ConvTranspose2d(2, 3, 3), {1, 3, 2, 2}, {"conv_transpose2d in", "[1, 3, 2, 2]"}));
  CHECK(refuses(ConvTranspose2d(2, 3, 1, {.padding = 1}), {1, 2, 2, 2},
                {"conv_transpose2d in", "[1, 2, 2, 2]", "no output"}));
  CHECK(refuses(BatchNorm2d(3), {2, 4, 1, 1}, {"batch_norm in \"it\"", "[2, 4, 1, 1]", "[3]"}));
  CHECK(refuses(BatchNorm2d(3), {2, 3}, {"batch_norm in \"it\"", "[2, 3]"}));
  CHECK(refuses(BatchNorm1d(3), {1, 3}, {"batch_norm in \"it\"", "[1, 3]", "too few"}));
  CHECK(refuses(GroupNorm(2, 4), {1, 6, 2}, {"group_norm in \"it\"", "[1, 6, 2]", "[4]"}));
  CHECK(refuses(LayerNorm(4), {4, 5}, {"layer_norm in \"it\"", "[4, 5]", "[4]"}));
  CHECK(refuses(PReLU(3), {2, 4}, {"prelu in \"it\"", "[2, 4]", "[3]"}));
  CHECK(refuses(MaxPool2d(3), {1, 1, 2, 2}, {"max_pool2d in \"it\"", "[1, 1, 2, 2]"}));
  CHECK(refuses(MaxPool2d(2, {1, 1, 3}), {1, 1, 2, 2}, {"max_pool2d in \"it\"", "[1, 1, 2, 2]"}));
  CHECK(refuses(AdaptiveAvgPool2d(1), {4, 4}, {"adaptive_avg_pool2d in \"it\"", "[4, 4]"}));
  CHECK(refuses(Softmax(2), {4, 5}, {"softmax in \"it\"", "axis 2"}));
}

TEST_CASE("impossible layers are refused when they are made") {
  CHECK(fails([] { return nn::Conv2d(3, 4, 3, {.groups = 2}); }, {"Conv2d", "2 groups"}));
  CHECK(fails([] { return nn::Linear(0, 4); }, {"Linear", "[4, 0]"}));
  CHECK(fails([] { return nn::GroupNorm(3, 4); }, {"GroupNorm", "4 channels"}));
  CHECK(fails([] { return nn::Dropout(1.5); }, {"Dropout", "1.5"}));
}

TEST_CASE("a label out of range, or a target of the wrong kind") {
  nn::Sequential net;
  net.add("loss", nn::Lambda([](const Tensor& x) {
            return cross_entropy(x, tensor<int64_t>({1, 5}));
          }));
  CHECK(fails([&] { net(zeros({2, 5})); }, {"cross_entropy in \"loss\"", "label 5", "[2, 5]"}));
  CHECK(fails([&] { net(zeros({3, 9})); }, {"cross_entropy in \"loss\"", "[3, 9]", "[2]"}));
  CHECK(fails([] { cross_entropy(zeros({1, 3}), tensor<int64_t>({-1})); }, {"label -1"}));
  CHECK(fails([] { cross_entropy(zeros({2, 3}), zeros({2})); }, {"integer labels", "float32"}));
  CHECK(fails([] { mse_loss(zeros({2, 1}), zeros({2})); }, {"mse_loss", "[2, 1]", "[2]"}));
  CHECK(fails([] { binary_cross_entropy(full({1}, 2), ones({1})); }, {"no probability"}));
}

TEST_CASE("a second backward") {
  SmallNet net;
  nn::Sequential outer;
  outer.add("fc", nn::Linear(5, 2));
  const Tensor y = outer(net(images()));
  backward(sum(y));
  CHECK(fails([&] { backward(mean(y)); }, {"linear in \"fc\"", "already", "[3, 2]"}));
}

TEST_CASE("a weight changed between forward and backward") {
  SmallNet net;
  const Tensor loss = sum(net(images()));
  net.head.as<nn::Linear>().weight.write<float>()[0] = 1;
  CHECK(fails([&] { backward(loss); }, {"linear in \"head\"", "[5, 12]", "changed in place"}));
  CHECK_FALSE(net.gain.grad().defined());
}

TEST_CASE("an input changed between forward and backward of a fused chain") {
  SmallNet net;
  const Tensor x = images();
  const Tensor loss = sum(net(x));
  x.write<float>()[0] = 1;
  CHECK(fails([&] { backward(loss); },
              {"conv2d in \"block.conv\"", "[3, 2, 4, 4]", "changed in place"}));
}

}  // namespace
}  // namespace stepgrad::testing
