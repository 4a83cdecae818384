#include <cstdlib>

#include "support/checks.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

TEST_CASE("a build without MPI refuses several processes, and runs as one rank") {
  setenv("OMPI_COMM_WORLD_SIZE", "2", 1);
  CHECK(fails(distributed::init, {"2 processes", "built without MPI", "libopenmpi-dev"}));

  setenv("OMPI_COMM_WORLD_SIZE", "1", 1);
  distributed::init();
  CHECK(distributed::rank() == 0);
  CHECK(distributed::size() == 1);
  CHECK(identical(distributed::all_reduce(arange(3)), arange(3)));
  const nn::Linear whole(5, 3);
  const Tensor x = randn({4, 5});
  CHECK(identical(nn::RowParallelLinear(whole)(x), linear(x, whole.weight, whole.bias)));
}
