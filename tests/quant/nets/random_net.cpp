#include "quant/nets/random_net.hpp"

#include <algorithm>
#include <cstdlib>

namespace stepgrad::testing {
namespace {

using X = const Tensor&;

// A 1x1 convolution whose weight is moved about behind its quanter.
struct Rearranged : quant::ConvertibleQuantedLayer {
  Rearranged(int64_t in, int64_t kind)
      : way(kind),
        weight(parameter("weight", randn(kind == 2 ? Shape{in, 5} : Shape{5, 2 * in}) * 0.3)),
        input(activation_quanter("input")),
        quanter(weight_quanter("quanter", weight,
                               kind == 2 ? quant::WeightAxes{1, 0} : quant::WeightAxes{})) {}

  Tensor forward(X x) override {
    const int64_t in = x.size(1);
    Tensor w = quanter(weight);
    if (way == 0) w = slice(slice(w, 0, 1, 4), 1, 0, 2 * in, 2);
    if (way == 1) w = reshape(w, {10, in});
    if (way == 2) w = transpose(w, 0, 1);
    if (way == 3) w = pad(w, {1, -in - 1, 1, 0});
    return conv2d(input(x), reshape(w, {-1, in, 1, 1}));
  }

  int64_t way;
  Tensor weight;
  nn::Child input;
  nn::Child quanter;
};

}  // namespace

uint64_t RandomNet::count() {
  const char* asked = std::getenv("STEPGRAD_RANDOM_NETS");
  return asked != nullptr ? std::stoull(asked) : 60;
}

GrowingNet::GrowingNet(uint64_t seed) : random_(seed) { manual_seed(seed); }

RandomNet::RandomNet(uint64_t seed) : GrowingNet(seed) {
  const int64_t channels = one_of({1, 3, 4, 5});
  const int64_t width = one_of({8, 8, 7});
  const bool channels_last = random_.below(3) == 0;
  sample_ = channels_last ? Shape{8, width, channels} : Shape{channels, 8, width};
  values_ = {samples(2, sample_)};
  if (channels_last) then([](X x) { return permute(x, {0, 3, 1, 2}); });
  if (random_.below(3) == 0) reduce();
  convolve();
  for (int step = 0; step < 10; ++step) grow();
  for (int64_t count = random_.below(3); count > 0; --count)
    returned_.push_back(1 + random_.below(std::ssize(steps_)));
  if (random_.below(3) == 0) {
    then([](X x) { return mean(x, {2, 3}); });
    returned_.push_back(steps_.size());
  } else {
    then([](X x) { return flatten(x, 1); });
  }
  then_layer(nn::Linear(latest().size(1), 6));
  if (random_.below(2) == 0) normalize(nn::BatchNorm1d(6));
}

quant::Config RandomNet::config() {
  const auto format = [&](int64_t encodings) {
    return Format{static_cast<Encoding>(random_.below(encodings)), one_of({2, 3, 4, 7, 8, 8})};
  };
  const auto offset = [&] { return one_of({quant::Offset::None, quant::Offset::ZeroPoint}); };
  return {quant::lsq({format(3), per_tensor(), offset()}),
          quant::lsq({format(2), one_of({per_tensor(), per_channel()}), offset()})};
}

Tensor GrowingNet::forward(const Tensor& x) {
  Tensors values = {x};
  for (const Step& step : steps_) values.push_back(step(values));
  if (returned_.empty()) return values.back();
  Tensors parts = {values.back()};
  for (const size_t index : returned_) parts.push_back(flatten(values[index], 1));
  return concat(parts, 1);
}

void GrowingNet::append(const Step& step) {
  steps_.push_back(step);
  values_.push_back(detach(step(values_)));
}

void GrowingNet::then(const std::function<Tensor(X)>& function) {
  append([function](const Tensors& values) { return function(values.back()); });
}

nn::Child GrowingNet::adopt(nn::AnyLayer layer) {
  return child(std::to_string(steps_.size()), std::move(layer));
}

void GrowingNet::then_layer(nn::AnyLayer layer) { then(adopt(std::move(layer))); }

void RandomNet::grow() {
  switch (random_.below(17)) {
    case 0: return then(one_of({relu, relu6}));
    case 1: return then(one_of({swish, hardswish, gelu, sigmoid}));
    case 2: return then_layer(quant::Stub());
    case 3: return pool();
    case 4: return normalize(nn::BatchNorm2d(latest().size(1)));
    case 5:
    case 6: return move();
    case 7:
    case 8: return join();
    case 9:
    case 10: return reduce();
    case 11: return standardize();
    case 12: return meet_constant();
    case 13: return convolve_again();
    default: return convolve();
  }
}

void RandomNet::convolve() {
  const int64_t in = latest().size(1);
  const int64_t groups = one_of<int64_t>({1, 1, in % 2 == 0 ? 2 : 1, in});
  const int64_t other = groups == 1 ? one_of({1, 3, 6, 7, 16, 17}) : 6;
  const int64_t out = (groups == in && in > 1) || random_.below(2) == 0 ? in : other;
  const bool bias = random_.below(2) == 0;
  const int64_t side = std::min(latest().size(2), latest().size(3));
  const auto mode = static_cast<PaddingMode>(side > 2 ? random_.below(4) : 0);
  const int64_t kind = random_.below(6);
  if (kind == 0 && latest().size(2) * latest().size(3) <= 64) {
    then_layer(nn::ConvTranspose2d(in, out, 3, {2, 1, 1, groups, bias}));
  } else if (kind == 1) {
    const Shape shape = {-1, out, latest().size(2), latest().size(3)};
    then([](X x) { return flatten(x, 2); });
    const nn::Child conv = adopt(nn::Conv1d(in, out, 3, {1, 1, 1, groups, bias, mode}));
    then(conv);
    if (bias) normalize(nn::BatchNorm1d(out));
    then([shape](X x) { return reshape(x, shape); });
  } else if (kind == 2) {
    then_layer(Rearranged(in, random_.below(4)));
  } else {
    const int64_t stride = one_of({1, 1, 1, 2});
    const int64_t dilation = one_of({1, 2});
    const int64_t kernel = one_of({1, 2, 3});
    then_layer(
        nn::Conv2d(in, out, kernel, {stride, Padding::same(), dilation, groups, bias, mode}));
  }
  if (random_.below(3) > 0) normalize(nn::BatchNorm2d(latest().size(1)));
}

// One layer called twice, or two on one weight.
void RandomNet::convolve_again() {
  const int64_t channels = latest().size(1);
  const Tensor weight = randn({channels, channels, 3, 3}) * 0.2;
  const nn::Child first = adopt(nn::Conv2d(weight, {}, {.padding = 1}));
  then(first);
  then(relu);
  then(random_.below(2) == 0 ? first : adopt(nn::Conv2d(weight, {}, {.padding = 1})));
}

size_t GrowingNet::one_alike() {
  std::vector<size_t> alike;
  for (size_t i = 0; i < values_.size(); ++i) {
    if (values_[i].shape() == latest().shape()) alike.push_back(i);
  }
  return alike[random_.below(std::ssize(alike))];
}

void RandomNet::join() {
  const size_t other = one_alike();
  const int64_t kind = random_.below(5);
  if (kind == 0) return append([other](const Tensors& v) { return v.back() + v[other]; });
  if (kind == 1) return append([other](const Tensors& v) { return v[other] + v.back(); });
  if (kind == 2) return append([other](const Tensors& v) { return v[other] * tanh(v.back()); });
  const nn::Child layer = kind == 3 ? adopt(quant::Add()) : adopt(quant::Concat());
  append([layer, other](const Tensors& v) { return layer(v[other], v.back()); });
}

void RandomNet::pool() {
  const int64_t kind = latest().size(2) < 2 || latest().size(3) < 2 ? 0 : random_.below(6);
  if (kind == 0) return then([](X x) { return max_pool2d(x, 3, {.stride = 1, .padding = 1}); });
  if (kind == 1) return then([](X x) { return avg_pool2d(x, 2); });
  if (kind > 2) return then([](X x) { return max_pool2d(x, 2); });
  then_layer(quant::Stub());
  then([](X x) { return adaptive_avg_pool2d(x, 1); });
}

void RandomNet::reduce() {
  const auto axes = one_of<Axes>({{2, 3}, {2, 3}, {1}, {2}, {3}, {1, 3}, {1, 2}, {3, 1, 2}});
  constexpr ReduceOptions kKept{.keepdim = true};
  switch (random_.below(5)) {
    case 0: return then([=](X x) { return x - mean(x, axes, kKept); });
    case 1: return then([=](X x) { return x * sigmoid(sum(x, axes, kKept) / 16); });
    case 2: return then([=](X x) { return max(x, axes, kKept) + x - min(x, axes, kKept); });
    case 3: return then([=](X x) { return x / sqrt(mean(x * x, axes, kKept) + 0.1); });
    default: return then([=](X x) { return softmax(x, axes.list[0]) + x; });
  }
}

void RandomNet::standardize() {
  const int64_t channels = latest().size(1);
  const Shape& shape = latest().shape();
  if (random_.below(2) == 0) {
    const auto groups = one_of<int64_t>({1, channels, channels % 2 == 0 ? 2 : 1});
    return then_layer(nn::GroupNorm(groups, channels));
  }
  then_layer(nn::LayerNorm(Shape(shape.begin() + 1 + random_.below(3), shape.end())));
}

// A parameter of a sample's shape, or of part of it, on either side.
void RandomNet::meet_constant() {
  Shape shape = latest().shape();
  shape[0] = 1;
  if (random_.below(3) == 0) shape[1 + random_.below(3)] = 1;
  const Tensor constant = parameter("constant" + std::to_string(steps_.size()), randn(shape));
  const int64_t kind = random_.below(3);
  then([=](X x) { return kind == 0 ? constant + x : kind == 1 ? x + constant : constant * x; });
}

void RandomNet::move() {
  switch (random_.below(5)) {
    case 0: return then([](X x) { return transpose(x, 2, 3); });
    case 1: return then([](X x) { return permute(x, {0, 2, 3, 1}); });
    case 2: return then([](X x) { return slice(x, 1, 0, x.size(1), 2); });
    case 3: return then([](X x) { return pad(x, {1, 0, 0, 1}); });
    default:
      return then([](X x) { return reshape(x, {x.size(0), x.size(1), x.size(3), x.size(2)}); });
  }
}

}  // namespace stepgrad::testing
