#include <stepgrad/core/distributed.hpp>

#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "core/fail.hpp"
#include "core/kernels/layout.hpp"
#include "core/parallel.hpp"
#include "core/shards.hpp"
#include "ranks/transport.hpp"
#include "runtime/environment.hpp"

namespace stepgrad::distributed {

using namespace detail;

namespace {

// MPI counts in ints.
constexpr int64_t kLongestMessage = int64_t{1} << 27;

transport::Place place;
pid_t joined_process = 0;  // A child of fork is no rank, but inherits the handler for exit.
thread_local int alone_scopes = 0;

// The processes that a launcher started, or 0 if there was none.
int launched() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (const auto count = count_in_environment(name)) return *count;
  }
  if (std::getenv("PMIX_RANK") == nullptr) return 0;
  return count_in_environment("SLURM_NTASKS").value_or(1);
}

// Ranks that make different calls would wait for each other forever, or mix up their data. So
// every collective starts with the same small one, which compares what each rank is about to do.
bool all_agree_on(std::string_view intent) {
  // One maximum gives both the largest hash and minus the smallest.
  const auto hash = static_cast<int64_t>(std::hash<std::string_view>()(intent) >> 1);
  std::array both = {hash, -hash};
  transport::all_reduce(reinterpret_cast<std::byte*>(both.data()), 2, DType::Int64, Reduce::Max);
  return both[0] == -both[1];
}

void expect_all_here(std::string_view call, const std::string& what) {
  if (all_agree_on(fmt::format("{} {} {}", call, what, current_path_text()))) return;
  fail(call,
       "rank {} is here{}{}, and another is elsewhere or has ended; all ranks must take the "
       "same way through quanters that still observe, synchronized BatchNorm and parallel layers",
       place.rank, what.empty() ? "" : " with ", what);
}

// A failing rank ends the job itself, since srun would let the others wait. This runs after the
// thread's own variables are destroyed, so it cannot use `fail`, which reads the layer path.
void leave(int status, void* /*unused*/) {
  if (!transport::is_ours_to_leave() || getpid() != joined_process) return;
  if (status == 0 && all_agree_on("exit")) return transport::leave();
  if (status == 0)
    std::fprintf(stderr, "error: rank %d has ended while another still waits for it\n", place.rank);
  std::fflush(nullptr);
  if (place.size > 1) transport::abort(status == 0 ? 1 : status);
}

// A row-major copy of `x` after send(memory, count of elements) has worked on it piece by piece.
template <class F>
Tensor exchanged(const Tensor& x, const F& send) {
  Tensor result = snapshot(kernels::to_row_major(x));
  std::byte* memory = mutable_bytes(result);
  for (int64_t at = 0; at < x.numel(); at += kLongestMessage) {
    send(memory + at * size_of(x.dtype()),
         static_cast<int>(std::min(kLongestMessage, x.numel() - at)));
  }
  return result;
}

Tensor sent_by(int sender, const Tensor& x) {
  return exchanged(x, [&](std::byte* memory, int count) {
    transport::broadcast(memory, count * static_cast<int>(size_of(x.dtype())), sender);
  });
}

}  // namespace

void init() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (launched() == 0) return;
    place = transport::join(launched());
    share_cpus_among(place.on_this_machine);
    joined_process = getpid();
    on_exit(leave, nullptr);
  });
}

int rank() { return alone_scopes > 0 ? 0 : place.rank; }

int size() { return alone_scopes > 0 ? 1 : place.size; }

Alone::Alone() { ++alone_scopes; }

Alone::~Alone() { --alone_scopes; }

Share share_of(int64_t count) { return detail::share_of(count, rank()); }

void barrier() {
  if (size() > 1) expect_all_here("barrier", "");
}

Tensor all_reduce(const Tensor& x, Reduce reduce) {
  if (x.dtype() != DType::Float32 && x.dtype() != DType::Float64 && x.dtype() != DType::Int64) {
    fail("all_reduce", "the tensor holds {}, not float32, float64 or int64", to_string(x.dtype()));
  }
  if (size() == 1) return snapshot(x);
  constexpr std::array kNames = {"sum", "minimum", "maximum"};
  expect_all_here("all_reduce", fmt::format("the {} of {}", kNames.at(static_cast<size_t>(reduce)),
                                            dtype_and_shape(x)));
  return exchanged(x, [&](std::byte* memory, int count) {
    transport::all_reduce(memory, count, x.dtype(), reduce);
  });
}

Tensor broadcast(const Tensor& x) {
  if (size() == 1) return snapshot(x);
  expect_all_here("broadcast", dtype_and_shape(x));
  return sent_by(0, x);
}

Tensor all_gather(const Tensor& x, int axis) {
  const int along = wrap_axis("all_gather", axis, x.rank());
  if (size() == 1) return snapshot(x);
  Shape shape = x.shape();
  shape[along] = -1;
  expect_all_here("all_gather", dtype_and_shape(x.dtype(), shape));
  Shape sizes(size());
  sizes[rank()] = x.size(along);
  transport::all_reduce(reinterpret_cast<std::byte*>(sizes.data()), size(), DType::Int64,
                        Reduce::Sum);
  Tensors parts;
  for (int sender = 0; sender < size(); ++sender) {
    shape[along] = sizes[sender];
    parts.push_back(sent_by(sender, sender == rank() ? x : zeros(shape, x.dtype())));
  }
  return kernels::concat(parts, along);
}

}  // namespace stepgrad::distributed
