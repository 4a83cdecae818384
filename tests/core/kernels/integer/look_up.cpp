#include "core/kernels/look_up.hpp"

#include "support/checks.hpp"
#include "support/kernel_paths.hpp"

namespace stepgrad::testing {
namespace {

TEST_CASE("a table gives each code its own entry, in runs of any length") {
  const auto entry = [](size_t code) { return static_cast<uint8_t>(code * 101 + 7); };
  std::array<uint8_t, 256> table = {};
  for (size_t code = 0; code < table.size(); ++code) table.at(code) = entry(code);
  for (const size_t count : {0, 5, 64, 301, 70001}) {
    std::vector<uint8_t> codes(count);
    std::vector<uint8_t> expected(count);
    for (size_t i = 0; i < count; ++i) {
      codes[i] = static_cast<uint8_t>(i * 37 + i / 256);
      expected[i] = entry(codes[i]);
    }
    on_each_path([&] {
      std::vector<uint8_t> results(count);
      detail::kernels::look_up(table, codes.data(), std::ssize(codes), results.data());
      CHECK(results == expected);
    });
  }
}

}  // namespace
}  // namespace stepgrad::testing
