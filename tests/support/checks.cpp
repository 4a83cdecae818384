#include "support/checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace stepgrad::testing {
namespace {

std::string kind_of(const Tensor& x) {
  return x.defined() ? fmt::format("{} {}", to_string(x.dtype()), to_string(x.shape()))
                     : "undefined";
}

}  // namespace

double median_size(std::vector<double> values) {
  std::erase_if(values, [](double value) { return value == 0 || !std::isfinite(value); });
  if (values.empty()) return 0;
  for (double& value : values) value = std::abs(value);
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

doctest::String toString(const Verdict& verdict) { return verdict.fault.c_str(); }

Verdict close(const Tensor& actual, const Tensor& expected, double tolerance,
              double size_of_terms) {
  if (!actual.defined() || kind_of(actual) != kind_of(expected)) {
    return {fmt::format("got {}, expected {}", kind_of(actual), kind_of(expected))};
  }
  const auto got = cast(actual, DType::Float64).to_vector<double>();
  const auto wanted = cast(expected, DType::Float64).to_vector<double>();
  const double least = tolerance > 0 ? std::max(median_size(wanted), size_of_terms) : 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const bool same = got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]));
    const double allowed = tolerance * std::max(std::abs(wanted[i]), least);
    if (!same && !(std::isfinite(wanted[i]) && std::abs(got[i] - wanted[i]) <= allowed)) {
      return {fmt::format("element {} of {} is {}, expected {}", i, kind_of(actual), got[i],
                          wanted[i])};
    }
  }
  return {};
}

Verdict identical(const Tensor& actual, const Tensor& expected) {
  if (Verdict values = close(actual, expected, 0); !values) return values;
  return {std::ranges::equal(actual.read_bytes(), expected.read_bytes())
              ? ""
              : "equal values differ in their bytes"};
}

Verdict identical(const StateDict& actual, const StateDict& expected) {
  if (actual.metadata != expected.metadata) return {"the metadata differ"};
  if (actual.tensors.size() != expected.tensors.size()) return {"the numbers of tensors differ"};
  for (const auto& [name, values] : expected.tensors) {
    if (!actual.tensors.contains(name)) return {name + " is missing"};
    if (const Verdict same = identical(actual.at(name), values); !same)
      return {name + ": " + same.fault};
  }
  return {};
}

Verdict fails(const std::function<void()>& action, const std::vector<std::string>& parts) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    for (const std::string& part : parts) {
      if (message.find(part) == std::string::npos)
        return {fmt::format("no '{}' in: {}", part, message)};
    }
    return {};
  }
  return {"nothing was thrown"};
}

StateDict copy_of(StateDict state) {
  for (auto& [name, values] : state.tensors)
    values = from_bytes(values.read_bytes(), values.shape(), values.dtype());
  return state;
}

Scratch::Scratch() {
  std::string pattern = (std::filesystem::temp_directory_path() / "stepgrad-XXXXXX").string();
  REQUIRE(mkdtemp(pattern.data()) != nullptr);
  root_ = pattern;
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(root_, ignored);
}

}  // namespace stepgrad::testing
