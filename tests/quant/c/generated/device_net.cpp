#include "quant/c/generated/device_net.hpp"

#include "quant/nets/random_net.hpp"

namespace stepgrad::testing {
namespace {

using X = const Tensor&;

class DeviceNet : public GrowingNet {
 public:
  explicit DeviceNet(uint64_t seed) : GrowingNet(seed) {
    const int64_t channels = one_of({1, 2, 3, 8});
    const Pair size = {one_of({1, 7, 10, 12}), one_of({5, 9, 12, 14})};
    const bool channels_last = random_.below(3) == 0;
    sample_ = channels_last ? Shape{size.h, size.w, channels} : Shape{channels, size.h, size.w};
    values_ = {samples(2, sample_)};
    if (channels_last) then([](X x) { return permute(x, {0, 3, 1, 2}); });
    if (random_.below(4) == 0) meet_constant();
    convolve();
    first_inner_ = values_.size() - 1;
    for (int step = 0; step < 9; ++step) grow();
    end();
  }

  // Half of the networks have one format throughout, as most real ones do.
  quant::Config config(const std::vector<std::string>& products) {
    const int bits = one_of({2, 4, 4, 8});
    quant::Config config = quant::presets::lsq_plus(bits, bits);
    if (random_.below(2) == 0) return config;
    const auto format = [&] {
      return Format{static_cast<Encoding>(random_.below(3)), one_of({2, 3, 4, 4, 5, 6, 7, 8})};
    };
    const auto offset = [&] { return one_of({quant::Offset::None, quant::Offset::ZeroPoint}); };
    config.activation = quant::lsq({format(), per_tensor(), offset()});
    for (const std::string& product : products) {
      const Format weight = format();
      const quant::Offset zero =
          weight.encoding == Encoding::Unsigned ? quant::Offset::ZeroPoint : offset();
      config.rules.push_back({quant::by_name(product),
                              {},
                              quant::lsq({weight, one_of({per_tensor(), per_channel()}), zero})});
    }
    return config;
  }

 private:
  int64_t channels() const { return latest().size(1); }
  int64_t shorter_side() const { return std::min(latest().size(2), latest().size(3)); }

