#include "data/guess/names.hpp"

#include <algorithm>

#include "data/text.hpp"

namespace datasets {
namespace {

SplitKind split_of(std::string_view word) {
  if (is_among(word, "train training")) return SplitKind::Train;
  if (is_among(word, "test testing t10k")) return SplitKind::Test;
  return is_among(word, "val valid validation") ? SplitKind::Validation : SplitKind::None;
}

Role role_of(std::string_view word) {
  if (is_among(word, "y label labels lbl lbls target targets")) return Role::Labels;
  return is_among(word, "x image images img imgs data features inputs") ? Role::Images : Role::None;
}

void take_word(std::string_view word, Name& name) {
  for (size_t cut = 1; word.size() < 20 && cut < word.size(); ++cut) {
    const std::string_view a = word.substr(0, cut);
    const std::string_view b = word.substr(cut);
    if ((split_of(a) != SplitKind::None && role_of(b) != Role::None) ||
        (role_of(a) != Role::None && split_of(b) != SplitKind::None)) {
      take_word(a, name);
      return take_word(b, name);
    }
  }
  name.spelling += word;
  if (split_of(word) != SplitKind::None) {
    name.split = split_of(word);
  } else if (role_of(word) != Role::None) {
    name.role = std::max(name.role, role_of(word));
  } else if (!is_among(word, "idx idx1 idx2 idx3 idx4 ubyte")) {
    name.dataset.append(word) += ' ';
  }
}

}  // namespace

Name parse_name(std::string_view text) {
  const std::string lower = lowered(text);
  Name name;
  for (std::string_view rest = lower; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find_first_of(" -_./()[]"));
    if (!word.empty()) take_word(word, name);
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
  }
  return name;
}

}  // namespace datasets
