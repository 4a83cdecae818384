#pragma once

#include <stepgrad/core/distributed.hpp>
#include <stepgrad/nn/products.hpp>

namespace stepgrad::nn {

/// With `synchronize_batch_norm`, BatchNorm takes its statistics over the batches of all ranks.
struct DataParallelOptions {
  bool synchronize_batch_norm = false;
};

/// Readies a model for ranks that train on different data: all get rank 0's state.
void make_data_parallel(Layer& model, DataParallelOptions options = {});

/// Averages the gradients, and BatchNorm's running statistics, over all ranks.
void average_gradients(Layer& model);

/// Without `gather_output`, each rank gets only its share of the outputs.
struct ColumnParallelLinearOptions {
  bool bias = true;
  bool gather_output = true;
};

/// With `input_is_parallel`, each rank is given only its share of the inputs.
struct RowParallelLinearOptions {
  bool bias = true;
  bool input_is_parallel = false;
};

/// A Linear whose outputs are divided among the ranks, all of which see the same batch.
class ColumnParallelLinear : public Product {
 public:
  ColumnParallelLinear(int64_t inputs, int64_t outputs, ColumnParallelLinearOptions options = {});
  /// Takes this rank's share of rank 0's layer.
  explicit ColumnParallelLinear(const Linear& whole, ColumnParallelLinearOptions options = {});
  const ColumnParallelLinearOptions options;
  const int64_t out_features;
};

/// A Linear whose inputs are divided among the ranks; the bias is added to their summed products.
class RowParallelLinear : public Product {
 public:
  RowParallelLinear(int64_t inputs, int64_t outputs, RowParallelLinearOptions options = {});
  /// Takes this rank's share of rank 0's layer.
  explicit RowParallelLinear(const Linear& whole, RowParallelLinearOptions options = {});
  const RowParallelLinearOptions options;
  const int64_t in_features;
};

}  // namespace stepgrad::nn
