#pragma once

#include <filesystem>
#include <functional>

#include <stepgrad/stepgrad.hpp>

/// Labelled grey images, as the examples and the stepgrad command read them.
struct Digits {
  stepgrad::Tensor images;  ///< uint8 [N, 1, H, W].
  stepgrad::Tensor labels;  ///< int64 [N].

  enum class Split : uint8_t { Train, Test };
  /// One split from a folder with MNIST's four files, plain or gzipped.
  static Digits read(const std::filesystem::path& folder, Split split);

  int64_t size() const { return images.size(0); }
  stepgrad::Pair image_size() const { return {images.size(2), images.size(3)}; }
  /// Batches of pixel / 255 with their labels.
  stepgrad::nn::Loader loader(stepgrad::nn::LoaderOptions options) const;
  /// The class that a model gives each image.
  template <class Model>
  std::vector<int64_t> predict(Model& model) const {
    return predict_with([&](const stepgrad::Tensor& x) { return model(x); });
  }
  std::vector<int64_t> predict_with(
      const std::function<stepgrad::Tensor(const stepgrad::Tensor&)>& model) const;
  /// The share of right predictions, in percent.
  double accuracy(const std::vector<int64_t>& predictions) const;
};

/// Both splits, checked against each other.
struct DigitSet {
  /// An empty `folder` means all of MNIST if it has been downloaded, and otherwise the sample.
  explicit DigitSet(std::filesystem::path folder);

  Digits train;
  Digits test;
  int64_t classes = 0;
};
