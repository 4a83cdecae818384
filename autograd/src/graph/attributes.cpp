#include "autograd/attributes.hpp"

#include "core/fail.hpp"

namespace stepgrad::detail {
namespace {

[[noreturn]] void refuse(const char* name) {
  throw Error(fmt::format("attribute \"{}\" is missing or invalid", name));
}

int narrowed(const char* name, int64_t value) {
  if (value != static_cast<int>(value)) refuse(name);
  return static_cast<int>(value);
}

}  // namespace

template <class T>
T Fields::carry(const char* name, T value) {
  if (source_ != nullptr) {
    const auto found = source_->find(name);
    if (found == source_->end() || !std::holds_alternative<T>(found->second)) refuse(name);
    value = std::get<T>(found->second);
  }
  attributes[name] = value;
  return value;
}

void Fields::operator()(const char* name, int64_t& value) { value = carry(name, value); }

void Fields::operator()(const char* name, int& value) {
  value = narrowed(name, carry<int64_t>(name, value));
}

void Fields::operator()(const char* name, bool& value) { value = carry<int64_t>(name, value) != 0; }

void Fields::operator()(const char* name, float& value) {
  value = static_cast<float>(carry<double>(name, value));
}

void Fields::operator()(const char* name, std::vector<int64_t>& value) {
  value = carry(name, value);
}

void Fields::operator()(const char* name, std::vector<int>& value) {
  const auto wide = carry(name, std::vector<int64_t>(value.begin(), value.end()));
  value.clear();
  for (const int64_t number : wide) value.push_back(narrowed(name, number));
}

void Fields::lengths(const char* name, std::vector<int64_t>& value) {
  value = carry(name, value);
  if (value.empty() || std::ranges::max(value) <= longest_length) return;
  longest_length = std::ranges::max(value);
  longest_name = name;
}

void Fields::operator()(const char* name, Pair& value) {
  std::vector both = {value.h, value.w};
  lengths(name, both);
  if (both.size() != 2) refuse(name);
  value = {both[0], both[1]};
}

void Fields::operator()(Format& format, Granularity& granularity) {
  format = parse_format(carry("format", to_string(format)));
  (*this)("per", granularity.sharing, {"tensor", "channel", "group"});
  if (granularity.sharing != Sharing::Tensor) {
    granularity.axis = narrowed("axis", carry<int64_t>("axis", granularity.axis.value_or(0)));
  }
  if (granularity.sharing == Sharing::Group) (*this)("group_size", granularity.group_size);
}

size_t Fields::choose(const char* name, size_t index, const std::vector<std::string_view>& names) {
  const auto found = std::ranges::find(names, carry(name, std::string(names.at(index))));
  if (found == names.end()) refuse(name);
  return found - names.begin();
}

}  // namespace stepgrad::detail
