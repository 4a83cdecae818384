#include "engine/engine.hpp"

#include <atomic>

#include "core/budget.hpp"
#include "core/file_limits.hpp"
#include "core/kernels/layout.hpp"
#include "core/parallel.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

constexpr int64_t kSliceBytes = int64_t{512} << 10;
constexpr int64_t kLongestSlice = 64;
constexpr size_t kMostPrograms = 2 * kLongestSlice;

}  // namespace

Engine::Engine(const Analysis& analysis) : analysis_(analysis) {
  if (!analysis.samples_are_independent) return;
  longest_slice_ =
      std::clamp<int64_t>(kSliceBytes / (program(1)->peak_bytes() + 1), 1, kLongestSlice);
}

std::shared_ptr<const Program> Engine::program(int64_t batch) const {
  const std::lock_guard lock(mutex_);
  if (const auto found = programs_.find(batch); found != programs_.end()) return found->second;
  if (programs_.size() >= kMostPrograms) programs_.clear();
  // Where samples mix, sizes may grow with any power of the batch size.
  const Budget budget({.operations = limits::kTrialOperations * static_cast<double>(batch + 1)});
  return programs_[batch] = std::make_shared<const Program>(lower(analysis_, batch, products_));
}

Tensors Engine::run(const Tensors& inputs) const {
  const Graph& graph = analysis_.graph;
  const int64_t batch = inputs[0].size(0);
  const bool sliced = analysis_.samples_are_independent;
  const int threads = available_threads();
  const int64_t slice =
      sliced ? std::clamp<int64_t>(ceil_div(batch, threads), 1, longest_slice_) : batch;
  const std::shared_ptr<const Program> whole = program(slice);

  // The inputs and then the outputs, each with the bytes of one sample.
  Tensors held;
  std::vector<std::pair<std::byte*, int64_t>> memories;
  const auto hold = [&](const Tensor& x, const std::byte* memory) {
    held.push_back(x);
    const auto size = x.numel() * static_cast<int64_t>(size_of(x.dtype()));
    // No step writes to an input.
    memories.emplace_back(const_cast<std::byte*>(memory), sliced && batch > 0 ? size / batch : 0);
  };
  for (const Tensor& input : inputs) {
    const Tensor x = kernels::to_row_major(input);
    hold(x, bytes(x));
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    Shape shape = whole->output_shapes[i];
    if (sliced) shape[0] = batch;
    const Tensor y = empty(shape, graph.values[graph.outputs[i]].dtype);
    hold(y, mutable_bytes(y));
  }

  const int64_t slices = sliced ? ceil_div(batch, slice) : 1;
  const auto rest = sliced && batch % slice != 0 ? program(batch % slice) : whole;
  std::atomic<int64_t> next = 0;
  parallel_for(std::min<int64_t>(slices, threads), kSliceBytes, [&](int64_t, int64_t) {
    std::vector<std::byte*> externals(memories.size());
    for (int64_t index = next++; index < slices; index = next++) {
      for (size_t i = 0; i < memories.size(); ++i)
        externals[i] = memories[i].first + index * slice * memories[i].second;
      (index + 1 == slices ? rest : whole)->run(externals);
    }
  });
  return {held.begin() + std::ssize(inputs), held.end()};
}

}  // namespace stepgrad::quant
