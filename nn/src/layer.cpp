// A layer's registries and the tree that they form.
#include <stepgrad/nn/layer.hpp>

#include <algorithm>
#include <unordered_set>

#include <stepgrad/nn/registry.hpp>

#include "core/fail.hpp"
#include "core/tensor_impl.hpp"
#include "nn/layer_access.hpp"
#include "walk.hpp"

void stepgrad::detail::LayerAccess::inherit(nn::Layer& heir, const nn::Layer& old) {
  heir.pre_hooks_.insert(heir.pre_hooks_.end(), old.pre_hooks_.begin(), old.pre_hooks_.end());
  heir.hooks_.insert(heir.hooks_.end(), old.hooks_.begin(), old.hooks_.end());
  heir.train(old.training());
}

namespace stepgrad::nn {

using namespace detail;

namespace {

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

}  // namespace stepgrad::nn
