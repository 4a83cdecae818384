#pragma once

#include <stepgrad/core/tensor.hpp>

/// The processes, or ranks, of an MPI job. All must make the same collective calls in the same
/// order, from one thread; outside a job, each call acts as it would on the only rank.
namespace stepgrad::distributed {

/// Joins the job if a launcher such as mpirun started this process; a non-zero exit then ends all.
void init();
/// This process's number, from 0.
int rank();
/// The number of ranks.
int size();

/// How the ranks' values combine.
enum class Reduce : uint8_t { Sum, Min, Max };

/// The elementwise combination of the ranks' float32, float64 or int64 tensors, with no gradient.
Tensor all_reduce(const Tensor& x, Reduce reduce = Reduce::Sum);
/// Rank 0's tensor; the others give one of the same shape and dtype.
Tensor broadcast(const Tensor& x);
/// Every rank's tensor, joined along an axis in which their sizes may differ.
Tensor all_gather(const Tensor& x, int axis = 0);
/// Waits for all ranks.
void barrier();

/// The indices from `begin` to below `end`.
struct Share {
  int64_t begin = 0;
  int64_t end = 0;
};
/// This rank's part of `count` things; parts differ by at most one, the larger ones first.
Share share_of(int64_t count);

/// While one lives, the calling thread acts as the only rank.
class Alone {
 public:
  Alone();
  Alone(const Alone&) = delete;
  Alone& operator=(const Alone&) = delete;
  ~Alone();
};

}  // namespace stepgrad::distributed
