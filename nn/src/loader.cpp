#include <algorithm>
#include <numeric>
#include <utility>

#include <stepgrad/core/distributed.hpp>
#include <stepgrad/nn/data.hpp>

#include "core/fail.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad::nn {

using detail::fail;

namespace {

// Stream 0 of an epoch shuffles it, and stream 1 + i transforms batch i.
Generator generator_for(uint64_t seed, int64_t epoch, int64_t stream) {
  return Generator(seed, (static_cast<uint64_t>(epoch + 1) << 40) + stream);
}

}  // namespace

Loader::Loader(std::shared_ptr<const Dataset> dataset, LoaderOptions options)
    : dataset_(std::move(dataset)), options_(std::move(options)) {
  if (!dataset_) fail("Loader", "there is no dataset");
  if (options_.batch_size < 1)
    fail("Loader", "the batch size {} is not positive", options_.batch_size);
  if (size() < 1) {
    fail("Loader", "{} samples make no batch of {}", dataset_->size(), options_.batch_size);
  }
}

int64_t Loader::size() const {
  const int64_t samples = dataset_->size();
  return samples / options_.batch_size +
         (!options_.drop_last && samples % options_.batch_size != 0);
}

Loader::Iterator Loader::begin() {
  if (!std::exchange(resuming_, false) && position_ > 0) {
    ++epoch_;
    position_ = 0;
  }
  if (options_.shuffle) {
    order_ = generator_for(options_.seed, epoch_, 0).permutation(dataset_->size());
  } else {
    order_.resize(dataset_->size());
    std::iota(order_.begin(), order_.end(), 0);
  }
  Iterator iterator(*this);
  iterator.batch_ = next();
  return iterator;
}

// The epoch turns as its last batch is handed out, so a state saved then resumes with the next.
Example Loader::next() {
  const int64_t first = position_ * options_.batch_size;
  const int64_t count = std::min<int64_t>(options_.batch_size, std::ssize(order_) - first);
  if (count < 1) fail("Loader", "the dataset changed its size during an epoch");
  const auto [begin, end] =
      options_.shard ? distributed::share_of(count) : distributed::Share{0, count};
  weight_ = options_.shard ? static_cast<double>((end - begin) * distributed::size()) /
                                 static_cast<double>(count)
                           : 1;
  // An empty share takes its shapes from one sample.
  Example batch = dataset_->batch(std::span(order_).subspan(first + std::min(begin, count - 1),
                                                            std::max<int64_t>(end - begin, 1)));
  if (!batch.input.defined()) fail("Loader", "the dataset returned an undefined input");
  Generator random =
      generator_for(options_.seed + (static_cast<uint64_t>(begin) << 32), epoch_, 1 + position_);
  for (const Transform& transform : options_.transforms)
    batch.input = transform(batch.input, random);
  for (Tensor* part : {&batch.input, &batch.target}) {
    if (begin == end && part->defined()) *part = detail::kernels::take(*part, 0, {});
  }
  if (++position_ == size()) {
    ++epoch_;
    position_ = 0;
  }
  return batch;
}

Loader::Iterator& Loader::Iterator::operator++() {
  batch_ = {};
  if (loader_->position_ > 0) batch_ = loader_->next();
  return *this;
}

StateDict Loader::state_dict() const {
  const std::string batching =
      fmt::format("{} samples in {} batches of {}, {} with seed {}", dataset_->size(), size(),
                  options_.batch_size, options_.shuffle ? "shuffled" : "in order", options_.seed);
  return {{{"place", tensor<int64_t>({epoch_, position_})}}, {{"batching", batching}}};
}

void Loader::load_state_dict(const StateDict& state) {
  const StateDict own = state_dict();
  const auto saved = state.metadata.find("batching");
  if (saved != state.metadata.end() && saved->second != own.metadata.at("batching")) {
    fail("Loader", "the state is of {}, this loader of {}", saved->second,
         own.metadata.at("batching"));
  }
  copy_state(state, own);
  const auto place = own.at("place").read<int64_t>();
  if (place[0] < 0 || place[0] > INT32_MAX || place[1] < 0 || place[1] >= size()) {
    fail("Loader", "epoch {} and batch {} are no place in {} batches", place[0], place[1], size());
  }
  epoch_ = place[0];
  position_ = place[1];
  resuming_ = true;
}

}  // namespace stepgrad::nn
