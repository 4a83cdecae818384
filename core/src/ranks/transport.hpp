#pragma once

#include <stepgrad/core/distributed.hpp>

// All that stepgrad asks of MPI. Everything works in place, and an error in MPI ends the job.
namespace stepgrad::detail::transport {

struct Place {
  int rank = 0;
  int size = 1;
  int on_this_machine = 1;
};

/// Throws if the launcher started several processes and this one cannot reach the others.
Place join(int launched);
/// Whether MPI was started by `join`, rather than by the program, and still runs.
bool is_ours_to_leave();
void leave();
/// Ends every rank of the job.
void abort(int status);

void all_reduce(std::byte* values, int count, DType dtype, distributed::Reduce reduce);
void broadcast(std::byte* bytes, int count, int from_rank);

}  // namespace stepgrad::detail::transport
