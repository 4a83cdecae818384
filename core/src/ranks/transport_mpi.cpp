#include <mpi.h>

#include "core/fail.hpp"
#include "ranks/transport.hpp"

namespace stepgrad::detail::transport {
namespace {

// A communicator of our own keeps our messages apart from those of a program that uses MPI itself.
MPI_Comm job = MPI_COMM_NULL;
bool started_here = false;

}  // namespace

Place join(int launched) {
  int started = 0;
  MPI_Initialized(&started);
  started_here = started == 0;
  int threading = 0;
  if (started_here) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading);
  MPI_Comm_dup(MPI_COMM_WORLD, &job);
  Place place;
  MPI_Comm_rank(job, &place.rank);
  MPI_Comm_size(job, &place.size);
  // An MPI that does not understand the launcher starts each process as a job of its own.
  if (place.size == 1 && launched > 1) {
    fail("distributed::init",
         "{} processes were launched, but MPI sees this one alone; use the mpirun of the MPI that "
         "stepgrad was built with, or give srun its --mpi",
         launched);
  }
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(job, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  MPI_Comm_size(machine, &place.on_this_machine);
  MPI_Comm_free(&machine);
  return place;
}

bool is_ours_to_leave() {
  int finished = 0;
  MPI_Finalized(&finished);
  return started_here && finished == 0;
}

void leave() { MPI_Finalize(); }

void abort(int status) { MPI_Abort(MPI_COMM_WORLD, status); }

void all_reduce(std::byte* values, int count, DType dtype, distributed::Reduce reduce) {
  using distributed::Reduce;
  MPI_Datatype type = dtype == DType::Float32   ? MPI_FLOAT
                      : dtype == DType::Float64 ? MPI_DOUBLE
                                                : MPI_INT64_T;
  MPI_Op op = reduce == Reduce::Sum ? MPI_SUM : reduce == Reduce::Min ? MPI_MIN : MPI_MAX;
  MPI_Allreduce(MPI_IN_PLACE, values, count, type, op, job);
}

void broadcast(std::byte* bytes, int count, int from_rank) {
  MPI_Bcast(bytes, count, MPI_BYTE, from_rank, job);
}

}  // namespace stepgrad::detail::transport
