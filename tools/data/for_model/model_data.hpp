#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <stepgrad/nn/data.hpp>
#include <stepgrad/quant/model.hpp>

#include "data/dataset.hpp"

// Any data in the form that a given model takes, as docs/datasets.md describes.
namespace datasets {

/// What the data must fit.
struct Consumer {
  std::vector<stepgrad::quant::ValueInfo> inputs;
  std::vector<stepgrad::quant::ValueInfo> outputs;
  Metadata metadata = {};  ///< A model file's, which may record preprocessing and classes.
  bool is_onnx = false;    ///< Whether values go in as stored when nothing else is said.
};

/// What the user has asked for.
struct Request {
  /// Whether any of --divisor, --mean, --std and --resize is given.
  bool sets_preprocessing() const;
  /// Throws for --invert and --transpose, as `source` holds no pictures.
  void refuse_picture_flags(const std::string& source) const;

  std::filesystem::path data;
  std::filesystem::path test_data = {};
  Options options = {};
  Preprocessing preprocessing = {};  ///< Each one that is given overrides the model's record.
  bool invert = false;               ///< Swaps black and white in pictures.
  bool transpose = false;            ///< Swaps their rows and columns.
};

/// Targets belong to the first output. For Classes, that has at most one axis beside the batch
/// that is longer than 1, as in [N, K] or [N, K, 1, 1].
enum class Targets : uint8_t { None, Classes, Reals };

/// One split. Targets are int64 [N] for Classes, float32 in the output's shape for Reals, or
/// undefined.
struct Split {
  std::shared_ptr<const stepgrad::nn::Dataset> samples;
  Targets targets = Targets::None;
  /// A sample's picture, line or place in its array, such as "speech.npz[3]"; safe to print.
  std::function<std::string(int64_t index)> name_of = {};
};

struct ModelData {
  /// The model's arguments from a batch's `input`, which holds them all if there are several.
  stepgrad::Tensors arguments(const stepgrad::Tensor& input) const;

  Split train;  ///< Only from `read_for`. It may be sorted by class.
  Split test;
  std::vector<stepgrad::quant::ValueInfo> inputs;
  /// The name of each output, if the targets are classes or the model names them; else empty.
  std::vector<std::string> classes;
  std::optional<int> channel_axis;  ///< Of a batch of images [N, C, H, W] or [N, H, W, C]: 1 or 3.
  bool are_images = false;          ///< Whether messages should call the samples so.
  /// What a stored 0 becomes: one value, or one for each channel.
  std::vector<float> stored_zero = {0};
  std::string fingerprint;  ///< Of the training samples and their preprocessing, for checkpoints.
  Metadata metadata;        ///< All that the model file must carry, the given model's included.
  Notes notes;
};

/// Both splits. Without test samples, it holds some out.
ModelData read_for(const Consumer& model, const Request& request);

/// The samples to measure a model on, as `test`.
ModelData read_test_for(const Consumer& model, const Request& request);

/// The samples to run a model on, as `test` in their stored order and without targets: the test
/// split if the path names several, else all.
ModelData read_inputs_for(const Consumer& model, const Request& request);

/// Whether a path is for `read_inputs_for`: anything that exists but a picture or a .npy file.
bool is_dataset(const std::filesystem::path& path);

/// Whether a file is a picture, by its content or its extension.
bool is_picture(const std::filesystem::path& path);

/// One picture as a batch of 1 for the model's input of that index.
stepgrad::Tensor read_picture_for(const Consumer& model, size_t input,
                                  const std::filesystem::path& path, const Request& request,
                                  Notes& notes);

/// Whether pixels are read as the first release does: for a model file without the record, unless
/// a flag is given.
bool guesses_pixels(const Consumer& model, const Request& request);

}  // namespace datasets
