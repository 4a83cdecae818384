#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <stepgrad/nn/data.hpp>

namespace datasets {

/// Images with their classes, ready for a model.
struct Samples {
  stepgrad::Tensor images;  ///< uint8 [N, C, H, W].
  stepgrad::Tensor labels;  ///< int64 [N], each the index of a class.

  int64_t size() const { return images.size(0); }
  int64_t channels() const { return images.size(1); }
  stepgrad::Pair image_size() const { return {images.size(2), images.size(3)}; }
  /// Pixel / 255 with the labels.
  std::shared_ptr<const stepgrad::nn::Dataset> dataset() const;
  /// Batches of those.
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
  /// The same text for the same pixels and classes, whichever files they came from.
  std::string fingerprint() const;
};

}  // namespace datasets
