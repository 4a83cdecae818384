#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

namespace stepgrad::detail {

/// Gives out each name once.
class UniqueNames {
 public:
  explicit UniqueNames(std::string separator) : separator_(std::move(separator)) {}

  /// Keeps `claim` from giving out this name.
  void reserve(const std::string& name) { last_numbers_.try_emplace(name, 1); }

  /// Takes the first that is free of `wanted`, wanted<separator>2, wanted<separator>3 and so on.
  std::string claim(const std::string& wanted) {
    std::string name = wanted;
    while (!last_numbers_.try_emplace(name, 1).second)
      name = wanted + separator_ + std::to_string(++last_numbers_.at(wanted));
    return name;
  }

 private:
  std::string separator_;
  /// For each name that is taken, the last number tried behind it, so that none is tried twice.
  std::map<std::string, int64_t> last_numbers_;
};

}  // namespace stepgrad::detail
