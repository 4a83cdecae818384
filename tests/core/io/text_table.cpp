#include "core/text_table.hpp"

#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

TEST_CASE("a text table aligns each column, and ends no line with spaces") {
  using enum detail::Align;
  const detail::TextRows rows = {
      {"layer", "bytes", "kernel"}, {"stem.conv", "12", ""}, {"", "1234567", "add"}};
  CHECK(detail::text_table(rows, {Left, Right, Left}) ==
        "layer        bytes  kernel\n"
        "stem.conv       12\n"
        "           1234567  add\n");
}

}  // namespace
}  // namespace stepgrad::testing