  void grow() {
    if (latest().numel() > 12'000)
      return then([](X x) { return slice(slice(x, 3, 0, x.size(3), 2), 1, 0, 16); });
    switch (random_.below(16)) {
      case 0: return then(one_of({swish, hardswish, gelu, sigmoid}));
      case 1:
      case 2: return pool();
      case 3:
        return random_.below(2) == 0 ? normalize(nn::BatchNorm2d(channels()), 3) : meet_constant();
      case 4:
      case 5: return move();
      case 6:
      case 7: return join();
      case 8: return gate();
      case 9:
      case 10: return depthwise();
      case 11: return convolve_otherwise();
      default: return convolve();
    }
  }

  void finish_product() {
    if (random_.below(3) > 0)
      normalize(nn::BatchNorm2d(channels()), one_of({-1.0F, 3.0F, 3.0F, 100.0F}));
    if (random_.below(3) > 0) then(one_of({relu, relu, relu6}));
  }

  Padding padding_for(Pair kernel, Pair dilation) {
    const bool fits = (kernel.h - 1) * dilation.h < latest().size(2) &&
                      (kernel.w - 1) * dilation.w < latest().size(3);
    if (!fits || random_.below(2) == 0) return Padding::same();
    return Padding::uneven({random_.below(3), random_.below(3)},
                           {random_.below(2), random_.below(2)});
  }

  void convolve(int64_t groups, int64_t out, Pair kernel) {
    const Pair stride = {one_of({1, 1, 1, 2}), one_of({1, 1, 1, 2, 3})};
    const Pair dilation = {one_of({1, 1, 1, 2}), one_of({1, 1, 1, 2})};
    then_layer(nn::Conv2d(
        channels(), out, kernel,
        {stride, padding_for(kernel, dilation), dilation, groups, random_.below(2) == 0}));
    finish_product();
  }

  void convolve() {
    const int64_t groups = channels() % 2 == 0 && random_.below(4) == 0 ? 2 : 1;
    convolve(groups, groups * one_of({1, 3, 6, 8, 8, 16, 16, 24}),
             one_of<Pair>({1, 1, 3, 3, 2, {1, 5}}));
    if (shorter_side() > 1 && random_.below(4) == 0) then([](X x) { return max_pool2d(x, 2); });
  }

  void depthwise() {
    convolve(channels(), channels() * one_of({1, 1, 1, 2}),
             one_of<Pair>({3, 3, 5, 2, {1, 7}, {7, 4}}));
  }

  void convolve_otherwise() {
    const int64_t in = channels();
    const int64_t kind = random_.below(4);
    if (kind == 0) {
      then_layer(nn::ConvTranspose2d(
          in, in, one_of({2, 3}),
          {2, random_.below(2) * (shorter_side() > 1), 1, one_of<int64_t>({1, in})}));
    } else if (kind == 1) {
      const Shape shape = {-1, 8, latest().size(2), latest().size(3)};
      then([](X x) { return flatten(x, 2); });
      then_layer(nn::Conv1d(in, 8, 3, {1, 2, 2}));
      normalize(nn::BatchNorm1d(8), 2);
      then([shape](X x) { return reshape(relu(x), shape); });
    } else if (kind == 2) {
      then([](X x) { return permute(x, {0, 2, 3, 1}); });
      then_layer(nn::Linear(in, 16));
      then([](X x) { return permute(x, {0, 3, 1, 2}); });
    } else {
      const auto mode = static_cast<PaddingMode>(shorter_side() > 1 ? random_.below(4) : 0);
      then_layer(nn::Conv2d(in, in, 3, {.padding = 1, .padding_mode = mode}));
    }
  }

  void pool() {
    const int64_t kind = random_.below(shorter_side() < 3 ? 4 : 8);
    const bool with_padding = random_.below(2) == 0;
    if (kind == 0) return then([](X x) { return max_pool2d(x, 3, {.stride = 1, .padding = 1}); });
    if (kind == 1) return then([=](X x) { return avg_pool2d(x, 3, {2, 1, true, with_padding}); });
    if (kind == 2) return then([](X x) { return adaptive_avg_pool2d(x, {2, 3}); });
    if (kind == 3) return then([](X x) { return mean(x, {3}, {.keepdim = true}); });
    if (kind == 4) return then([](X x) { return max_pool2d(x, 2, {1, 0, 2, true}); });
    if (kind == 5) return then([](X x) { return relu(avg_pool2d(x, 2)); });
    if (kind == 6) return then([](X x) { return max(x, {2}, {.keepdim = true}); });
    then([](X x) { return adaptive_max_pool2d(x, 3); });
  }

  void join() {
    const size_t skipped = values_.size() - 1;
    then_layer(nn::Conv2d(channels(), channels(), 3, {.padding = 1}));
    const size_t alike = one_alike();
    const size_t other = alike >= first_inner_ && random_.below(2) == 0 ? alike : skipped;
    const int64_t kind = random_.below(7);
    const int axis = one_of({1, 1, 2, 3});
    append([=](const Tensors& v) {
      switch (kind) {
        case 0: return relu(v.back() + v[other]);
        case 1: return v[other] + v.back();
        case 2: return v[other] - v.back();
        case 3: return v[other] * tanh(v.back());
        case 4: return maximum(v[other], v.back());
        default: return concat({v[skipped], relu(v.back())}, axis);
      }
    });
  }

  // By channel, as in squeeze and excitation, or by pixel.
  void gate() {
    const size_t gated = values_.size() - 1;
    const bool by_channel = random_.below(3) > 0;
    if (by_channel) then([](X x) { return mean(x, {2, 3}, {.keepdim = true}); });
    then_layer(nn::Conv2d(channels(), by_channel ? channels() : 1, 1));
    append([gated](const Tensors& v) { return sigmoid(v.back()) * v[gated]; });
  }

  void meet_constant() {
    const Tensor constant =
        parameter("constant" + std::to_string(steps_.size()), rand({channels(), 1, 1}) + 0.5);
    const int64_t kind = random_.below(2);
    then([=](X x) { return kind == 0 ? (x - constant) / 3 : constant * x; });
  }

  void move() {
    switch (random_.below(7)) {
      case 0: return then([](X x) { return transpose(x, 2, 3); });
      case 1: return then([](X x) { return permute(x, {0, 2, 3, 1}); });
      case 2: return then([](X x) { return slice(x, 1, x.size(1) / 2); });
      case 3: return then([](X x) { return slice(x, 3, 0, x.size(3), 2); });
      case 4: return then([](X x) { return pad(x, {1, 0, 0, 2}); });
      case 5: return then([](X x) { return interpolate(x, {2 * x.size(2), x.size(3) + 3}); });
      default:
        return then([](X x) { return reshape(x, {x.size(0), x.size(1), x.size(3), x.size(2)}); });
    }
  }

  void end() {
    const size_t features = values_.size() - 1;
    const int64_t kind = random_.below(9);
    if (kind == 0) return then_layer(nn::Conv2d(channels(), 5, 1));
    if (kind == 8) {
      convolve(1, 5, 1);
      if (random_.below(2) == 0) return then([](X x) { return max(x, {2, 3}); });
      return then([](X x) { return max_pool2d(x, 3, {.stride = 2, .padding = 1}); });
    }
    if (kind == 1) return then([](X x) { return mean(x, {2, 3}); });
    if (kind == 2) {
      then_layer(nn::Conv2d(channels(), channels(), 1));
      return append([features](const Tensors& v) { return relu(v[features] + v.back()); });
    }
    if (kind == 3) then([](X x) { return mean(x, {2, 3}); });
    then([](X x) { return flatten(x, 1); });
    const size_t flat = values_.size() - 1;
    const nn::Child head = adopt(nn::Linear(channels(), 3));
    then(head);
    if (kind == 4) normalize(nn::BatchNorm1d(3));
    if (kind == 5) then([](X x) { return clamp(2 - x * 3, 0, 4); });
    if (kind == 6) {
      const nn::Child other = adopt(nn::Linear(values_[flat].size(1), 6));
      append([=](const Tensors& v) { return concat({relu(v.back()), other(v[flat]) / 7}, 1); });
    }
  }

  size_t first_inner_ = 0;  // The first value that later steps may go back to.
};

}  // namespace

quant::Model placed(nn::Layer& model, const Shape& sample, const quant::Config& config) {
  const auto graph = quant::thaw(quant::freeze(model, samples(1, sample)));
  quant::place_quanters(*graph, config);
  quant::calibrate(*graph, [&] { (*graph)(samples(8, sample, 7)); });
  quant::convert(*graph);
  return quant::freeze(*graph, samples(1, sample));
}

Tensor hard_inputs(const Shape& sample) {
  const Tensor x = samples(1, sample, 3);
  return concat({samples(6, sample, 2), x * 0, x * 0 + 1e6, x * 0 - 1e6, sign(x) * 1e6}, 0);
}

DeviceModel random_device_model(uint64_t seed) {
  const Threads one(1);
  DeviceNet net(seed);
  const auto products = quant::thaw(quant::freeze(net, samples(1, net.sample())))->products();
  return {placed(net, net.sample(), net.config(products)), hard_inputs(net.sample())};
}

}  // namespace stepgrad::testing
