// Plain references and small models for the quantization tests.
#pragma once

#include <algorithm>
#include <cmath>

#include "support/checks.hpp"

namespace stepgrad::testing {

constexpr Format kInt4{Encoding::Signed, 4};
constexpr Format kUInt4{Encoding::Unsigned, 4};
constexpr Format kUInt8{Encoding::Unsigned, 8};

/// The index of the step that each of the values has, in row-major order.
inline std::vector<int64_t> step_indices(const Shape& shape, const Granularity& granularity) {
  const int rank = static_cast<int>(shape.size());
  const int axis = (granularity.axis.value_or(0) + rank) % rank;
  int64_t inner = 1;
  for (int later = axis + 1; later < rank; ++later) inner *= shape[later];
  std::vector<int64_t> indices(zeros(shape).numel());
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    const int64_t along = i / inner % shape[axis];
    if (granularity.sharing == Sharing::Channel) indices[i] = along;
    if (granularity.sharing != Sharing::Group) continue;
    const int64_t groups = (shape[axis] + granularity.group_size - 1) / granularity.group_size;
    indices[i] =
        (i / inner / shape[axis] * groups + along / granularity.group_size) * inner + i % inner;
  }
  return indices;
}

/// `statistic` of the values that share each step.
inline Tensor per_step(const Tensor& x, const Granularity& granularity,
                       const std::function<double(std::vector<float>)>& statistic) {
  const Shape steps = granularity.steps_shape(x.shape());
  std::vector<std::vector<float>> sets(zeros(steps).numel());
  const std::vector<float> values = x.to_vector();
  size_t at = 0;
  for (const int64_t step : step_indices(x.shape(), granularity))
    sets[step].push_back(values[at++]);
  std::vector<float> results(sets.size());
  std::ranges::transform(sets, results.begin(), statistic);
  return tensor(results, steps);
}

/// The nearest value of a format, with ties to even.
inline float nearest_level(float v, const Format& format, float zero_point) {
  v = std::clamp(v, format.lowest() - zero_point, format.highest() - zero_point);
  if (format.is_integer()) return std::nearbyint(v);
  const bool e4m3 = format.encoding == Encoding::E4M3;
  const float spacing = std::ldexp(1.0F, std::max(std::ilogb(v), e4m3 ? -6 : -14) - (e4m3 ? 3 : 2));
  return std::nearbyint(v / spacing) * spacing;
}

/// Each value moved onto a grid.
inline Tensor on_grid(const Tensor& x, const Grid& grid) {
  const auto listed = [&](const Tensor& part) {
    return cast(part.defined() ? part : zeros(grid.scales.shape()), DType::Float32).to_vector();
  };
  const std::vector<float> s = listed(grid.scales);
  const std::vector<float> z = listed(grid.zero_points);
  const std::vector<float> beta = listed(grid.offsets);
  std::vector<float> values = x.to_vector();
  size_t at = 0;
  for (const int64_t i : step_indices(x.shape(), grid.granularity)) {
    float& value = values[at++];
    value =
        nearest_level((value - beta[i]) / s[i], grid.format, std::nearbyint(z[i])) * s[i] + beta[i];
  }
  return tensor(values, x.shape());
}

inline Tensor scalar(double value) { return full({}, value); }

inline quant::Quanter& quanter_at(nn::Layer& model, std::string_view path) {
  return model.find(std::string(path)).as<quant::Quanter>();
}

/// Linear 6-5, ReLU and Linear 5-3, named "0", "1" and "2"; the same weights for the same seed.
inline nn::Sequential small_mlp(uint64_t seed = 0) {
  manual_seed(seed);
  nn::Linear first(6, 5);
  return nn::Sequential(std::move(first), nn::ReLU(), nn::Linear(5, 3));
}

inline void calibrate_on(nn::Layer& model, const Tensor& x) {
  quant::calibrate(model, [&] { model(x); });
}

/// Moves the outputs for `x` towards 1.
inline void train_steps(nn::Layer& model, optim::Optimizer& optimizer, const Tensor& x, int steps) {
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    const Tensor error = model(x) - 1;
    backward(mean(error * error));
    optimizer.step();
  }
}

/// All that a failed pass must leave alone: the layers themselves, their modes and their state.
class Snapshot {
 public:
  explicit Snapshot(nn::Layer& model)
      : model_(model),
        layers_(model.named_layers()),
        modes_(modes()),
        state_(copy_of(model.state_dict())) {}

  Verdict unchanged() const {
    if (model_.named_layers() != layers_) return {"the layers differ"};
    if (modes() != modes_) return {"the modes or the trainable tensors differ"};
    return identical(model_.state_dict(), state_);
  }

 private:
  std::vector<bool> modes() const {
    std::vector<bool> list;
    for (const auto& entry : model_.named_layers()) list.push_back(entry.second->training());
    for (const Tensor& parameter : model_.parameters()) list.push_back(parameter.requires_grad());
    return list;
  }

  nn::Layer& model_;
  nn::Named<nn::Layer*> layers_;
  std::vector<bool> modes_;
  StateDict state_;
};

}  // namespace stepgrad::testing
