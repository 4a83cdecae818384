#pragma once

#include <optional>

#include <stepgrad/core/tensor.hpp>

// How stored samples fit the shape of a model's input or output, whose first axis is the batch.
namespace datasets {

/// The values of one sample; 0 if that is not fixed.
int64_t sample_size(const stepgrad::Shape& shape);

/// The shape for so many samples.
stepgrad::Shape batch_shape(stepgrad::Shape shape, int64_t count);

/// The channels' axis of [N, C, H, W] or [N, H, W, C], by which looks more like it.
std::optional<int> channel_axis_of(const stepgrad::Shape& shape);

/// Whether it is one of those with 1 or 3 channels.
bool is_image_shape(const stepgrad::Shape& shape);

struct Fit {
  stepgrad::Tensor values;
  const char* change = nullptr;  ///< Such as "have their channels moved"; null if there was none.
};

/// The samples in the wanted shape, if one change makes them so.
std::optional<Fit> fit(const stepgrad::Tensor& samples, const stepgrad::Shape& wanted);

}  // namespace datasets
