// How threads wait is an application's choice, and this is that of our programs. By default GCC's
// OpenMP spins for milliseconds. When another process takes one of the CPUs, the spinning thread
// keeps the one that it waits for from running, and every parallel call costs a time slice.
//
// The runtime reads its settings while it is loaded, so the program starts itself again with the
// setting added. It does so before any library is initialized: under OMP_PROC_BIND the runtime
// would already have bound the process to one CPU.
#include <sys/auxv.h>
#include <unistd.h>

#include <string_view>
#include <vector>

namespace {

void restart_with_short_waits(int /*argc*/, char** argv, char** environment) {
  char setting[] = "GOMP_SPINCOUNT=1000";
  std::vector<char*> entries = {setting};
  for (char** entry = environment; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("GOMP_SPINCOUNT=") || text.starts_with("OMP_WAIT_POLICY=")) return;
    entries.push_back(*entry);
  }
  entries.push_back(nullptr);
  // If this fails, the program goes on as it is.
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel hands over the path as a number.
  execve(reinterpret_cast<const char*>(getauxval(AT_EXECFN)), argv, entries.data());
}

[[gnu::section(".preinit_array"), gnu::used]] const auto kBeforeAll = restart_with_short_waits;

}  // namespace
