#pragma once

#include <fmt/format.h>

#include <bit>
#include <set>

#include "c/text.hpp"

namespace stepgrad::quant::c {

/// The text of kernels/NAME.h, which the build embeds.
std::string_view kernel_text(std::string_view name);

/// A float's bits as an unsigned literal.
inline std::string bits_literal(float x) {
  return fmt::format("0x{:08x}u", std::bit_cast<uint32_t>(x));
}

/// NAME.c in the making: the kernels that it uses, and the definitions behind them.
class Source {
 public:
  /// The name of a field, for a comment, and its value.
  using Field = std::pair<std::string_view, std::string>;

  /// Includes kernels/NAME.h and those that it needs, each once.
  void use(const std::string& kernel);
  void add(std::string_view text) { definitions_ += text; }

  // These define a constant and return a pointer to it, which is null if there is nothing to hold.

  std::string array(std::string_view type, const std::string& name,
                    const std::vector<std::string>& items, size_t item_bytes);
  template <std::integral T>
  std::string array(const std::string& name, const std::vector<T>& values) {
    std::vector<std::string> items;
    items.reserve(values.size());
    for (const T value : values)
      items.push_back(std::same_as<T, uint32_t> ? fmt::format("0x{:08x}u", value) : integer(value));
    return array(fmt::format("{}int{}_t", std::is_signed_v<T> ? "" : "u", 8 * sizeof(T)), name,
                 items, sizeof(T));
  }
  /// As their bits.
  std::string array(const std::string& name, const std::vector<float>& values);
  std::string record(std::string_view type, const std::string& name,
                     const std::vector<Field>& fields);

  static std::string integer(int64_t value);
  /// The bytes of the arrays since this was last called.
  int64_t take_bytes();
  std::string text() const { return kernels_ + definitions_; }

 private:
  std::set<std::string> used_;
  std::string kernels_;
  std::string definitions_;
  int64_t bytes_ = 0;
};

}  // namespace stepgrad::quant::c
