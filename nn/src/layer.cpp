// A layer's registries and the tree that they form.
#include <stepgrad/nn/layer.hpp>

#include <algorithm>
#include <set>
#include <unordered_set>

#include <stepgrad/nn/registry.hpp>

#include "core/fail.hpp"
#include "core/shards.hpp"
#include "core/state_fit.hpp"
#include "core/tensor_impl.hpp"
#include "nn/layer_access.hpp"

void stepgrad::detail::LayerAccess::inherit(nn::Layer& heir, const nn::Layer& old) {
  heir.pre_hooks_.insert(heir.pre_hooks_.end(), old.pre_hooks_.begin(), old.pre_hooks_.end());
  heir.hooks_.insert(heir.hooks_.end(), old.hooks_.begin(), old.hooks_.end());
  heir.train(old.training());
}

namespace stepgrad::nn {

using namespace detail;

namespace {

// Calls visit(path, layer) for `layer` and all within it under every name they have, parents first.
template <class F>
void walk(const Layer& layer, const std::string& path, const F& visit) {
  constexpr int kDeepest = 256;
  if (std::ranges::count(path, '.') > kDeepest) {
    fail(layer.type_name(), "layers are nested over {} deep; does one contain itself?", kDeepest);
  }
  visit(path, const_cast<Layer&>(layer));
  for (const auto& [name, slot] : layer.named_children()) {
    if (slot) walk(*slot, dotted(path, name), visit);
  }
}

// The distinct tensors of one registry over a whole tree.
Named<Tensor> collect(const Layer& root, Named<Tensor> Layer::*registry) {
  Named<Tensor> found;
  std::unordered_set<const TensorImpl*> seen;
  walk(root, "", [&](const std::string& path, const Layer& layer) {
    for (const auto& [name, values] : layer.*registry) {
      if (seen.insert(&impl(values)).second) found.emplace_back(dotted(path, name), values);
    }
  });
  return found;
}

template <class T>
auto find_name(const Named<T>& list, std::string_view name) {
  return std::ranges::find(list, name, &Named<T>::value_type::first);
}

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

// The layer that owns the slot at a path, and the slot.
std::pair<Layer*, Child> locate(Layer& root, const std::string& path) {
  const size_t dot = path.starts_with('.') ? std::string::npos : path.rfind('.');
  const std::string parent_path = dot == std::string::npos ? "" : path.substr(0, dot);
  Layer& parent = root.find(parent_path);
  const Named<Child>& children = parent.named_children();
  const auto found = find_name(children, path.substr(dot + 1));
  if (found == children.end()) {
    std::string names;
    for (const auto& entry : children)
      names += (names.empty() ? "" : ", ") + dotted(parent_path, entry.first);
    fail(root.type_name(), "there is no layer \"{}\"; at that level there are: {}", path,
         names.empty() ? "none" : names);
  }
  return {&parent, found->second};
}

}  // namespace

Layer& Child::operator*() const {
  if (!get()) fail("Child", "the slot is empty");
  return *get();
}

void Layer::check_name(const std::string& name) const {
  if (name.empty() || name.find('.') != std::string::npos) {
    fail("Layer", "the name \"{}\" is empty or holds a dot", name);
  }
  if (find_name(parameters_, name) != parameters_.end() ||
      find_name(buffers_, name) != buffers_.end() ||
      find_name(children_, name) != children_.end()) {
    fail("Layer", "the name \"{}\" is registered twice", name);
  }
}

Tensor Layer::parameter(const std::string& name, const Tensor& values) {
  check_name(name);
  if (!values.defined()) return values;
  // A tensor that is a parameter already, here tied or taken over, stays frozen if it is.
  if (!impl(values).is_parameter) values.set_requires_grad();
  impl(values).is_parameter = true;
  return parameters_.emplace_back(name, values).second;
}

Tensor Layer::buffer(const std::string& name, const Tensor& values) {
  check_name(name);
  return values.defined() ? buffers_.emplace_back(name, values).second : values;
}

Child Layer::child(const std::string& name, AnyLayer layer) {
  check_name(name);
  Child slot;
  slot.replace(std::move(layer));
  return children_.emplace_back(name, slot).second;
}

void Layer::train(bool training) {
  walk(*this, "", [&](const std::string&, Layer& layer) { layer.training_ = training; });
}

Named<Tensor> Layer::named_parameters() const { return collect(*this, &Layer::parameters_); }

Named<Tensor> Layer::named_buffers() const { return collect(*this, &Layer::buffers_); }

Tensors Layer::parameters() const {
  Tensors list;
  for (const auto& entry : named_parameters()) list.push_back(entry.second);
  return list;
}

Named<Layer*> Layer::named_layers() {
  Named<Layer*> found;
  std::unordered_set<const Layer*> seen;
  walk(*this, "", [&](const std::string& path, Layer& layer) {
    if (seen.insert(&layer).second) found.emplace_back(path, &layer);
  });
  return found;
}

Layer& Layer::find(const std::string& path) {
  if (path.empty()) return *this;
  const Child slot = locate(*this, path).second;
  if (!slot) fail(type_name(), "the slot \"{}\" is empty", path);
  return *slot;
}

void Layer::replace(const std::string& path, AnyLayer layer) {
  const auto [parent, slot] = locate(*this, path);
  if (layer.pointer) {
    for (const auto& entry : layer.pointer->named_layers()) {
      if (entry.second == parent) fail(type_name(), "a layer would hold itself at \"{}\"", path);
    }
    layer.pointer->train(parent->training());
  }
  slot.replace(std::move(layer));
}

Layer* Layer::parent_of(const Layer& layer) {
  if (&layer == this) return nullptr;
  for (const auto& entry : named_layers()) {
    for (const auto& held : entry.second->children_) {
      if (held.second.get().get() == &layer) return entry.second;
    }
  }
  fail(type_name(), "the {} is not within this layer", layer.type_name());
}

bool Layer::is_leaf() const {
  return std::ranges::none_of(children_, [](const auto& entry) { return bool{entry.second}; });
}

std::string Layer::type_name() const { return layer_type_name(typeid(*this)); }

void Layer::refuse_type(const std::type_info& wanted) const {
  fail("as", "the layer is a {}, not a {}", type_name(), layer_type_name(wanted));
}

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
  std::vector<std::pair<bool*, bool>> flags;
  walk(*this, "", [&](const std::string& path, Layer& layer) {
    for (const auto& [name, value] : layer.settings_) {
      const auto found = state.metadata.find(dotted(path, name));
      if (found != state.metadata.end() && found->second != value) {
        fail("load_state_dict", "{} is \"{}\" in the state and \"{}\" in the model", found->first,
             found->second, value);
      }
    }
    for (auto& [name, value] : layer.flags_) {
      const auto found = state.metadata.find(dotted(path, name));
      if (found == state.metadata.end()) continue;
      if (found->second != "true" && found->second != "false") {
        fail("load_state_dict", "{} is \"{}\", not true or false", found->first, found->second);
      }
      flags.emplace_back(&value, found->second == "true");
    }
  });

