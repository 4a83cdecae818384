#include "core/first_rank.hpp"

#include <exception>

#include <stepgrad/core/distributed.hpp>

#include "core/fail.hpp"

namespace stepgrad::detail {

void write_on_first_rank(const std::filesystem::path& path, const std::function<void()>& write) {
  std::exception_ptr failure;
  try {
    if (distributed::rank() == 0) write();
  } catch (...) {
    failure = std::current_exception();
  }
  const bool failed = distributed::broadcast(full({}, failure ? 1 : 0)).item() != 0;
  if (failure) std::rethrow_exception(failure);
  if (failed) fail(path.string(), "rank 0 cannot write the file");
}

}  // namespace stepgrad::detail
