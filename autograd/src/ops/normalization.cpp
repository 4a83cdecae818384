#include <stepgrad/autograd/normalization.hpp>

#include <cmath>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>
#include <stepgrad/core/distributed.hpp>

#include "autograd/fusion.hpp"
#include "autograd/op_table.hpp"

namespace stepgrad {

using namespace detail;

namespace {

std::vector<float> values_or(const Tensor& x, size_t count, float absent) {
  return x.defined() ? floats_of(x) : std::vector(count, absent);
}

void expect_channel_axis(std::string_view op, const ValueType& x) {
  expect_float(op, x);
  if (x.rank() < 2 || x.size(1) == 0)
    fail(op, "input has shape {}, not [N, C, ...]", to_string(x.shape()));
}

// Inputs: x, weight, bias, running mean and variance. All it computes is a multiplier and a shift
// per channel, folded into those of the product before it if there is one.
struct BatchNorm final : Op {
  // A graph records no momentum, and so never moves its running statistics.
  explicit BatchNorm(BatchNormFuncOptions chosen = {.momentum = 0})
      : Op("batch_norm"), mode(chosen) {}
  void fields(Fields& field) override {
    field("eps", mode.eps);
    field("batch_statistics", mode.training);
  }

  ValueType infer(const Types& in) const override {
    const ValueType& x = in[0];
    expect_channel_axis(name(), x);
    for (size_t i = 1; i < in.size(); ++i) {
      if (!in[i].defined()) continue;
      expect_float(name(), in[i]);
      if (in[i].shape() != Shape{x.size(1)}) {
        refuse("input {} has {} channels, but the parameters and statistics have shape {}",
               to_string(x.shape()), x.size(1), to_string(in[i].shape()));
      }
    }
    if (!mode.training && !(in[3].defined() && in[4].defined()))
      refuse("evaluation needs running statistics");
    return {DType::Float32, x.shape()};
  }
  Traits traits(const Types& /*in*/) const override {
    return {.mixes_samples = mode.training, .stage = Stage::Norm};
  }
  void join(Epilogue& epilogue, const Tensors& in) const override {
    epilogue.fold(stored(in, in[3].numel()));
  }

  Tensor forward(Context& context, const Tensors& in) const override {
    const size_t channels = in[0].size(1);
    Fused fused = Fused::extend(context, in, 0, Stage::Norm);
    // The input is source * scale + shift, and statistics are taken of the source.
    std::vector<float>& scale = fused.epilogue.scale;
    std::vector<float>& shift = fused.epilogue.shift;
    scale.resize(channels, 1);
    shift.resize(channels, 0);
    Norm norm = stored(in, channels);

    const auto [count, moments] = mode.training ? batch_moments(fused.source) : Counted();
    if (count > 0) {
      for (size_t c = 0; c < channels; ++c) {
        norm.mean[c] = static_cast<float>(moments.mean[c] * scale[c] + shift[c]);
        norm.variance[c] = static_cast<float>(moments.variance[c] * scale[c] * scale[c]);
      }
      track(in[3], norm.mean, 1);
      track(in[4], norm.variance, static_cast<float>(count) / static_cast<float>(count - 1));
    }

    Fused::NormGradient kept{.count = count, .synchronized = mode.synchronized};
    for (auto* list : {&kept.mean, &kept.inverse_std, &kept.gain}) list->reserve(channels);
    for (size_t c = 0; c < channels; ++c) {
      kept.mean.push_back(count > 0 ? static_cast<float>(moments.mean[c])
                                    : (norm.mean[c] - shift[c]) / scale[c]);
      kept.inverse_std.push_back(scale[c] / norm.deviation(c));
      kept.gain.push_back(norm.gain(c));
    }
    fused.norm = std::make_shared<const Fused::NormGradient>(std::move(kept));
    fused.epilogue.fold(norm);
    return std::move(fused).finish(context);
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    return Fused::backward(context, grad);
  }

  Norm stored(const Tensors& in, size_t channels) const {
    return {values_or(in[1], channels, 1), values_or(in[2], channels, 0),
            values_or(in[3], channels, 0), values_or(in[4], channels, 1), mode.eps};
  }

  using Counted = std::pair<int64_t, kernels::Moments>;

