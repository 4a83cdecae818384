#pragma once

#include <stepgrad/stepgrad.hpp>

#include "data/dataset.hpp"

/// A layer's or a frozen model's outputs for all the images, in batches of one size.
template <class Model>
stepgrad::Tensor logits(Model& model, const datasets::Samples& images, int64_t batch_size,
                        int threads) {
  const stepgrad::NoGrad unrecorded;
  stepgrad::set_num_threads(threads);
  stepgrad::Tensors parts;
  for (const stepgrad::nn::Example& batch : images.loader({.batch_size = batch_size}))
    parts.push_back(model(batch.input));
  return stepgrad::concat(parts);
}
