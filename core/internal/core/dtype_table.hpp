#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include <stepgrad/core/dtype.hpp>

namespace stepgrad::detail {

/// All that the library knows of one dtype.
struct DTypeRow {
  DType dtype;
  std::string_view name;
  std::string_view safetensors_name;
  size_t size;
  bool floating;
  double (*load)(const std::byte*);
  /// Rounds to nearest for floats, and truncates for integers; 8-bit floats and integers saturate.
  void (*store)(double, std::byte*);
};

std::span<const DTypeRow> dtype_table();
const DTypeRow& row_of(DType dtype);

}  // namespace stepgrad::detail
