#pragma once

#include <concepts>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

#include <stepgrad/core/state_dict.hpp>

namespace stepgrad::detail {
struct LayerAccess;
}

namespace stepgrad::nn {

class Layer;

/// Things under their dotted names, in the order in which they were registered.
template <class T>
using Named = std::vector<std::pair<std::string, T>>;

/// A layer given by value or by shared pointer, wherever one is taken over.
struct AnyLayer {
  template <std::derived_from<Layer> L>
  AnyLayer(L layer) : pointer(std::make_shared<L>(std::move(layer))) {}
  template <std::derived_from<Layer> L>
  AnyLayer(std::shared_ptr<L> layer) : pointer(std::move(layer)) {}
  AnyLayer(std::nullptr_t) {}

  std::shared_ptr<Layer> pointer;
};

/// A slot for a layer that a member shares with the registry, so that both see a replacement.
class Child {
 public:
  /// Calls the layer; an empty slot returns its input.
  Tensor operator()(const Tensor& x) const;
  /// Calls a layer of two inputs.
  Tensor operator()(const Tensor& a, const Tensor& b) const;
  /// Calls a layer of any number of inputs and outputs.
  Tensors operator()(const Tensors& inputs) const;

  /// The layer, null in an empty slot.
  const std::shared_ptr<Layer>& get() const { return *slot_; }
  /// Whether the slot holds a layer.
  explicit operator bool() const { return get() != nullptr; }
  /// The layer, or an error for an empty slot.
  Layer& operator*() const;
  Layer* operator->() const { return &**this; }
  /// The layer as a T, or an error that says what it is.
  template <class T>
  T& as() const;
  /// Puts another layer into the slot.
  void replace(AnyLayer layer) const { *slot_ = std::move(layer.pointer); }

 private:
  friend class Layer;
  std::shared_ptr<std::shared_ptr<Layer>> slot_ = std::make_shared<std::shared_ptr<Layer>>();
};

/// Runs before a layer's forward and may replace the inputs.
using PreHook = std::function<void(Layer& layer, Tensors& inputs)>;
/// Runs after a layer's forward and may replace the outputs.
using Hook = std::function<void(Layer& layer, const Tensors& inputs, Tensors& outputs)>;

/// Removes a hook on request; dropping the handle leaves the hook in place.
class HookHandle {
 public:
  /// Stops the hook from running.
  void remove() const;

 private:
  friend class Layer;
  std::weak_ptr<bool> active_;
};

/// Without `strict`, `load_state_dict` loads what fits and reports the rest.
struct LoadStateDictOptions {
  bool strict = true;
};

/// The names that a lenient `load_state_dict` left out.
struct IncompatibleKeys {
  std::vector<std::string> missing_keys;     ///< The model has them, and the state does not.
  std::vector<std::string> unexpected_keys;  ///< The state has them, and the model does not.
  std::vector<std::string> mismatched_keys;  ///< Both have them, in shapes or forms that differ.
};

/// A part of a model: it registers its parameters, buffers and children, and overrides `forward`.
class Layer : public Stateful {
 public:
  Layer() = default;
  Layer(Layer&&) = default;
  Layer& operator=(Layer&&) = delete;

  /// Runs the layer and its hooks on one input.
  Tensor operator()(const Tensor& x);
  /// Runs a layer of two inputs.
  Tensor operator()(const Tensor& a, const Tensor& b);
  /// Runs a layer of any number of inputs and outputs.
  Tensors operator()(const Tensors& inputs);

  /// Puts this layer and all within it into training or evaluation mode.
  void train(bool training = true);
  /// The same as `train(false)`.
  void eval() { train(false); }
  /// Whether the layer is in training mode, as it is at first.
  bool training() const { return training_; }

  /// The parameters of this layer and all within it, each once.
  Tensors parameters() const;
  /// The same under their first names.
  Named<Tensor> named_parameters() const;
  /// The state that is saved but not trained, each tensor once.
  Named<Tensor> named_buffers() const;
  /// The slots of this layer itself.
  const Named<Child>& named_children() const { return children_; }
  /// This layer under "" and all within it, each once, parents first.
  Named<Layer*> named_layers();

  /// The layer at a dotted path.
  Layer& find(const std::string& path);
  /// Puts another layer at a dotted path, in the mode of its new parent.
  void replace(const std::string& path, AnyLayer layer);
  /// The layer that holds `layer`, searched from here; null for this one.
  Layer* parent_of(const Layer& layer);
  /// Whether it holds no other layer.
  bool is_leaf() const;
  /// This layer as a T, or an error that says what it is.
  template <class T>
  T& as() {
    T* typed = dynamic_cast<T*>(this);
    if (typed == nullptr) refuse_type(typeid(T));
    return *typed;
  }

  /// The name of its type, such as "Conv2d".
  std::string type_name() const;
  /// The settings that `summary` shows beside the type.
  virtual std::string describe() const { return {}; }

  /// Adds a hook that runs before forward.
  HookHandle add_pre_hook(PreHook hook);
  /// Adds a hook that runs after forward.
  HookHandle add_hook(Hook hook);

  /// All parameters and buffers under PyTorch's names, with flags and settings as metadata.
  StateDict state_dict() const override;
  /// Loads strictly and whole; of a tied tensor's names, one is enough.
  void load_state_dict(const StateDict& state) override;
  /// The same with a choice, as in `load_state_dict(state, {.strict = false})`.
  IncompatibleKeys load_state_dict(const StateDict& state, LoadStateDictOptions options);

 protected:
  /// Computes the output of a layer with one input.
  virtual Tensor forward(const Tensor& x);
  /// Computes any number of outputs; the default calls `forward`.
  virtual Tensors forward_many(const Tensors& inputs);

  /// Registers a trainable tensor and returns it; an undefined one is left out.
  Tensor parameter(const std::string& name, const Tensor& values);
  /// Registers a tensor that is saved but not trained, and returns it.
  Tensor buffer(const std::string& name, const Tensor& values);
  /// Registers a layer, or an empty slot for `nullptr`, and returns the slot.
  Child child(const std::string& name, AnyLayer layer);
  /// Sets a switch that is saved and loaded with the layer.
  void set_flag(const std::string& name, bool value) { flags_[name] = value; }
  /// The value of a switch that was set before.
  bool flag(const std::string& name) const { return flags_.at(name); }
  /// Records a setting with the state, so that a state with another value is refused.
  void set_setting(const std::string& name, std::string value) {
    settings_[name] = std::move(value);
  }

 private:
  friend struct detail::LayerAccess;
  [[noreturn]] void refuse_type(const std::type_info& wanted) const;
  void check_name(const std::string& name) const;

  template <class F>
  using Hooks = std::vector<std::pair<std::shared_ptr<bool>, F>>;

  Named<Tensor> parameters_;
  Named<Tensor> buffers_;
  Named<Child> children_;
  std::map<std::string, bool> flags_;
  std::map<std::string, std::string> settings_;
  Hooks<PreHook> pre_hooks_;
  Hooks<Hook> hooks_;
  bool training_ = true;
};

template <class T>
T& Child::as() const {
  return (**this).as<T>();
}

/// A table of all layers with their types, settings and parameter counts.
std::string summary(Layer& model);

}  // namespace stepgrad::nn
