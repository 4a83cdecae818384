#include "data/for_model/feed.hpp"

#include <algorithm>
#include <numeric>

#include <stepgrad/autograd/shape.hpp>

#include "core/kernels/layout.hpp"
#include "data/for_model/shapes.hpp"
#include "data/for_model/subset.hpp"

using namespace stepgrad;

namespace datasets {
namespace {

// Several inputs side by side, in a dtype that holds them all. `arguments` is the reverse.
Tensor packed(Tensors inputs) {
  if (inputs.size() == 1) return inputs[0];
  const bool floats =
      std::ranges::all_of(inputs, [](const Tensor& x) { return x.dtype() == DType::Float32; });
  for (Tensor& x : inputs) {
    x = cast(reshape(x, {x.size(0), sample_size(x.shape())}),
             floats ? DType::Float32 : DType::Float64);
  }
  return concat(inputs, 1);
}

// All samples of a feed, as the model takes them.
class Normalized final : public nn::Dataset {
 public:
  Normalized(Feed feed, std::vector<Normalizer> normalizers)
      : feed_(std::move(feed)), normalizers_(std::move(normalizers)) {}

  int64_t size() const override { return feed_.size; }

  nn::Example get(int64_t index) const override {
    const nn::Example one = batch({&index, 1});
    return {squeeze(one.input, 0), one.target.defined() ? squeeze(one.target, 0) : Tensor()};
  }

  nn::Example batch(std::span<const int64_t> indices) const override {
    Tensors inputs = feed_.stored(indices);
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = normalizers_[i](inputs[i]);
    return {packed(inputs), feed_.targets_of(indices)};
  }

 private:
  Feed feed_;
  std::vector<Normalizer> normalizers_;
};

}  // namespace

std::vector<int64_t> Feed::all() const {
  std::vector<int64_t> indices(size);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

Tensor Feed::targets_of(std::span<const int64_t> indices) const {
  return targets.defined() ? detail::kernels::take(targets, 0, indices) : Tensor();
}

Split split_of(const Feed& feed, std::vector<int64_t> indices,
               std::vector<Normalizer> normalizers) {
  const auto samples = std::make_shared<const Subset>(
      std::make_shared<const Normalized>(feed, std::move(normalizers)), std::move(indices));
  return {samples, feed.kind, [samples, name_of = feed.name_of](int64_t index) {
            return name_of(samples->place_of(index));
          }};
}

Tensors ModelData::arguments(const Tensor& input) const {
  if (inputs.size() == 1) return {input};
  Tensors parts;
  int64_t start = 0;
  for (const quant::ValueInfo& wanted : inputs) {
    const int64_t end = start + sample_size(wanted.shape);
    parts.push_back(reshape(cast(slice(input, 1, start, end), wanted.dtype),
                            batch_shape(wanted.shape, input.size(0))));
    start = end;
  }
  return parts;
}

}  // namespace datasets
