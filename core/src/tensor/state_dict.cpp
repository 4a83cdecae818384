#include <stepgrad/core/state_dict.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/dtype_table.hpp"
#include "core/fail.hpp"
#include "core/kernels/layout.hpp"
#include "core/shards.hpp"
#include "core/state_fit.hpp"

namespace stepgrad {
namespace {

template <class Map>
void copy_under(const Map& from, const std::string& prefix, Map& to) {
  for (const auto& [name, value] : from) {
    if (name.starts_with(prefix)) to[name.substr(prefix.size())] = value;
  }
}

}  // namespace

// Wider and narrower floats load as float32; anything else would change its meaning.
bool detail::loads_into(const Tensor& source, const Tensor& target) {
  const DType from = source.dtype();
  return source.shape() == target.shape() &&
         (from == target.dtype() ||
          (target.dtype() == DType::Float32 && row_of(from).floating && size_of(from) > 1));
}

const Tensor& StateDict::at(const std::string& name) const {
  const auto found = tensors.find(name);
  if (found == tensors.end()) detail::fail("StateDict", "there is no tensor \"{}\"", name);
  return found->second;
}

void StateDict::merge(const std::string& prefix, const StateDict& part) {
  for (const auto& [name, value] : part.tensors) tensors[detail::dotted(prefix, name)] = value;
  for (const auto& [name, text] : part.metadata) metadata[detail::dotted(prefix, name)] = text;
}

StateDict StateDict::under(const std::string& prefix) const {
  if (prefix.empty()) return *this;
  StateDict part;
  copy_under(tensors, prefix + ".", part.tensors);
  copy_under(metadata, prefix + ".", part.metadata);
  return part;
}

StateDict StateDict::clone() const {
  StateDict copy = *this;
  // Names that are tied stay so, and a rank's part of a divided tensor stays that part.
  std::map<const detail::TensorImpl*, Tensor> copies;
  for (auto& [name, values] : copy.tensors) {
    if (!values.defined()) continue;
    Tensor& own = copies[&detail::impl(values)];
    if (!own.defined()) own = detail::snapshot(values);
    detail::impl(own).shard = detail::impl(values).shard;
    values = own;
  }
  return copy;
}

void copy_state(const StateDict& from, const StateDict& into) {
  std::vector<std::pair<Tensor, Tensor>> copies;
  std::map<std::string, std::vector<std::string>> faults;
  for (const auto& [name, target] : into.tensors) {
    const auto found = from.tensors.find(name);
    if (found == from.tensors.end()) {
      faults["missing"].push_back(name);
      continue;
    }
    const Tensor source = detail::part_for(found->second, target);
    copies.emplace_back(target, source);
    if (!detail::loads_into(source, target)) {
      faults["misshapen"].push_back(fmt::format("{} ({} where {} is expected)", name,
                                                detail::dtype_and_shape(source),
                                                detail::dtype_and_shape(target)));
    }
  }
  for (const auto& [name, source] : from.tensors) {
    if (!into.tensors.contains(name)) faults["unexpected"].push_back(name);
  }
  if (!faults.empty()) {
    std::string list;
    for (const auto& [kind, names] : faults) {
      list += fmt::format("; {}: {}", kind, fmt::join(names, ", "));
    }
    detail::fail("load_state_dict", "the state does not fit{}", list);
  }
  // Every conversion comes first, since it is what could still run out of memory.
  for (auto& [target, source] : copies)
    source = detail::snapshot(detail::kernels::cast(source, target.dtype()));
  for (auto& [target, source] : copies) target.copy_from(source);
}

}  // namespace stepgrad
