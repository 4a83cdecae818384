#include "c/source.hpp"

#include <algorithm>
#include <sstream>
#include <utility>

namespace stepgrad::quant::c {

void Source::use(const std::string& kernel) {
  constexpr std::string_view kInclude = "#include \"";
  if (!used_.insert(kernel).second) return;
  std::istringstream lines{std::string(kernel_text(kernel))};
  std::string text = "\n";
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(kInclude)) {
      use(line.substr(kInclude.size(), line.find('.') - kInclude.size()));
    } else if (line != "#pragma once" && !(line.empty() && text.ends_with("\n\n"))) {
      text += line + "\n";
    }
  }
  kernels_ += text;
}

std::string Source::array(std::string_view type, const std::string& name,
                          const std::vector<std::string>& items, size_t item_bytes) {
  if (items.empty()) return "NULL";
  add(array_definition(type, name, items));
  bytes_ += static_cast<int64_t>(items.size() * item_bytes);
  return name;
}

std::string Source::array(const std::string& name, const std::vector<float>& values) {
  std::vector<uint32_t> bits(values.size());
  std::ranges::transform(values, bits.begin(), [](float x) { return std::bit_cast<uint32_t>(x); });
  return array(name, bits);
}

// C++ before 20 has no designated initializers.
std::string Source::record(std::string_view type, const std::string& name,
                           const std::vector<Field>& fields) {
  add(fmt::format("\nstatic const {} {} = {{\n", type, name));
  for (const auto& [field, value] : fields) add(fmt::format("  /* {} */ {},\n", field, value));
  add("};\n");
  return "&" + name;
}

// To C, -2147483648 is the negative of a number that is too large for 32 bits.
std::string Source::integer(int64_t value) {
  return value == INT32_MIN ? "INT32_MIN" : std::to_string(value);
}

int64_t Source::take_bytes() { return std::exchange(bytes_, 0); }

}  // namespace stepgrad::quant::c
