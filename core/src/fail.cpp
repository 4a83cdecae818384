#include "core/fail.hpp"

#include <utility>

namespace stepgrad::detail {
namespace {
thread_local LayerPath path;
}

const LayerPath& current_path() { return path; }

PathScope::PathScope(LayerPath entered) : previous_(std::exchange(path, std::move(entered))) {}

PathScope::~PathScope() { path = std::move(previous_); }

void throw_error(std::string_view where, fmt::string_view format, fmt::format_args args) {
  const std::string layer = path ? fmt::format(" in \"{}\"", *path) : "";
  throw Error(fmt::format("{}{}: {}", where, layer, fmt::vformat(format, args)));
}

std::string dotted(std::string_view prefix, std::string_view name) {
  std::string joined(prefix);
  if (!prefix.empty() && !name.empty()) joined += '.';
  return joined += name;
}

}  // namespace stepgrad::detail
