#include "cli/quantize/sample_stream.hpp"

#include <algorithm>

#include <stepgrad/autograd/tape.hpp>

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
  SampleStream part = *this;
  const int64_t batches = (samples + batch_size_ - 1) / batch_size_;
  part.order_.resize(std::min(size(), batches * batch_size_));
  return part;
}

void SampleStream::for_each(const Visit& visit) const {
  const NoGrad unrecorded;
  train::PassProgress progress(size());
  for (int64_t start = 0; start < size(); start += batch_size_) {
    const int64_t count = std::min(batch_size_, size() - start);
    const nn::Example batch = split_->samples->batch(std::span(order_).subspan(start, count));
    visit(data_->arguments(batch.input), batch.target);
    progress.advance(count);
  }
}

}  // namespace commands
