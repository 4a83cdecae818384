#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/dtype_table.hpp"

namespace stepgrad {
namespace detail {
namespace {

template <class T>
T load_as(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <class T>
struct Native {
  static double load(const std::byte* from) {
    if constexpr (std::is_same_v<T, bool>) return *from != std::byte{0};
    return static_cast<double>(load_as<T>(from));
  }

  static void store(double value, std::byte* to) {
    using Limits = std::numeric_limits<T>;
    T narrow{};
    if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, bool>) {
      narrow = static_cast<T>(value);
    } else if (value >= static_cast<double>(Limits::max())) {
      narrow = Limits::max();
    } else if (!std::isnan(value)) {
      narrow = static_cast<T>(std::max(value, static_cast<double>(Limits::min())));
    }
    std::memcpy(to, &narrow, sizeof(T));
  }
};

// A float narrower than 32 bits. `kLargest` is the bit pattern of its largest finite value; the
// patterns above are infinity, if the format has one, and NaN.
template <class Bits, int kMantissa, int kBias, unsigned kLargest, bool kInfinity>
struct SmallFloat {
  static constexpr unsigned kSign = 1U << (8 * sizeof(Bits) - 1);

  static double load(const std::byte* from) {
    const unsigned bits = load_as<Bits>(from);
    const unsigned magnitude = bits & ~kSign;
    const int exponent = std::max(1, static_cast<int>(magnitude >> kMantissa));
    const unsigned significand = magnitude - ((exponent - 1) << kMantissa);
    double value = std::ldexp(significand, exponent - kBias - kMantissa);
    if (magnitude > kLargest) value = kInfinity && magnitude == kLargest + 1 ? INFINITY : NAN;
    return bits & kSign ? -value : value;
  }

  static void store(double value, std::byte* to) {
    unsigned magnitude = kSign - 1;
    if (!std::isnan(value)) {
      const double size = std::min(std::abs(value), 0x1p128);
      const int exponent = std::max(std::ilogb(size), 1 - kBias);
      // A significand that rounds up to the next power of two carries into the exponent.
      magnitude = ((exponent + kBias - 1) << kMantissa) +
                  static_cast<unsigned>(std::nearbyint(std::ldexp(size, kMantissa - exponent)));
      magnitude = std::min(magnitude, sizeof(Bits) == 1 ? kLargest : kLargest + 1);
    }
    const auto bits = static_cast<Bits>(magnitude | (std::signbit(value) ? kSign : 0));
    std::memcpy(to, &bits, sizeof(Bits));
  }
};

using Half = SmallFloat<uint16_t, 10, 15, 0x7BFF, true>;
using Brain = SmallFloat<uint16_t, 7, 127, 0x7F7F, true>;
using E4M3 = SmallFloat<uint8_t, 3, 7, 0x7E, false>;
using E5M2 = SmallFloat<uint8_t, 2, 15, 0x7B, true>;

template <class Codec>
constexpr DTypeRow row(DType dtype, std::string_view name, std::string_view safetensors_name,
                       size_t size) {
  return {dtype, name, safetensors_name, size, dtype < DType::Int64, Codec::load, Codec::store};
}

constexpr std::array kTable = {
    row<Native<float>>(DType::Float32, "float32", "F32", 4),
    row<Native<double>>(DType::Float64, "float64", "F64", 8),
    row<Half>(DType::Float16, "float16", "F16", 2),
    row<Brain>(DType::BFloat16, "bfloat16", "BF16", 2),
    row<E4M3>(DType::Float8E4M3, "float8_e4m3fn", "F8_E4M3", 1),
    row<E5M2>(DType::Float8E5M2, "float8_e5m2", "F8_E5M2", 1),
    row<Native<int64_t>>(DType::Int64, "int64", "I64", 8),
    row<Native<int32_t>>(DType::Int32, "int32", "I32", 4),
    row<Native<int16_t>>(DType::Int16, "int16", "I16", 2),
    row<Native<int8_t>>(DType::Int8, "int8", "I8", 1),
    row<Native<uint8_t>>(DType::UInt8, "uint8", "U8", 1),
    row<Native<bool>>(DType::Bool, "bool", "BOOL", 1),
};

}  // namespace

std::span<const DTypeRow> dtype_table() { return kTable; }

const DTypeRow& row_of(DType dtype) { return kTable.at(static_cast<size_t>(dtype)); }

}  // namespace detail

size_t size_of(DType dtype) { return detail::row_of(dtype).size; }

std::string_view to_string(DType dtype) { return detail::row_of(dtype).name; }

}  // namespace stepgrad
