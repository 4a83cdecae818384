#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include <stepgrad/stepgrad.hpp>

namespace stepgrad::testing {

/// Success, or what went wrong, for `CHECK(...)` to print.
struct Verdict {
  std::string fault;
  explicit operator bool() const { return fault.empty(); }
};
doctest::String toString(const Verdict& verdict);

/// Equal shapes and dtypes, and values within `tolerance` times the largest expected magnitude.
Verdict close(const Tensor& actual, const Tensor& expected, double tolerance = 1e-5);
/// Equal shapes, dtypes and bytes.
Verdict identical(const Tensor& actual, const Tensor& expected);
Verdict identical(const StateDict& actual, const StateDict& expected);
/// `action` throws a stepgrad::Error whose message holds all of `parts`.
Verdict fails(const std::function<void()>& action, const std::vector<std::string>& parts);

/// A state whose tensors no longer follow their owner.
StateDict copy_of(StateDict state);

/// A new directory that is removed with this object.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();
  std::filesystem::path operator/(const std::string& name) const { return root_ / name; }

 private:
  std::filesystem::path root_;
};

}  // namespace stepgrad::testing
