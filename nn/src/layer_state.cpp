// The state of a tree of layers, and strict and lenient loading.
#include <map>
#include <set>
#include <unordered_set>

#include <stepgrad/nn/layer.hpp>

#include "core/fail.hpp"
#include "core/shards.hpp"
#include "core/state_fit.hpp"
#include "core/tensor_impl.hpp"
#include "walk.hpp"

namespace stepgrad::nn {

using namespace detail;

namespace {

// The tensors of `own` that `state` should hold. The safetensors package writes a tied tensor under
// only one of its names.
StateDict wanted_from(const StateDict& state, StateDict own) {
  std::unordered_set<const TensorImpl*> given;
  for (const auto& [name, values] : own.tensors) {
    if (state.tensors.contains(name)) given.insert(&impl(values));
  }
  std::erase_if(own.tensors, [&](const auto& entry) {
    return !state.tensors.contains(entry.first) && given.contains(&impl(entry.second));
  });
  return own;
}

// The names of the parameters that are not floats, such as a converted weight's codes, in the layer
// that holds the one at `path`.
std::vector<std::string> codes_beside(const std::string& path, const StateDict& own) {
  const std::string prefix = path.substr(0, path.rfind('.') + 1);
  std::vector<std::string> names;
  for (auto at = own.tensors.lower_bound(prefix); at != own.tensors.end(); ++at) {
    const auto& [name, values] = *at;
    if (path.empty() || !name.starts_with(prefix)) break;
    const bool is_codes = impl(values).is_parameter && values.dtype() != DType::Float32;
    if (is_codes && name.find('.', prefix.size()) == std::string::npos) names.push_back(name);
  }
  return names;
}

// A value that a state has for a flag of the model.
struct StoredFlag {
  std::string name;
  bool* flag;
  bool value;
};

// Compares the state with the settings of the layer at `path`, and adds its values for the layer's
// flags to `stored`. Returns what is wrong with each entry that does not fit.
Named<std::string> read_metadata(const StateDict& state, const std::string& path,
                                 const std::map<std::string, std::string>& settings,
                                 std::map<std::string, bool>& flags,
                                 std::vector<StoredFlag>& stored) {
  Named<std::string> faults;
  for (const auto& [name, value] : settings) {
    const auto found = state.metadata.find(dotted(path, name));
    if (found == state.metadata.end() || found->second == value) continue;
    faults.emplace_back(found->first, fmt::format("\"{}\" in the state and \"{}\" in the model",
                                                  found->second, value));
  }
  for (auto& [name, flag] : flags) {
    const auto found = state.metadata.find(dotted(path, name));
    if (found == state.metadata.end()) continue;
    const auto& [key, text] = *found;
    if (text == "true" || text == "false")
      stored.push_back({key, &flag, text == "true"});
    else
      faults.emplace_back(key, fmt::format("\"{}\", not true or false", text));
  }
  return faults;
}

}  // namespace

StateDict Layer::state_dict() const {
  StateDict state;
  walk(*this, "", [&](const std::string& path, const Layer& layer) {
    for (const auto& [name, values] : layer.parameters_) state.tensors[dotted(path, name)] = values;
    for (const auto& [name, values] : layer.buffers_) state.tensors[dotted(path, name)] = values;
    for (const auto& [name, text] : layer.settings_) state.metadata[dotted(path, name)] = text;
    for (const auto& [name, value] : layer.flags_)
      state.metadata[dotted(path, name)] = value ? "true" : "false";
  });
  return state;
}

void Layer::load_state_dict(const StateDict& state) {
  std::vector<StoredFlag> flags;
  walk(*this, "", [&](const std::string& path, Layer& layer) {
    const auto faults = read_metadata(state, path, layer.settings_, layer.flags_, flags);
    if (!faults.empty()) fail("load_state_dict", "{} is {}", faults[0].first, faults[0].second);
  });
  copy_state(state, wanted_from(state, state_dict()));
  for (const StoredFlag& stored : flags) *stored.flag = stored.value;
}

IncompatibleKeys Layer::load_state_dict(const StateDict& state, LoadStateDictOptions options) {
  if (options.strict) {
    load_state_dict(state);
    return {};
  }
  const StateDict own = wanted_from(state, state_dict());
  std::set<std::string> misshapen;
  for (const auto& [name, target] : own.tensors) {
    const auto found = state.tensors.find(name);
    if (found != state.tensors.end() && !loads_into(part_for(found->second, target), target))
      misshapen.insert(name);
  }
  std::set<std::string> mismatched = misshapen;
  std::vector<StoredFlag> flags;
  walk(*this, "", [&](const std::string& path, Layer& layer) {
    const auto faults = read_metadata(state, path, layer.settings_, layer.flags_, flags);
    for (const auto& fault : faults) mismatched.insert(fault.first);
    if (layer.settings_.empty()) return;
    // The state of a layer with settings, such as a quanter, means something only as a whole, and
    // together with the codes beside it.
    std::vector<std::string> whole = codes_beside(path, own);
    for (const auto& entry : layer.flags_) whole.push_back(dotted(path, entry.first));
    const StateDict within = layer.state_dict();
    for (const auto& entry : within.tensors) whole.push_back(dotted(path, entry.first));
    bool fits = faults.empty();
    for (const std::string& name : whole) fits = fits && !misshapen.contains(name);
    for (const std::string& name : whole) {
      if (!fits && (state.tensors.contains(name) || state.metadata.contains(name)))
        mismatched.insert(name);
    }
  });

  IncompatibleKeys skipped;
  skipped.mismatched_keys.assign(mismatched.begin(), mismatched.end());
  StateDict from;
  StateDict into;
  for (const auto& [name, target] : own.tensors) {
    if (!state.tensors.contains(name)) {
      skipped.missing_keys.push_back(name);
    } else if (!mismatched.contains(name)) {
      from.tensors[name] = state.at(name);
      into.tensors[name] = target;
    }
  }
  for (const auto& entry : state.tensors) {
    if (!own.tensors.contains(entry.first)) skipped.unexpected_keys.push_back(entry.first);
  }
  copy_state(from, into);
  for (const StoredFlag& stored : flags) {
    if (!mismatched.contains(stored.name)) *stored.flag = stored.value;
  }
  return skipped;
}

}  // namespace stepgrad::nn
