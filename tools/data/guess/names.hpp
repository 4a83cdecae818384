#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace datasets {

enum class SplitKind : uint8_t { None, Train, Validation, Test };
enum class Role : uint8_t { None, Images, Labels };

/// What the name of a file or array tells, as in "emnist-letters-test-labels" or "xTrain".
struct Name {
  SplitKind split = SplitKind::None;
  Role role = Role::None;
  std::string dataset;   ///< The words that tell neither.
  std::string spelling;  ///< All words, without their case and punctuation.
};

Name parse_name(std::string_view text);

}  // namespace datasets
