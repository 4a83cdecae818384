#include "core/unique_names.hpp"

#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

TEST_CASE("a name that is taken gets the first number that is free") {
  detail::UniqueNames given("_");
  given.reserve("a_3");
  given.reserve("b");
  std::string all;
  for (const char* wanted : {"a", "a", "a", "a_2", "b", "a_5", "a"})
    all += given.claim(wanted) + " ";
  CHECK(all == "a a_2 a_4 a_2_2 b_2 a_5 a_6 ");
}

}  // namespace
}  // namespace stepgrad::testing
