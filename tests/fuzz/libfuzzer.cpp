// libFuzzer's way into the target that STEPGRAD_FUZZ_TARGET names; without one, it lists them.
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include <stepgrad/core/files.hpp>
#include <stepgrad/core/threads.hpp>

#include "fuzz/mutation.hpp"
#include "fuzz/targets.hpp"

using namespace stepgrad;

namespace {

const fuzz::Target* target = nullptr;
fuzz::Files seeds;

}  // namespace

extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

// The seeds join the arguments as one more folder, unless those name files to run.
int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const char* name = std::getenv("STEPGRAD_FUZZ_TARGET");
  if (name == nullptr) {
    for (const fuzz::Target& each : fuzz::targets()) fmt::print("{}\n", each.name);
    std::exit(0);
  }
  const auto found = std::ranges::find(fuzz::targets(), name, &fuzz::Target::name);
  if (found == fuzz::targets().end()) {
    fmt::print(stderr, "error: there is no target \"{}\"\n", name);
    std::exit(2);
  }
  target = &*found;
  set_num_threads(1);

  static std::vector<char*> arguments(*argv, *argv + *argc);
  const auto is_file = [](const char* path) { return std::filesystem::is_regular_file(path); };
  if (std::any_of(arguments.begin() + 1, arguments.end(), is_file)) return 0;
  static std::string folder = fuzz::temporary("seeds");
  std::filesystem::create_directory(folder);
  seeds = target->seeds();
  for (size_t i = 0; i < seeds.size(); ++i) write_file(fmt::format("{}/{}", folder, i), seeds[i]);
  arguments.insert(arguments.end(), {folder.data(), nullptr});
  ++*argc;
  *argv = arguments.data();
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target->accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  Generator random(seed);
  const std::string file(data, data + size);
  // libFuzzer's own changes follow the comparisons that it sees, but seldom leave JSON valid.
  if (seeds.empty() || random.below(file.find('{') == 8 ? 20 : 2) == 0)
    return LLVMFuzzerMutate(data, size, most);
  return fuzz::mutated(file, seeds[random.below(std::ssize(seeds))], random)
      .copy(reinterpret_cast<char*>(data), most);
}
}
