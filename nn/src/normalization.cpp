#include <stepgrad/nn/normalization.hpp>

#include <stepgrad/autograd/normalization.hpp>

#include "core/counts.hpp"
#include "core/fail.hpp"

namespace stepgrad::nn {
namespace {

Tensor filled_if(bool wanted, const Shape& shape, double value, DType dtype = DType::Float32) {
  return wanted ? full(shape, value, dtype) : Tensor();
}

}  // namespace

BatchNorm::BatchNorm(int64_t channels, const BatchNormOptions& options, int spatial_axes)
    : options(options),
      weight(parameter("weight", filled_if(options.affine, {channels}, 1))),
      bias(parameter("bias", filled_if(options.affine, {channels}, 0))),
      running_mean(buffer("running_mean", filled_if(options.track_running_stats, {channels}, 0))),
      running_var(buffer("running_var", filled_if(options.track_running_stats, {channels}, 1))),
      num_batches_tracked(buffer("num_batches_tracked",
                                 filled_if(options.track_running_stats, {}, 0, DType::Int64))),
      channels_(channels),
      spatial_axes_(spatial_axes) {
  freeze_statistics(false);
}

void BatchNorm::freeze_statistics(bool frozen) { set_flag("frozen", frozen); }

bool BatchNorm::uses_batch_statistics() const {
  return !options.track_running_stats || (training() && !flag("frozen"));
}

Tensor BatchNorm::forward(const Tensor& x) {
  if (spatial_axes_ == 2 ? x.rank() != 4 : x.rank() != 2 && x.rank() != 3) {
    detail::fail("batch_norm", "input has shape {}, not {}", to_string(x.shape()),
                 spatial_axes_ == 2 ? "[N, C, H, W]" : "[N, C] or [N, C, L]");
  }
  const bool from_batch = uses_batch_statistics();
  Tensor y = batch_norm(x, running_mean, running_var, weight, bias,
                        {from_batch, options.momentum, options.eps, synchronized_ && training()});
  if (options.track_running_stats && from_batch) {
    const auto count = num_batches_tracked.write<int64_t>();
    count[0] = detail::add_counts(count[0], 1);
  }
  return y;
}

void freeze_batch_norm(Layer& model, bool frozen) {
  for (const auto& entry : model.named_layers()) {
    if (auto* norm = dynamic_cast<BatchNorm*>(entry.second)) norm->freeze_statistics(frozen);
  }
}

GroupNorm::GroupNorm(int64_t groups, int64_t channels, NormOptions options)
    : weight(parameter("weight", filled_if(options.affine, {channels}, 1))),
      bias(parameter("bias", filled_if(options.affine, {channels}, 0))),
      groups_(groups),
      eps_(options.eps) {
  if (groups < 1 || channels % groups != 0) {
    detail::fail("GroupNorm", "{} channels do not divide into {} groups", channels, groups);
  }
}

Tensor GroupNorm::forward(const Tensor& x) { return group_norm(x, groups_, weight, bias, eps_); }

LayerNorm::LayerNorm(Shape normalized_shape, NormOptions options)
    : weight(parameter("weight", filled_if(options.affine, normalized_shape, 1))),
      bias(parameter("bias", filled_if(options.affine, normalized_shape, 0))),
      shape_(std::move(normalized_shape)),
      eps_(options.eps) {}

Tensor LayerNorm::forward(const Tensor& x) { return layer_norm(x, shape_, weight, bias, eps_); }

}  // namespace stepgrad::nn
