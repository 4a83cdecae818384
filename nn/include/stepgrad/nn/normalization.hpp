#pragma once

#include <stepgrad/nn/layer.hpp>

namespace stepgrad::nn {

/// The options of both BatchNorm layers.
struct BatchNormOptions {
  float eps = 1e-5F;
  float momentum = 0.1F;
  bool affine = true;
  bool track_running_stats = true;
};

/// The options of GroupNorm and LayerNorm.
struct NormOptions {
  float eps = 1e-5F;
  bool affine = true;
};

/// What BatchNorm1d and BatchNorm2d share; tensors that the options leave out are undefined.
class BatchNorm : public Layer {
 public:
  const BatchNormOptions options;
  const Tensor weight;
  const Tensor bias;
  const Tensor running_mean;
  const Tensor running_var;
  const Tensor num_batches_tracked;

  /// While frozen, training normalizes by the running statistics and leaves them alone.
  void freeze_statistics(bool frozen = true);
  /// Whether it now normalizes by the batch's statistics.
  bool uses_batch_statistics() const;
  /// Takes the statistics of training over the batches of all ranks.
  void synchronize(bool across_ranks = true) { synchronized_ = across_ranks; }
  /// Whether it does so.
  bool synchronized() const { return synchronized_; }
  std::string describe() const override { return std::to_string(channels_); }

 protected:
  BatchNorm(int64_t channels, const BatchNormOptions& options, int spatial_axes);
  Tensor forward(const Tensor& x) override;

 private:
  int64_t channels_;
  int spatial_axes_;
  bool synchronized_ = false;
};

/// Normalizes each channel of [N, C] or [N, C, L].
class BatchNorm1d : public BatchNorm {
 public:
  explicit BatchNorm1d(int64_t channels, const BatchNormOptions& options = {})
      : BatchNorm(channels, options, 1) {}
};

/// Normalizes each channel of [N, C, H, W].
class BatchNorm2d : public BatchNorm {
 public:
  explicit BatchNorm2d(int64_t channels, const BatchNormOptions& options = {})
      : BatchNorm(channels, options, 2) {}
};

/// Freezes or releases the statistics of every BatchNorm in a model.
void freeze_batch_norm(Layer& model, bool frozen = true);

/// Normalizes each sample within groups of channels.
class GroupNorm : public Layer {
 public:
  GroupNorm(int64_t groups, int64_t channels, NormOptions options = {});
  const Tensor weight;
  const Tensor bias;
  std::string describe() const override { return std::to_string(groups_) + " groups"; }

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  int64_t groups_;
  float eps_;
};

/// Normalizes over the last axes.
class LayerNorm : public Layer {
 public:
  explicit LayerNorm(Shape normalized_shape, NormOptions options = {});
  explicit LayerNorm(std::initializer_list<int64_t> sizes, NormOptions options = {})
      : LayerNorm(Shape(sizes), options) {}
  explicit LayerNorm(int64_t size, NormOptions options = {}) : LayerNorm(Shape{size}, options) {}
  const Tensor weight;
  const Tensor bias;
  std::string describe() const override { return to_string(shape_); }

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  Shape shape_;
  float eps_;
};

}  // namespace stepgrad::nn
