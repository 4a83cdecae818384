#include "data/labels.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/fail.hpp"
#include "data/encoding.hpp"
#include "data/limits.hpp"
#include "data/text.hpp"

using stepgrad::detail::fail;

namespace datasets {
namespace {

bool is_whole(double value) { return value == std::trunc(value) && std::abs(value) <= 1e15; }

// What spreadsheets and data frames write for a missing value, or below a table.
bool is_placeholder(std::string_view text) {
  return is_among(lowered(text), "nan n/a <na> null inf -inf total totals") || text == "NA" ||
         (text.size() > 3 && text.starts_with('#') && text.find_first_of("!?/") != text.npos);
}

std::string name_of(std::string_view text, const std::string& where) {
  if (const auto value = number(text)) {
    if (!is_whole(*value))
      fail(where, "the label {} is no whole number of up to 15 digits", cited(text));
    return std::to_string(static_cast<int64_t>(*value));
  }
  if (text.empty()) fail(where, "the label is missing");
  if (is_placeholder(text))
    fail(where, "the label {} names no class; mend or delete it", cited(text));
  if (text.size() > limits::kLabelBytes)
    fail(where, "the label has {} bytes, and the limit is {}", text.size(), limits::kLabelBytes);
  const std::optional<std::string> name = composed(text);
  if (!name) fail(where, "the label is not in UTF-8; save the file as \"CSV UTF-8\"");
  if (std::ranges::any_of(text, [](unsigned char c) { return c < ' ' || c == 0x7F; }))
    fail(where, "the label {} holds a line break or another control character", cited(text));
  return *name;
}

// "cat", "Cat" and "cat." are more likely typos than three classes; "a" and "A" are two letters.
void refuse_typos(const std::map<std::string, std::string>& places) {
  std::map<std::string, std::string> spellings;
  std::vector<std::string> words;
  for (const auto& [name, where] : places) {
    if (is_number(name)) continue;
    words.push_back(name);
    if (std::ranges::count_if(name, [](char c) { return (c & 0xC0) != 0x80; }) == 1) continue;
    const std::string plain = folded(name.substr(0, name.find_last_not_of('.') + 1)).value_or(name);
    const auto [other, added] = spellings.emplace(plain, name);
    if (!added) {
      fail(where, "the label {} is nearly {} ({}); spell them alike, or more differently",
           cited(name), cited(other->second), places.at(other->second));
    }
  }
  if (words.size() == 1 && places.size() > 2)
    fail(places.at(words[0]), "the label {} is the only one that is no number", cited(words[0]));
}

}  // namespace

void Labels::add(std::string_view text, int64_t place) {
  auto found = known_.find(std::string(text));
  if (found == known_.end()) {
    std::string where = fmt::format("{}, {} {}", source_, unit_, place);
    std::string name = name_of(text, where);
    const auto [entry, added] = known_.emplace(name, distinct_.size());
    if (added && distinct_.size() == limits::kClasses)
      fail(where, "there are more different labels than the limit of {}", limits::kClasses);
    if (added) distinct_.push_back({std::move(name), std::move(where)});
    found = known_.emplace(text, entry->second).first;
  }
  indices_.push_back(found->second);
}

void Labels::add_name(const std::string& name, const std::string& where) {
  const auto [entry, added] = known_.emplace(name, distinct_.size());
  if (added) distinct_.push_back({name, where});
  indices_.push_back(entry->second);
}

std::string comparable(std::string_view name) {
  // A line of CSV, as which a model file holds its classes, loses the spaces around them.
  name = trimmed(name);
  const std::optional<double> value = number(name);
  if (value && is_whole(*value)) return std::to_string(static_cast<int64_t>(*value));
  return composed(name).value_or(std::string(name));
}

std::vector<std::string> classes_of(const std::vector<const Labels*>& splits) {
  std::map<std::string, std::string> places;
  for (const Labels* split : splits) {
    for (const auto& [name, where] : split->distinct()) places.emplace(name, where);
  }
  refuse_typos(places);
  std::vector<std::string> classes;
  classes.reserve(places.size());
  for (const auto& entry : places) classes.push_back(entry.first);
  const auto rank = [](const std::string& name) { return number(name).value_or(INFINITY); };
  std::ranges::stable_sort(classes, {}, rank);
  // Labels from 0 stay the indices of their outputs though a few do not occur.
  const double last = rank(classes.back());
  if (classes[0] == "0" && last < 2 * static_cast<double>(classes.size()))
    return numbered_classes(static_cast<int64_t>(last) + 1);
  return classes;
}

std::vector<int64_t> class_indices(const Labels& labels, const std::vector<std::string>& classes) {
  std::unordered_map<std::string, int64_t> index_of;
  const bool only_names = std::ranges::none_of(classes, is_number);
  for (int64_t i = 0; i < std::ssize(classes); ++i) index_of.emplace(classes[i], i);
  for (int64_t i = 0; i < std::ssize(classes); ++i) {
    index_of.emplace(comparable(classes[i]), i);
    if (only_names) index_of.emplace(std::to_string(i), i);
  }
  std::vector<int64_t> of_label;
  for (const auto& [name, where] : labels.distinct()) {
    const auto found = index_of.find(index_of.contains(name) ? name : comparable(name));
    if (found == index_of.end())
      fail(where, "the label {} is none of the model's classes: {}", cited(name), listed(classes));
    of_label.push_back(found->second);
  }
  std::vector<int64_t> indices = labels.indices();
  for (int64_t& index : indices) index = of_label[index];
  return indices;
}

int64_t count_alike(std::span<const int64_t> a, std::span<const int64_t> b) {
  int64_t same = 0;
  for (size_t i = 0; i < a.size(); ++i) same += a[i] == b[i] ? 1 : 0;
  return same;
}

std::vector<std::string> numbered_classes(int64_t count) {
  std::vector<std::string> classes(count);
  for (int64_t i = 0; i < count; ++i) classes[i] = std::to_string(i);
  return classes;
}

}  // namespace datasets
