#include "cli/quantize/sample_stream.hpp"

#include <algorithm>

#include <stepgrad/autograd/tape.hpp>

#include "data/for_model/subset.hpp"
#include "train/progress.hpp"

using namespace stepgrad;

namespace commands {

SampleStream::SampleStream(const datasets::ModelData& data, const datasets::Split& split,
                           int64_t batch_size, uint64_t seed)
    : data_(&data),
      split_(&split),
      batch_size_(batch_size),
      order_(Generator(seed).permutation(split.samples->size())) {}

SampleStream SampleStream::first(int64_t samples) const {
  const int64_t batches = (samples + batch_size_ - 1) / batch_size_;
  return part(0, std::min(size(), batches * batch_size_));
}

SampleStream SampleStream::part(int64_t begin, int64_t end) const {
  SampleStream some = *this;
  some.order_.assign(order_.begin() + begin, order_.begin() + end);
  return some;
}

std::shared_ptr<const nn::Dataset> SampleStream::dataset() const {
  std::vector<int64_t> places = order_;
  std::ranges::sort(places);
  return std::make_shared<datasets::Subset>(split_->samples, std::move(places));
}

void SampleStream::for_each_batch(const std::function<void(const nn::Example&)>& visit) const {
  const NoGrad unrecorded;
  train::PassProgress progress(size());
  for (int64_t start = 0; start < size(); start += batch_size_) {
    const int64_t count = std::min(batch_size_, size() - start);
    visit(split_->samples->batch(std::span(order_).subspan(start, count)));
    progress.advance(count);
  }
}

void SampleStream::for_each(const Visit& visit) const {
  for_each_batch(
      [&](const nn::Example& batch) { visit(data_->arguments(batch.input), batch.target); });
}

}  // namespace commands
