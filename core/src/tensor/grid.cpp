#include <stepgrad/core/grid.hpp>

#include <array>

#include "core/fail.hpp"
#include "core/formats.hpp"
#include "core/kernels/lattice.hpp"

namespace stepgrad {

using namespace detail;

namespace {

// In the order of Encoding.
constexpr std::array<FormatRow, 5> kFormats = {{
    {"int", DType::Int8, 1},
    {"narrow", DType::Int8},
    {"uint", DType::UInt8},
    {"e4m3", DType::Float8E4M3, 0, 448, 0x1p-6F, 0x1p-3F},
    {"e5m2", DType::Float8E5M2, 0, 57344, 0x1p-14F, 0x1p-2F},
}};

}  // namespace

const FormatRow& detail::row_of(Encoding encoding) {
  return kFormats.at(static_cast<size_t>(encoding));
}

float Format::highest() const {
  kernels::check_format("Format", *this);
  if (!is_integer()) return row_of(encoding).largest;
  return static_cast<float>((1 << (encoding == Encoding::Unsigned ? bits : bits - 1)) - 1);
}

float Format::lowest() const {
  if (encoding == Encoding::Unsigned) return 0;
  return -highest() - static_cast<float>(row_of(encoding).extra_negatives);
}

DType Format::dtype() const { return row_of(encoding).dtype; }

std::string to_string(const Format& format) {
  return std::string(row_of(format.encoding).name) +
         (format.is_integer() ? std::to_string(format.bits) : "");
}

Format parse_format(const std::string& name) {
  for (size_t encoding = 0; encoding < kFormats.size(); ++encoding) {
    for (int bits = 8; bits >= 2; --bits) {
      const Format format{static_cast<Encoding>(encoding), bits};
      if (to_string(format) == name) return format;
    }
  }
  fail("parse_format",
       "\"{}\" is none of int2 to int8, narrow2 to narrow8, uint2 to uint8, e4m3 "
       "and e5m2",
       name);
}

Shape Granularity::steps_shape(const Shape& values) const {
  if (sharing == Sharing::Tensor) return {};
  const int along = *kernels::settle(*this, values).axis;
  if (sharing == Sharing::Channel) return {values[along]};
  if (group_size < 1) fail("quantize", "the group size {} is not positive", group_size);
  Shape shape = values;
  shape[along] = values[along] / group_size + (values[along] % group_size != 0);
  return shape;
}

Granularity per_tensor() { return {}; }

Granularity per_channel(std::optional<int> axis) { return {Sharing::Channel, axis}; }

Granularity per_group(int64_t size, std::optional<int> axis) {
  if (size < 1) fail("per_group", "the group size {} is not positive", size);
  return {Sharing::Group, axis, size};
}

std::string to_string(const Granularity& granularity) {
  if (granularity.sharing == Sharing::Tensor) return "per tensor";
  const std::string unit =
      granularity.sharing == Sharing::Channel ? "channel" : std::to_string(granularity.group_size);
  return "per " + unit + (granularity.axis ? fmt::format(" on axis {}", *granularity.axis) : "");
}

}  // namespace stepgrad
