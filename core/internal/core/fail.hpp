#pragma once

#include <fmt/format.h>

#include <memory>
#include <string>
#include <string_view>

#include <stepgrad/core/error.hpp>

namespace stepgrad::detail {

/// The dotted path of a layer, shared with the tape so that backward can name it too.
using LayerPath = std::shared_ptr<const std::string>;

/// The layer that the calling thread is in; null outside any, and in the outermost.
const LayerPath& current_path();
/// Its text, which is empty where it is null.
std::string current_path_text();

class PathScope {
 public:
  explicit PathScope(LayerPath entered);
  PathScope(const PathScope&) = delete;
  PathScope& operator=(const PathScope&) = delete;
  ~PathScope();

 private:
  LayerPath previous_;
};

[[noreturn]] void throw_error(std::string_view where, fmt::string_view format,
                              fmt::format_args args);

/// Throws `where in "layer.path": message`.
template <class... Args>
[[noreturn]] void fail(std::string_view where, fmt::format_string<Args...> format, Args&&... args) {
#if FMT_VERSION >= 100000
  throw_error(where, format.get(), fmt::make_format_args(args...));
#else
  throw_error(where, format, fmt::make_format_args(args...));
#endif
}

/// The error for a NaN or an infinity where training should have left a number.
struct Diverged : Error {
  explicit Diverged(std::string found)
      : Error(found + "; has training diverged? Try a lower learning rate"),
        finding(std::move(found)) {}
  std::string finding;  ///< The message without its remedy, for a program that knows a better one.
};

/// Throws Diverged as `fail` throws Error.
[[noreturn]] void fail_diverged(std::string_view where, std::string_view finding);

/// "prefix.name", or the one of them that is not empty.
std::string dotted(std::string_view prefix, std::string_view name);

}  // namespace stepgrad::detail
