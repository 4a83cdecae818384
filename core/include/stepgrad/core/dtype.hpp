#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace stepgrad {

namespace detail {
template <class T, class... Types>
constexpr bool is_one_of = (std::is_same_v<T, Types> || ...);
}

/// An element's type: arithmetic is in Float32, the rest hold labels, codes and files' contents.
enum class DType : uint8_t {
  Float32,
  Float64,
  Float16,
  BFloat16,
  Float8E4M3,
  Float8E5M2,
  Int64,
  Int32,
  Int16,
  Int8,
  UInt8,
  Bool,
};

/// The bytes that one element takes.
size_t size_of(DType dtype);

/// The name as PyTorch spells it, such as "float32".
std::string_view to_string(DType dtype);

/// The DType of a C++ type.
template <class T>
constexpr DType dtype_of() {
  static_assert(
      detail::is_one_of<T, float, double, int64_t, int32_t, int16_t, int8_t, uint8_t, bool>,
      "elements are float, double, int64_t, int32_t, int16_t, int8_t, uint8_t or bool");
  if constexpr (std::is_same_v<T, float>) return DType::Float32;
  if constexpr (std::is_same_v<T, double>) return DType::Float64;
  if constexpr (std::is_same_v<T, int64_t>) return DType::Int64;
  if constexpr (std::is_same_v<T, int32_t>) return DType::Int32;
  if constexpr (std::is_same_v<T, int16_t>) return DType::Int16;
  if constexpr (std::is_same_v<T, int8_t>) return DType::Int8;
  if constexpr (std::is_same_v<T, uint8_t>) return DType::UInt8;
  if constexpr (std::is_same_v<T, bool>) return DType::Bool;
}

}  // namespace stepgrad
