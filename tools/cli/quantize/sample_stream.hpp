#pragma once

#include <functional>
#include <vector>

#include "data/model_data.hpp"

namespace commands {

/// Samples spread over a whole split in a seeded order, which are read batch by batch.
class SampleStream {
 public:
  /// Takes the model's arguments, and the targets if there are any.
  using Visit = std::function<void(const stepgrad::Tensors&, const stepgrad::Tensor&)>;

  /// `data` and `split` must outlive it.
  SampleStream(const datasets::ModelData& data, const datasets::Split& split, int64_t batch_size,
               uint64_t seed);

  int64_t size() const { return std::ssize(order_); }
  /// The stream of its first batches, as many as hold `samples`.
  SampleStream first(int64_t samples) const;
  /// Goes through the batches, and shows the progress.
  void for_each(const Visit& visit) const;

 private:
  const datasets::ModelData* data_;
  const datasets::Split* split_;
  int64_t batch_size_;
  std::vector<int64_t> order_;
};

}  // namespace commands
