#include "data/for_model/shapes.hpp"

#include <algorithm>
#include <numeric>

#include <stepgrad/autograd/shape.hpp>

using namespace stepgrad;

namespace datasets {
namespace {

// The sizes of a sample's axes but those of 1, which do not affect the order of its values.
Shape long_axes(const Shape& shape) {
  Shape sizes(shape.begin() + 1, shape.end());
  std::erase(sizes, 1);
  return sizes;
}

}  // namespace

int64_t sample_size(const Shape& shape) {
  int64_t size = 1;
  for (size_t axis = 1; axis < shape.size(); ++axis) size *= std::max<int64_t>(shape[axis], 0);
  return size;
}

int64_t sample_size(const std::vector<quant::ValueInfo>& values) {
  int64_t total = 0;
  for (const quant::ValueInfo& value : values) total += sample_size(value.shape);
  return total;
}

int64_t output_size(const std::vector<quant::ValueInfo>& outputs) {
  if (outputs.empty()) return 0;
  const quant::ValueInfo& output = outputs[0];
  const bool batched = !output.shape.empty() && output.shape[0] == -1;
  return batched && output.dtype == DType::Float32 ? sample_size(output.shape) : 0;
}

int64_t class_count(const std::vector<quant::ValueInfo>& outputs) {
  const int64_t size = output_size(outputs);
  return size > 1 && std::ranges::count(outputs[0].shape, size) == 1 ? size : 0;
}

Shape batch_shape(Shape shape, int64_t count) {
  shape[0] = count;
  return shape;
}

bool is_image_shape(const Shape& shape) {
  const std::optional<int> axis = channel_axis_of(shape);
  return axis && detail::is_grey_or_colour(shape[*axis]);
}

std::optional<Fit> fit(const Tensor& samples, const Shape& wanted) {
  const Shape& stored = samples.shape();
  const Shape shape = batch_shape(wanted, stored[0]);
  if (stored == shape) return Fit{samples};
  if (sample_size(stored) != sample_size(shape)) return std::nullopt;
  if (long_axes(stored) == long_axes(shape)) {
    return Fit{reshape(samples, shape), stored.size() < shape.size() ? "gain an axis"
                                        : stored.size() > shape.size()
                                            ? "lose an axis"
                                            : "have their channels moved"};
  }
  // Samples of three axes are not made flat: the model may want their channels first or last.
  if (stored.size() == 2 || (shape.size() == 2 && long_axes(stored).size() == 2))
    return Fit{reshape(samples, shape), "are reshaped row by row"};
  // The last axis to the front, or the first to the end. Only a sample with equal sizes throughout
  // would allow both, and that has the wanted shape already.
  for (const int turn : {samples.rank() - 1, 2}) {
    std::vector<int> axes(stored.size());
    std::iota(axes.begin(), axes.end(), 0);
    std::rotate(axes.begin() + 1, axes.begin() + turn, axes.end());
    const Tensor moved = permute(samples, axes);
    if (moved.shape() == shape) return Fit{moved, "have their channels moved"};
  }
  return std::nullopt;
}

}  // namespace datasets
