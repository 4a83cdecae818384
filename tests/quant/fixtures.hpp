// Plain references and small models for the quantization tests.
#pragma once

#include <algorithm>
#include <cmath>

#include "support/checks.hpp"
#include "support/references.hpp"

namespace stepgrad::testing {

constexpr Format kInt4{Encoding::Signed, 4};
constexpr Format kUInt4{Encoding::Unsigned, 4};
constexpr Format kUInt8{Encoding::Unsigned, 8};

/// `statistic` of the values that share each step.
inline Tensor per_step(const Tensor& x, const Granularity& granularity,
                       const std::function<double(std::vector<float>)>& statistic) {
  const Shape steps = granularity.steps_shape(x.shape());
  std::vector<std::vector<float>> sets(zeros(steps).numel());
  const std::vector<float> values = x.to_vector();
  for (int64_t i = 0; i < x.numel(); ++i)
    sets[step_index(i, x.shape(), granularity)].push_back(values[i]);
  std::vector<float> results(sets.size());
  std::ranges::transform(sets, results.begin(), statistic);
  return tensor(results, steps);
}

/// Each value moved onto a grid.
inline Tensor on_grid(const Tensor& x, const Grid& grid) {
  return PlainQuantization(x, grid, x).values;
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
