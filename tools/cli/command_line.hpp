#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <functional>
#include <sstream>

#include <stepgrad/core/version.hpp>

#include "data/text.hpp"

/// An unset variable in a script must not stand for a flag's default.
inline void refuse_empty_values(const CLI::App& app) {
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& value : option->results()) {
      if (value.empty()) throw CLI::ValidationError(option->get_name() + " must not be empty");
    }
  }
  for (const CLI::App* command : app.get_subcommands()) refuse_empty_values(*command);
}

/// Refuses an `output` that is the file `kept` under any name; `role` says what that is.
inline void refuse_overwriting(const std::string& output, const std::string& kept,
                               const char* role) {
  std::error_code absent;
  if (std::filesystem::is_regular_file(kept, absent) &&
      std::filesystem::equivalent(output, kept, absent)) {
    throw CLI::ValidationError(fmt::format("writing {} would overwrite {}", output, role));
  }
}

/// Parses the flags and runs the program. Returns 0, 1 for a failure or 2 for wrong usage.
inline int run_program(CLI::App& app, int argc, char** argv, const std::function<void()>& program) {
  // Past a limit on file sizes, a write then fails as on a full disk, instead of ending the
  // process.
  std::signal(SIGXFSZ, SIG_IGN);
  // An error may cite names from a file.
  const auto complain = [](const std::string& cause, int status) {
    std::istringstream lines("error: " + cause);
    for (std::string line; std::getline(lines, line);)
      std::fprintf(stderr, "%s\n", datasets::printable(line).c_str());
    return status;
  };
  try {
    const std::string version = fmt::format("stepgrad {}", stepgrad::version());
    app.set_version_flag("--version", version);
    for (CLI::App* command : app.get_subcommands({}))
      command->set_version_flag("--version", version);
    app.parse(argc, argv);
    refuse_empty_values(app);
    program();
  } catch (const CLI::Success& request) {
    app.exit(request);
  } catch (const CLI::ParseError& error) {
    return complain(fmt::format("{}\nRun with --help for the usage.", error.what()), 2);
  } catch (const std::exception& error) {
    if (std::ferror(stdout) == 0) return complain(error.what(), 1);
  }
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return 0;
  return complain(fmt::format("cannot write to standard output: {}", std::strerror(errno)), 1);
}
