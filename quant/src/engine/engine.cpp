#include "engine/engine.hpp"

#include <atomic>

#include "core/kernels/layout.hpp"
#include "core/parallel.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

constexpr int64_t kSliceBytes = int64_t{512} << 10;
constexpr int64_t kLongestSlice = 64;
constexpr size_t kMostPrograms = 128;

// The weight of a linear layer with its columns in the order of a channels-last image.
Coded columns_as_in(const Shape& image, const Coded& weight) {
  const Tensor columns =
      kernels::to_order(kernels::reshape(arange(numel(image), DType::Int64), image),
                        innermost(0, static_cast<int>(image.size())));
  return {kernels::take(weight.codes, 1,
                        {data<int64_t>(columns), static_cast<size_t>(columns.numel())}),
          weight.grid};
}

}  // namespace

std::shared_ptr<const Program> Engine::program(std::shared_ptr<const Plan> plan,
                                               int64_t batch) const {
  const std::lock_guard lock(mutex_);
  if (const auto found = programs_.find(batch); found != programs_.end()) return found->second;
  if (programs_.size() >= kMostPrograms) {
    programs_.clear();
    packed_.clear();
  }
  if (batch != plan->batch) {
    const Limits limits = Limits::for_call(batch);
    plan = std::make_shared<const Plan>(plan->analysis, batch, limits, plan->constants);
    limits.expect_memory(plan->inferred.kept_bytes + static_cast<double>(plan->peak_bytes));
  }
  Program made{plan, {}};
  for (const Step& step : plan->steps) {
    made.kernels.emplace_back();
    const auto* product = std::get_if<Product>(&step.work);
    if (product == nullptr) continue;
    const int node = step.nodes[0];
    const Operands& operands = plan->products.at(node);
    const Pair size = operands.sizes.geometry.input;
    auto& kernel = packed_[{node, size.h, size.w, product->image}];
    if (!kernel && operands.input) {
      const auto weight = Coded::of(plan->constants_of(node)[1]);
      kernel =
          pack_weight(operands.sizes, *operands.input,
                      product->image.empty() ? *weight : columns_as_in(product->image, *weight));
    }
    made.kernels.back() = kernel;
  }
  return programs_[batch] = std::make_shared<const Program>(std::move(made));
}

Tensors Engine::run(const std::shared_ptr<const Plan>& plan, const Tensors& inputs) const {
  const int64_t batch = inputs[0].size(0);
  const bool sliced = plan->analysis.samples_are_independent;
  const std::shared_ptr<const Program> ready = program(plan, sliced ? 1 : batch);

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
  for (const int output : plan->analysis.graph.outputs) {
    const ValueType& type = ready->plan->inferred.types[output];
    Shape shape = type.shape();
    if (sliced) shape[0] = batch;
    const Tensor y = empty(shape, type.dtype());
    hold(y, mutable_bytes(y));
  }

  const int threads = available_threads();
  const int64_t runs = sliced ? batch : 1;
  const int64_t slice = std::clamp<int64_t>(
      std::min(ceil_div(runs, threads), kSliceBytes / (plan->peak_bytes + 1)), 1, kLongestSlice);
  const int64_t slices = ceil_div(runs, slice);
  std::atomic<int64_t> next = 0;
  parallel_for(std::min<int64_t>(slices, threads), kSliceBytes, [&](int64_t, int64_t) {
    std::vector<std::byte*> externals(memories.size());
    for (int64_t index = next++; index < slices; index = next++) {
      for (size_t i = 0; i < memories.size(); ++i)
        externals[i] = memories[i].first + index * slice * memories[i].second;
      execute(*ready, std::min(slice, runs - index * slice), externals);
    }
  });
  return {held.begin() + std::ssize(inputs), held.end()};
}

}  // namespace stepgrad::quant
