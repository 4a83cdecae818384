#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <stepgrad/quant/model.hpp>

// How stored values, such as pixels, become a model's input. The programs apply this to data and
// record it in the model file, and generated C applies the record on the device.
namespace stepgrad::detail {

/// (x / divisor - mean) / std, as flags or a record give it.
struct Preprocessing {
  /// Sets the field of that name. If the numbers do not suit it, this returns what would.
  std::optional<std::string> set(std::string_view name, const std::vector<double>& numbers);

  std::optional<double> divisor = {};
  std::vector<double> mean = {};  ///< Empty, one number, or one for each channel; `std` likewise.
  std::vector<double> std = {};
  std::optional<int64_t> resize = {};  ///< The length of a picture's shorter side before the cut.
};

/// What pixels get in a model without a record.
inline const Preprocessing kUnrecordedPixels = {.divisor = 255};

/// The record's key in a model's metadata. Its prefix keeps it apart from users' own.
inline constexpr const char* kPreprocessingKey = "stepgrad_preprocessing";

/// Such as "divisor=255 mean=0.5,0.4,0.3 std=0.25 resize=256"; the divisor is always there.
std::string record_of(const Preprocessing& preprocessing);

/// The reverse; it throws if the text is no such record.
Preprocessing parse_record(std::string_view record);

inline bool is_grey_or_colour(int64_t channels) { return channels == 1 || channels == 3; }

/// The channels' axis of [N, C, H, W] or [N, H, W, C], by which looks more like it.
std::optional<int> channel_axis_of(const Shape& shape);

/// (x / divisor - mean) / std in float32 for one of a model's inputs. Integers stay as they are.
class Normalizer {
 public:
  /// Throws if the means or deviations are not one for each of the input's channels.
  Normalizer(const Preprocessing& preprocessing, const quant::ValueInfo& input);

  /// Of a batch in the input's shape and dtype.
  Tensor operator()(const Tensor& stored) const;
  /// What 0 becomes: one value, or one for each channel.
  std::vector<float> zero() const;
  float divisor() const { return divisor_; }
  const std::vector<float>& means() const { return mean_; }
  const std::vector<float>& deviations() const { return deviation_; }
  /// The axis along which the means or deviations vary, if they do.
  std::optional<int> axis() const { return axis_; }

 private:
  float apply(float value, size_t channel) const {
    return (value / divisor_ - mean_[channel]) / deviation_[channel];
  }

  float divisor_ = 1;
  std::vector<float> mean_ = {0};
  std::vector<float> deviation_ = {1};
  std::optional<int> axis_;
  int64_t run_ = 1;  ///< How many values in a row belong to one channel.
};

}  // namespace stepgrad::detail
