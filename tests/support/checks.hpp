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

/// The median magnitude of the values that are finite and not 0.
double median_size(std::vector<double> values);

/// Equal shapes and dtypes, and each value within `tolerance` times its expected magnitude. A small
/// value may be what is left of terms that cancel, so it is held to the median of the magnitudes
/// other than 0, or to `size_of_terms` if that is more. A few large values loosen nothing.
Verdict close(const Tensor& actual, const Tensor& expected, double tolerance = 1e-5,
              double size_of_terms = 0);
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
