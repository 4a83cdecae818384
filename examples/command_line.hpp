#pragma once

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <functional>

#include <stepgrad/core/version.hpp>

/// Parses the flags and runs the program. Returns 0, 1 for a failure or 2 for wrong usage.
inline int run_program(CLI::App& app, int argc, char** argv, const std::function<void()>& program) {
  try {
    app.set_version_flag("--version", fmt::format("stepgrad {}", stepgrad::version()));
    app.parse(argc, argv);
    program();
    return 0;
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    fmt::print(stderr, "error: {}\nRun with --help for the usage.\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}
