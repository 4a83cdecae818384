#include "core/fail.hpp"

#include <utility>

namespace stepgrad::detail {
namespace {

thread_local LayerPath path;

std::string located(std::string_view where) {
  return path ? fmt::format("{} in \"{}\"", where, *path) : std::string(where);
}

}  // namespace

const LayerPath& current_path() { return path; }

std::string current_path_text() { return path ? *path : ""; }

PathScope::PathScope(LayerPath entered) : previous_(std::exchange(path, std::move(entered))) {}

PathScope::~PathScope() { path = std::move(previous_); }

void throw_error(std::string_view where, fmt::string_view format, fmt::format_args args) {
  throw Error(fmt::format("{}: {}", located(where), fmt::vformat(format, args)));
}

void fail_diverged(std::string_view where, std::string_view finding) {
  throw Diverged(fmt::format("{}: {}", located(where), finding));
}

std::string dotted(std::string_view prefix, std::string_view name) {
  std::string joined(prefix);
  if (!prefix.empty() && !name.empty()) joined += '.';
  return joined += name;
}

}  // namespace stepgrad::detail
