#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <stepgrad/nn/data.hpp>
#include <stepgrad/quant/model.hpp>

#include "data/dataset.hpp"

// Any data in the form that a given model takes, as docs/datasets.md describes.
namespace datasets {

/// The flags that say how stored values become a model's: (x / divisor - mean) / std.
struct Preprocessing {
  std::optional<double> divisor = {};
  std::vector<double> mean = {};  ///< Empty, one number, or one for each channel; `std` likewise.
  std::vector<double> std = {};
  std::optional<int64_t> resize = {};  ///< The length of a picture's shorter side before the cut.
};

/// What the data must fit.
struct Consumer {
  std::vector<stepgrad::quant::ValueInfo> inputs;
  std::vector<stepgrad::quant::ValueInfo> outputs;
  Metadata metadata = {};  ///< A model file's, which may record preprocessing and classes.
  bool is_onnx = false;    ///< Whether values go in as stored when nothing else is said.
};

/// What the user has asked for.
struct Request {
  std::filesystem::path data;
  std::filesystem::path test_data = {};
  Options options = {};
  Preprocessing preprocessing = {};
};

enum class Targets : uint8_t { None, Classes, Reals };

/// One split. Targets are int64 [N] for Classes, float32 in the output's shape for Reals, or
/// undefined.
struct Split {
  std::shared_ptr<const stepgrad::nn::Dataset> samples;
  Targets targets = Targets::None;
};

struct ModelData {
  /// The model's arguments from a batch's `input`, which holds them all if there are several.
  stepgrad::Tensors arguments(const stepgrad::Tensor& input) const;

  Split train;  ///< Without samples after `read_test_for`.
  Split test;
  std::vector<stepgrad::quant::ValueInfo> inputs;
  std::vector<std::string> classes;  ///< The name of each output of a classifier, else empty.
  std::optional<int> channel_axis;   ///< Of a batch of images: 1 or 3.
  std::string fingerprint;  ///< Of the training samples and their preprocessing, for checkpoints.
  Metadata metadata;        ///< What the model file must carry for `eval` and `run`.
  Notes notes;
};

/// Both splits. Without test samples, it holds some out.
ModelData read_for(const Consumer& model, const Request& request);

/// The samples to measure a model on.
ModelData read_test_for(const Consumer& model, const Request& request);

}  // namespace datasets
