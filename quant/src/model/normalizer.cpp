#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "quant/preprocessing.hpp"

namespace stepgrad::detail {
namespace {

// The first or the last axis of a sample; if both have that size, the likelier.
std::optional<int> axis_of_size(const Shape& shape, int64_t size) {
  const int last = static_cast<int>(shape.size()) - 1;
  if (last == 0) return std::nullopt;
  for (const int axis : {channel_axis_of(shape).value_or(1), 1, last}) {
    if (shape[axis] == size) return axis;
  }
  return std::nullopt;
}

std::vector<float> spread(const std::vector<double>& given, size_t count, float otherwise) {
  if (given.size() == count) return {given.begin(), given.end()};
  return std::vector<float>(count, given.empty() ? otherwise : static_cast<float>(given[0]));
}

}  // namespace

std::optional<int> channel_axis_of(const Shape& shape) {
  if (shape.size() != 4) return std::nullopt;
  if (is_grey_or_colour(shape[1])) return 1;
  return is_grey_or_colour(shape[3]) || shape[3] < std::min(shape[1], shape[2]) ? 3 : 1;
}

Normalizer::Normalizer(const Preprocessing& preprocessing, const quant::ValueInfo& input) {
  for (size_t axis = 1; axis < input.shape.size(); ++axis)
    run_ *= std::max<int64_t>(input.shape[axis], 0);
  if (input.dtype != DType::Float32) return;
  const size_t means = preprocessing.mean.size();
  const size_t deviations = preprocessing.std.size();
  const size_t count = std::max({means, deviations, size_t{1}});
  if (std::min(means, deviations) > 1 && means != deviations) {
    throw Error(
        fmt::format("--mean has {} numbers and --std has {}; give one, or one for each "
                    "channel",
                    means, deviations));
  }
  if (count > 1) {
    axis_ = axis_of_size(input.shape, static_cast<int64_t>(count));
    if (!axis_) {
      throw Error(
          fmt::format("{} has {} numbers, but the model's input {:?} is {}; give one, or one "
                      "for each channel",
                      means == count ? "--mean" : "--std", count, input.name.substr(0, 40),
                      to_string(input.shape)));
    }
    run_ = *axis_ == 1 ? run_ / input.shape[1] : 1;
  }
  divisor_ = static_cast<float>(preprocessing.divisor.value_or(1));
  mean_ = spread(preprocessing.mean, count, 0);
  deviation_ = spread(preprocessing.std, count, 1);
}

Tensor Normalizer::operator()(const Tensor& stored) const {
  // The result is row-major whatever the source, so that the same kernels run on it.
  if (stored.dtype() != DType::Float32)
    return from_bytes(stored.read_bytes(), stored.shape(), stored.dtype());
  const Tensor result = zeros(stored.shape());
  const auto from = stored.read<float>();
  const auto to = result.write<float>();
  parallel_for(stored.numel() / run_, run_, [&](int64_t first, int64_t last) {
    size_t channel = first % mean_.size();
    for (int64_t start = first * run_; start < last * run_; start += run_) {
      for (int64_t i = start; i < start + run_; ++i) to[i] = apply(from[i], channel);
      if (++channel == mean_.size()) channel = 0;
    }
  });
  if (!std::ranges::all_of(to, [](float value) { return std::isfinite(value); }))
    throw Error("(x / divisor - mean) / std is too large for float32; mend --divisor or --std");
  return result;
}

std::vector<float> Normalizer::zero() const {
  std::vector<float> values(mean_.size());
  for (size_t channel = 0; channel < values.size(); ++channel) values[channel] = apply(0, channel);
  return values;
}

}  // namespace stepgrad::detail
