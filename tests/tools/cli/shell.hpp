#pragma once

#include <sys/resource.h>

#include <filesystem>
#include <string>
#include <vector>

#include "tools/users_files.hpp"

namespace stepgrad::testing {

using Words = std::vector<std::string>;

struct Result {
  int status;  ///< Negative for a signal.
  std::string out;
  std::string errors;
};

/// Runs the programs that lie beside the test, as a user does.
struct Shell {
  Result run(Words words) const;

  Scratch scratch;
  std::filesystem::path out = scratch / "résultats 1";
  std::filesystem::path model = out / "model.safetensors";
  std::filesystem::path stdout_path = scratch / "stdout";
  rlim_t file_bytes = RLIM_INFINITY;
};

/// Whether a program ended with `status`, and said `part` on stdout or, after a failure, on stderr.
Verdict ends(const Result& result, int status, const std::string& part = "");

}  // namespace stepgrad::testing
