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

// A Call or oneDNN may want OpenMP's threads for itself, so only the steps between them get a team.
std::vector<Stretch> stretches_of(const Plan& plan) {
  constexpr double kLeastProducts = 2e6;
  std::vector<Stretch> stretches;
  double products = 0;
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    const Step& step = plan.steps[index];
    const auto* product = std::get_if<Product>(&step.work);
    if (product != nullptr ? product->sums_apart : std::holds_alternative<Call>(step.work)) {
      stretches.push_back({index, products >= kLeastProducts});
      stretches.push_back({index + 1, false});
      products = 0;
    } else if (product != nullptr) {
      products += plan.inferred.traits[step.nodes[0]].multiply_accumulates;
    }
  }
  stretches.push_back({plan.steps.size(), products >= kLeastProducts});
  return stretches;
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
  Program made{plan, {}, {}, stretches_of(*plan)};
  made.lattices.reserve(plan->buffers.size());
  for (const PlanBuffer& buffer : plan->buffers) {
    made.lattices.emplace_back();
    if (buffer.grid) made.lattices.back() = kernels::Lattices(*buffer.grid)[0];
  }
  for (const Step& step : plan->steps) {
    made.kernels.emplace_back();
    const auto* product = std::get_if<Product>(&step.work);
    if (product == nullptr) continue;
    const int node = step.nodes[0];
    const Operands& operands = plan->products.at(node);
    const Pair size = operands.sizes.geometry.input;
    auto& kernel = packed_[{node, size.h, size.w, product->image}];
    if (!kernel) {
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
  const bool sliced = plan->analysis.samples_are_independent();
  const std::shared_ptr<const Program> ready = program(plan, sliced ? 1 : batch);

  Tensors row_major_inputs;
  Tensors outputs;
  std::vector<std::byte*> externals;
  for (const Tensor& input : inputs) {
    row_major_inputs.push_back(kernels::to_row_major(input));
    // No step writes to an input.
    externals.push_back(const_cast<std::byte*>(bytes(row_major_inputs.back())));
  }
  for (const int output : plan->analysis.graph.outputs) {
    const ValueType& type = ready->plan->inferred.types[output];
    Shape shape = type.shape();
    if (sliced) shape[0] = batch;
    outputs.push_back(empty(shape, type.dtype()));
    externals.push_back(mutable_bytes(outputs.back()));
  }

  const int threads = available_threads();
  const int64_t runs = sliced ? batch : 1;
  const int64_t slice = std::clamp<int64_t>(
      std::min(ceil_div(runs, threads), kSliceBytes / (plan->peak_bytes + 1)), 1, kLongestSlice);
  const int64_t workers = std::min<int64_t>(ceil_div(runs, slice), threads);
  std::atomic<int64_t> next = 0;
  parallel_for(workers, kSliceBytes, [&](int64_t, int64_t) {
    for (int64_t first = next.fetch_add(slice); first < runs; first = next.fetch_add(slice))
      execute(*ready, first, std::min(slice, runs - first), externals);
  });
  return outputs;
}

}  // namespace stepgrad::quant
