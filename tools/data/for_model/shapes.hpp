#pragma once

#include <optional>

#include <stepgrad/quant/model.hpp>

#include "quant/preprocessing.hpp"

// How stored samples fit the shape of a model's input or output, whose first axis is the batch.
namespace datasets {

/// The values of one sample; 0 if that is not fixed.
int64_t sample_size(const stepgrad::Shape& shape);

/// The same for all of a model's inputs or outputs together.
int64_t sample_size(const std::vector<stepgrad::quant::ValueInfo>& values);

/// The floats that a model's first output has for each sample; 0 if it has no such share.
int64_t output_size(const std::vector<stepgrad::quant::ValueInfo>& outputs);

/// The same if they could be the scores of two or more classes, as in [N, K, 1, 1]; or else 0.
int64_t class_count(const std::vector<stepgrad::quant::ValueInfo>& outputs);

/// The shape for so many samples.
stepgrad::Shape batch_shape(stepgrad::Shape shape, int64_t count);

using stepgrad::detail::channel_axis_of;

/// Whether it is [N, C, H, W] or [N, H, W, C] with 1 or 3 channels.
bool is_image_shape(const stepgrad::Shape& shape);

struct Fit {
  stepgrad::Tensor values;
  const char* change = nullptr;  ///< Such as "have their channels moved"; null if there was none.
};

/// The samples in the wanted shape, if one change makes them so.
std::optional<Fit> fit(const stepgrad::Tensor& samples, const stepgrad::Shape& wanted);

}  // namespace datasets
