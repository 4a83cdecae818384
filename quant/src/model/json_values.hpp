#pragma once

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/fail.hpp"
#include "core/file_limits.hpp"
#include "core/json_limits.hpp"
#include "core/tensor_impl.hpp"

// Reading the JSON in a model file. The library's own `get` would turn any number into an integer.
namespace stepgrad::quant {

inline nlohmann::json parse_json(const std::string& text) {
  detail::expect_modest_json("its JSON", text);
  return nlohmann::json::parse(text);
}

inline bool is_integer(const nlohmann::json& value) {
  return value.is_number_unsigned() ? value.get<uint64_t>() <= INT64_MAX
                                    : value.is_number_integer();
}

inline Shape integers(const nlohmann::json& list) {
  if (!list.is_array() || list.size() > detail::limits::kListLength ||
      !std::all_of(list.begin(), list.end(), is_integer)) {
    throw Error(fmt::format("{:.60} is no list of at most {} integers", list.dump(),
                            detail::limits::kListLength));
  }
  return list.get<Shape>();
}

}  // namespace stepgrad::quant
