#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <stepgrad/core/tensor.hpp>

namespace stepgrad {

/// How a code stands for a number; Narrow is signed without the lowest code.
enum class Encoding : uint8_t { Signed, Narrow, Unsigned, E4M3, E5M2 };

/// A number format: integers of 2 to 8 bits, or a saturating 8-bit float.
struct Format {
  Encoding encoding = Encoding::Signed;
  int bits = 8;

  /// Whether the codes are integers.
  bool is_integer() const { return encoding != Encoding::E4M3 && encoding != Encoding::E5M2; }
  /// The lowest code, Qn.
  float lowest() const;
  /// The highest code, Qp.
  float highest() const;
  /// The dtype of a tensor of codes.
  DType dtype() const;
  bool operator==(const Format&) const = default;
};

/// The name of a format: "int4", "narrow4", "uint4", "e4m3" or "e5m2".
std::string to_string(const Format& format);
/// The format that `to_string` gives this name.
Format parse_format(const std::string& name);

/// Which values share one step.
enum class Sharing : uint8_t { Tensor, Channel, Group };

/// One step for a tensor, for each index of `axis`, or for each `group_size` neighbours along it.
struct Granularity {
  Sharing sharing = Sharing::Tensor;
  std::optional<int> axis = std::nullopt;
  int64_t group_size = 0;

  /// The shape of the steps for values of this shape: [], [channels], or as the values with groups
  /// in place of `axis`.
  Shape steps_shape(const Shape& values) const;
  bool operator==(const Granularity&) const = default;
};

/// One step for all values.
Granularity per_tensor();
/// One step per channel; a layer supplies the axis if none is given.
Granularity per_channel(std::optional<int> axis = std::nullopt);
/// One step per `size` neighbours; a layer supplies its input-channel axis if none is given.
Granularity per_group(int64_t size, std::optional<int> axis = std::nullopt);
/// A granularity as "per tensor", "per channel on axis 0" or "per 32 on axis 1".
std::string to_string(const Granularity& granularity);

/// All that maps values to codes, code = clamp(round((x - offset) / scale) + zero_point), and back.
struct Grid {
  Format format = {};
  Granularity granularity = {};
  Tensor scales = {};       ///< The steps between neighbouring codes.
  Tensor zero_points = {};  ///< Undefined for 0; real values are rounded.
  Tensor offsets = {};      ///< Undefined for 0.
};

}  // namespace stepgrad