  copy_state(state, wanted_from(state, state_dict()));
  for (const auto& [flag, value] : flags) *flag = value;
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
  walk(*this, "", [&](const std::string& path, const Layer& layer) {
    const auto differs = [&](const std::string& name, std::string_view text) {
      const auto found = state.metadata.find(dotted(path, name));
      return found != state.metadata.end() && found->second != text;
    };
    // The state of a layer with settings, such as a quanter, means something only as a whole, and
    // together with the codes beside it.
    std::vector<std::string> whole;
    bool fits = true;
    for (const auto& [name, value] : layer.flags_) {
      whole.push_back(dotted(path, name));
      if (!differs(name, "true") || !differs(name, "false")) continue;
      mismatched.insert(whole.back());
      fits = false;
    }
    if (layer.settings_.empty()) return;
    for (const auto& [name, value] : layer.settings_) {
      if (!differs(name, value)) continue;
      mismatched.insert(dotted(path, name));
      fits = false;
    }
    const StateDict within = layer.state_dict();
    for (const auto& entry : within.tensors) whole.push_back(dotted(path, entry.first));
    for (const std::string& name : codes_beside(path, own)) whole.push_back(name);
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
  walk(*this, "", [&](const std::string& path, Layer& layer) {
    for (auto& [name, value] : layer.flags_) {
      const auto found = state.metadata.find(dotted(path, name));
      if (found != state.metadata.end() && !mismatched.contains(found->first))
        value = found->second == "true";
    }
  });
  return skipped;
}

}  // namespace stepgrad::nn
