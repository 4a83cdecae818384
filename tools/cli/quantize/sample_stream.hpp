#pragma once

#include <functional>
#include <vector>

#include "data/for_model/model_data.hpp"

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
  /// The stream of its samples from `begin` to before `end`.
  SampleStream part(int64_t begin, int64_t end) const;
  /// Its samples in the order that they have in the split.
  std::shared_ptr<const stepgrad::nn::Dataset> dataset() const;
  /// Goes through the batches without a tape, and shows the progress.
  void for_each_batch(const std::function<void(const stepgrad::nn::Example&)>& visit) const;
  /// The same with each batch as the model's arguments.
  void for_each(const Visit& visit) const;

 private:
  const datasets::ModelData* data_;
  const datasets::Split* split_;
  int64_t batch_size_;
  std::vector<int64_t> order_;
};

}  // namespace commands