  // A rank's share of a last batch may be empty; it then has no statistics and needs none.
  Counted batch_moments(const Held& source) const {
    const Tensor& x = source.numbers;
    const int64_t channels = x.size(1);
    int64_t count = x.numel() / channels;
    kernels::Moments moments{std::vector<double>(channels), std::vector<double>(channels)};
    if (count > 0) moments = kernels::channel_moments(source.elements(), count, channels);
    if (mode.synchronized && distributed::size() > 1) {
      std::vector<double> sums = {static_cast<double>(count)};
      for (int64_t c = 0; c < channels; ++c) {
        const double mean = moments.mean[c];
        sums.insert(sums.end(), {sums[0] * mean, sums[0] * (moments.variance[c] + mean * mean)});
      }
      sums = distributed::all_reduce(tensor(sums)).to_vector<double>();
      count = static_cast<int64_t>(sums[0]);
      for (int64_t c = 0; c < channels; ++c) {
        const double mean = moments.mean[c] = sums[1 + 2 * c] / sums[0];
        moments.variance[c] = std::max(sums[2 + 2 * c] / sums[0] - mean * mean, 0.0);
      }
    }
    if (count == 1)
      refuse("input {} has fewer than two values per channel, too few to train on",
             to_string(x.shape()));
    return {count, std::move(moments)};
  }

  void track(const Tensor& running, const std::vector<float>& batch, float factor) const {
    float* values = mode.momentum == 0 ? nullptr : mutable_data(running);
    for (size_t c = 0; values != nullptr && c < batch.size(); ++c) {
      values[c] = (1 - mode.momentum) * values[c] + mode.momentum * batch[c] * factor;
    }
  }

  BatchNormFuncOptions mode;
};

Tensor standardized(const Tensor& x, const Axes& axes, float eps) {
  const Tensor centered = x - mean(x, axes, {.keepdim = true});
  return centered / sqrt(mean(centered * centered, axes, {.keepdim = true}) + eps);
}

Tensor scaled_and_shifted(Tensor x, const Tensor& weight, const Tensor& bias, const Shape& shape) {
  if (weight.defined()) x = x * reshape(weight, shape);
  return bias.defined() ? x + reshape(bias, shape) : x;
}

}  // namespace

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, BatchNormFuncOptions options) {
  const auto normalized = [&](const Tensor& values) {
    return call<BatchNorm>({values, weight, bias, running_mean, running_var}, options);
  };
  // BatchNorm folds only into a product that it reads directly, and conv1d's lies behind a view.
  // Inputs that do not fit are refused in the shape that the caller knows.
  const Tensor image = x.defined() ? impl(x).as_image : Tensor();
  if (!image.defined() || image.requires_grad() != x.requires_grad()) return normalized(x);
  BatchNorm(options).infer({x, weight, bias, running_mean, running_var});
  return squeeze(normalized(image), 2);
}

Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias,
                  float eps) {
  expect_channel_axis("group_norm", x);
  if (groups < 1 || x.size(1) % groups != 0) {
    fail("group_norm", "the channels of input {} do not divide into {} groups",
         to_string(x.shape()), groups);
  }
  const std::string role = fmt::format("for input {}, a parameter", to_string(x.shape()));
  for (const Tensor& parameter : {weight, bias})
    expect_optional("group_norm", role, parameter, {x.size(1)});
  const Tensor grouped = reshape(x, {x.size(0), groups, extent(x.shape(), 1, x.rank()) / groups});
  return scaled_and_shifted(reshape(standardized(grouped, 2, eps), x.shape()), weight, bias,
                            along_axis(x.rank() - 1, 0, x.size(1)));
}

Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight,
                  const Tensor& bias, float eps) {
  expect_float("layer_norm", x);
  const int count = static_cast<int>(normalized_shape.size());
  if (count == 0 || count > x.rank() ||
      !std::equal(normalized_shape.rbegin(), normalized_shape.rend(), x.shape().rbegin())) {
    fail("layer_norm", "input {} does not end in {}", to_string(x.shape()),
         to_string(normalized_shape));
  }
  expect_optional("layer_norm", "weight", weight, normalized_shape);
  expect_optional("layer_norm", "bias", bias, normalized_shape);
  std::vector<int> axes = row_major(x.rank());
  axes.erase(axes.begin(), axes.end() - count);
  return scaled_and_shifted(standardized(x, axes, eps), weight, bias, normalized_shape);
}

void detail::list_normalization_ops(OpTable& table) { table.add<BatchNorm>(5); }

}  // namespace stepgrad
