#pragma once

#include <fmt/format.h>

#include <numeric>

#include "data/for_model/model_data.hpp"
#include "tools/users_files.hpp"

namespace stepgrad::testing {

/// An ONNX model with one input and one output of these shapes for a sample.
inline datasets::Consumer onnx_model(Shape input, Shape output) {
  input.insert(input.begin(), -1);
  output.insert(output.begin(), -1);
  return {{{"in", DType::Float32, input}}, {{"out", DType::Float32, output}}, {}, true};
}

/// The same from a model file with this metadata.
inline datasets::Consumer file_model(datasets::Consumer model, datasets::Metadata metadata = {}) {
  model.is_onnx = false;
  model.metadata = std::move(metadata);
  return model;
}

/// A whole split as one batch.
inline nn::Example all_of(const datasets::Split& split) {
  std::vector<int64_t> indices(split.samples->size());
  std::iota(indices.begin(), indices.end(), 0);
  return split.samples->batch(indices);
}

inline Tensor floats(const Tensor& x) { return cast(x, DType::Float32); }
inline Tensor longs(const Tensor& x) { return cast(x, DType::Int64); }

/// Whether a split is these inputs and targets, in this order.
inline Verdict gives(const datasets::Split& split, const Tensor& inputs,
                     const Tensor& targets = {}) {
  const nn::Example all = all_of(split);
  if (all.target.defined() != targets.defined()) return {"only one side has targets"};
  if (Verdict same = identical(all.input, inputs); !same || !targets.defined()) return same;
  return identical(all.target, targets);
}

/// What `eval` gives a classifier of images that has no record, as levels.
struct Evaluated {
  datasets::Samples test;
  datasets::Notes notes;
};
inline Evaluated evaluated(const datasets::Request& request, const Shape& image,
                           int64_t outputs = 3, const datasets::Metadata& metadata = {}) {
  const datasets::ModelData data =
      datasets::read_test_for(file_model(onnx_model(image, {outputs}), metadata), request);
  const nn::Example all = all_of(data.test);
  const Tensor levels = cast(all.input * 255 + 0.5F, DType::UInt8);
  REQUIRE(identical(floats(levels) / 255, all.input));
  return {{levels, all.target}, data.notes};
}

/// Whether both would train the same model.
inline Verdict train_alike(const datasets::ModelData& a, const datasets::ModelData& b) {
  if (a.fingerprint != b.fingerprint) return {a.fingerprint + " is not " + b.fingerprint};
  const nn::Example all = all_of(b.train);
  return gives(a.train, all.input, all.target);
}

}  // namespace stepgrad::testing
