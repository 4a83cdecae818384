#pragma once

#include <span>

#include "data/for_model/intake.hpp"
#include "pictures/picture.hpp"

namespace datasets {

/// Turns picture files into stored values in the shape and dtype of one of a model's inputs.
class PictureInput {
 public:
  /// Throws, in the name of `source`, if no picture could fit.
  PictureInput(const Intake& intake, const stepgrad::quant::ValueInfo& input,
               const std::string& source);

  /// A batch of 1. With `notes`, it says what a user would not expect of this one picture.
  stepgrad::Tensor read(const std::string& path, Notes* notes = nullptr) const;
  /// A batch, decoded on several threads.
  stepgrad::Tensor read(const std::vector<std::string>& paths,
                        std::span<const int64_t> indices) const;

 private:
  stepgrad::Tensor windowed(const stepgrad::Tensor& picture, const std::string& path) const;

  stepgrad::quant::ValueInfo input_;
  pictures::Options options_;
  std::optional<stepgrad::Pair> window_;  ///< A flat input has none.
  bool channels_last_ = false;
  std::optional<int64_t> resize_;
  bool as_pixels_;  ///< From 0 to 1 and stretched, for a model file without the record.
};

}  // namespace datasets
