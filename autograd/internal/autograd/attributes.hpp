#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <stepgrad/core/grid.hpp>
#include <stepgrad/core/pair.hpp>

namespace stepgrad::detail {

using Attribute = std::variant<int64_t, double, std::string, std::vector<int64_t>>;
using Attributes = std::map<std::string, Attribute>;

/// Carries an op's members to its attributes or back, so that each op names them only once.
class Fields {
 public:
  /// Fills `attributes` from the members.
  Fields() = default;
  /// Sets the members from `source`, which may come from a damaged file, and fills `attributes`
  /// too.
  explicit Fields(const Attributes& source) : source_(&source) {}

  void operator()(const char* name, int64_t& value);
  void operator()(const char* name, int& value);
  void operator()(const char* name, bool& value);
  void operator()(const char* name, float& value);
  void operator()(const char* name, std::vector<int64_t>& value);
  void operator()(const char* name, std::vector<int>& value);
  /// Lengths in pixels, as every Pair is. Kernels keep lists and generate code that grow with them.
  void lengths(const char* name, std::vector<int64_t>& value);
  void operator()(const char* name, Pair& value);
  void operator()(Format& format, Granularity& granularity);

  /// An enumerator, stored as the one of `names` that has its index.
  template <class Enum>
  void operator()(const char* name, Enum& value, const std::vector<std::string_view>& names) {
    value = static_cast<Enum>(choose(name, static_cast<size_t>(value), names));
  }

  Attributes attributes;
  int64_t longest_length = 0;
  const char* longest_name = "";

 private:
  template <class T>
  T carry(const char* name, T value);
  size_t choose(const char* name, size_t index, const std::vector<std::string_view>& names);

  const Attributes* source_ = nullptr;
};

}  // namespace stepgrad::detail
