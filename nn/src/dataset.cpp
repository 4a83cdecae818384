#include <stepgrad/nn/data.hpp>

#include "core/fail.hpp"
#include "core/kernels/elementwise.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad::nn {

using namespace detail;

namespace {

Tensor stacked(Tensors samples, std::span<const int64_t> indices, std::string_view role) {
  const std::string first = dtype_and_shape(samples[0]);
  for (size_t i = 1; i < samples.size(); ++i) {
    if (dtype_and_shape(samples[i]) != first) {
      fail("Dataset", "the {} of sample {} is {}, but that of sample {} is {}", role, indices[i],
           dtype_and_shape(samples[i]), indices[0], first);
    }
  }
  if (!samples[0].defined()) return {};
  Shape shape = samples[0].shape();
  shape.insert(shape.begin(), 1);
  for (Tensor& sample : samples) sample = kernels::to_row_major(kernels::reshape(sample, shape));
  return kernels::concat(samples, 0);
}

Tensor unstacked(const Tensor& one) {
  return one.defined() ? kernels::reshape(one, {one.shape().begin() + 1, one.shape().end()}) : one;
}

}  // namespace

Example Dataset::batch(std::span<const int64_t> indices) const {
  if (indices.empty()) fail("Dataset", "a batch needs at least one sample");
  Tensors inputs;
  Tensors targets;
  for (const int64_t index : indices) {
    const Example sample = get(index);
    inputs.push_back(sample.input);
    targets.push_back(sample.target);
  }
  return {stacked(inputs, indices, "input"), stacked(targets, indices, "target")};
}

TensorDataset::TensorDataset(const Tensor& inputs, const Tensor& targets,
                             TensorDatasetOptions options)
    : all_{inputs, targets}, divisor_(options.divisor) {
  if (inputs.rank() == 0 ||
      (targets.defined() && (targets.rank() == 0 || targets.size(0) != inputs.size(0)))) {
    fail("TensorDataset", "inputs of {} and targets of {} do not hold the same samples",
         dtype_and_shape(inputs), dtype_and_shape(targets));
  }
}

Example TensorDataset::get(int64_t index) const {
  const Example one = batch({&index, 1});
  return {unstacked(one.input), unstacked(one.target)};
}

Example TensorDataset::batch(std::span<const int64_t> indices) const {
  for (const int64_t index : indices) {
    if (index < 0 || index >= size())
      fail("TensorDataset", "there is no sample {} among {}", index, size());
  }
  Tensor inputs = kernels::take(all_.input, 0, indices);
  if (divisor_ != 0)
    inputs = kernels::div(kernels::cast(inputs, DType::Float32), kernels::scalar(divisor_));
  return {inputs, all_.target.defined() ? kernels::take(all_.target, 0, indices) : Tensor()};
}

}  // namespace stepgrad::nn
