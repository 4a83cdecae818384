// Without MPI there is only ever one rank, whose values are already the result.
#include "core/fail.hpp"
#include "ranks/transport.hpp"

namespace stepgrad::detail::transport {

Place join(int launched) {
  if (launched > 1) {
    fail("distributed::init",
         "{} processes were launched, but stepgrad was built without MPI; "
         "install it (libopenmpi-dev on Debian) and configure again",
         launched);
  }
  return {};
}

bool is_ours_to_leave() { return false; }
void leave() {}
void abort(int /*status*/) {}
void all_reduce(std::byte* /*values*/, int /*count*/, DType /*dtype*/,
                distributed::Reduce /*reduce*/) {}
void broadcast(std::byte* /*bytes*/, int /*count*/, int /*from_rank*/) {}

}  // namespace stepgrad::detail::transport
