#include "nn/averaged_floats.hpp"

#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

TEST_CASE("ranks exchange each gradient with a flag, and the statistics that they move alone") {
  nn::Sequential net(nn::Linear(3, 4), nn::BatchNorm1d(4));
  CHECK(detail::averaged_floats(net) == (12 + 1) + 3 * (4 + 1) + 2 * 4);
  net.eval();
  net.parameters()[0].set_requires_grad(false);
  CHECK(detail::averaged_floats(net) == 3 * (4 + 1));
}

}  // namespace
}  // namespace stepgrad::testing
