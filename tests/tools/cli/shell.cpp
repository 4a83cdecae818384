#include "tools/cli/shell.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/read_file.hpp"

namespace stepgrad::testing {

namespace fs = std::filesystem;

Result Shell::run(Words words) const {
  words[0] = fs::read_symlink("/proc/self/exe").parent_path() / words[0];
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const fs::path stderr_path = scratch / "stderr";
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    for (const int stream : {1, 2})
      dup2(open((stream == 1 ? stdout_path : stderr_path).c_str(), O_WRONLY | O_CREAT | O_TRUNC,
                0600),
           stream);
    const rlimit limit{file_bytes, file_bytes};
    if (file_bytes != RLIM_INFINITY) setrlimit(RLIMIT_FSIZE, &limit);
    execv(arguments[0], arguments.data());
    _exit(127);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
          is_regular_file(stdout_path) ? read_file(stdout_path) : "", read_file(stderr_path)};
}

Verdict ends(const Result& result, int status, const std::string& part) {
  if (result.status != status) return {fmt::format("status {}: {}", result.status, result.errors)};
  return says(status == 0 ? result.out : result.errors, part);
}

}  // namespace stepgrad::testing
