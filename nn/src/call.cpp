// Calling a layer: the path that errors name, the hooks, and the check that it is registered.
#include <algorithm>
#include <atomic>
#include <optional>

#include <stepgrad/nn/layer.hpp>

#include "core/fail.hpp"
#include "nn/pass_watch.hpp"

namespace stepgrad::nn {

using namespace detail;

namespace {

std::atomic<uint64_t> passes_begun = 0;

// One layer that the calling thread is within.
struct Frame {
  explicit Frame(const Layer& entered)
      : layer(entered),
        caller(std::exchange(innermost, this)),
        pass(caller != nullptr ? caller->pass : ++passes_begun) {}
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame() { innermost = caller; }

  static thread_local Frame* innermost;
  const Layer& layer;
  Frame* caller;
  uint64_t pass;
  LayerPath path;
  bool in_hook = false;
};
thread_local Frame* Frame::innermost = nullptr;

std::optional<std::string> path_within(const Layer& holder, const Layer& wanted) {
  for (const auto& [name, slot] : holder.named_children()) {
    if (slot.get().get() == &wanted) return name;
  }
  for (const auto& [name, slot] : holder.named_children()) {
    if (const auto rest = slot ? path_within(*slot, wanted) : std::nullopt)
      return dotted(name, *rest);
  }
  return std::nullopt;
}

// A layer that no caller holds would never be trained, saved or quantized.
void expect_no_parameters_of_its_own(const Frame& frame) {
  const Frame* outermost = &frame;
  while (outermost->caller != nullptr && !outermost->caller->in_hook) outermost = outermost->caller;
  if (outermost == &frame) return;
  const Tensors used = frame.layer.parameters();
  if (used.empty()) return;
  const Tensors known = outermost->layer.parameters();
  for (const Tensor& parameter : used) {
    if (std::ranges::none_of(known, [&](const Tensor& other) { return other.is(parameter); })) {
      fail(frame.layer.type_name(),
           "it has parameters, but the {} that calls it has not "
           "registered it; make it a member with child(\"name\", ...)",
           frame.caller->layer.type_name());
    }
  }
}

LayerPath path_of(const Frame& frame) {
  for (const Frame* holder = frame.caller; holder != nullptr; holder = holder->caller) {
    if (&holder->layer == &frame.layer) return holder->path;
    if (const auto rest = path_within(holder->layer, frame.layer)) {
      return std::make_shared<const std::string>(dotted(holder->path ? *holder->path : "", *rest));
    }
  }
  expect_no_parameters_of_its_own(frame);
  return current_path();
}

// Works on a copy of the list, since a hook may add or remove hooks.
template <class Hooks, class... Arguments>
void run_hooks(Frame& frame, const Hooks& hooks, Arguments&... arguments) {
  frame.in_hook = true;
  for (const auto& [active, hook] : Hooks(hooks)) {
    if (*active) hook(arguments...);
  }
  frame.in_hook = false;
}

template <class Hooks, class F>
std::shared_ptr<bool> add(Hooks& hooks, F hook) {
  std::erase_if(hooks, [](const auto& entry) { return !*entry.first; });
  return hooks.emplace_back(std::make_shared<bool>(true), std::move(hook)).first;
}

Tensor only(const Layer& layer, const Tensors& outputs) {
  if (outputs.size() != 1) {
    fail(layer.type_name(), "it has {} outputs; call it with a list of tensors", outputs.size());
  }
  return outputs[0];
}

}  // namespace

Tensors Layer::operator()(const Tensors& inputs) {
  Frame frame(*this);
  frame.path = path_of(frame);
  const PathScope scope(frame.path);
  Tensors given = inputs;
  run_hooks(frame, pre_hooks_, *this, given);
  Tensors outputs = forward_many(given);
  run_hooks(frame, hooks_, *this, given, outputs);
  return outputs;
}

Tensor Layer::operator()(const Tensor& x) { return only(*this, (*this)(Tensors{x})); }

Tensor Layer::operator()(const Tensor& a, const Tensor& b) {
  return only(*this, (*this)(Tensors{a, b}));
}

Tensor Layer::forward(const Tensor& /*x*/) {
  fail(type_name(), "it overrides neither forward nor forward_many");
}

Tensors Layer::forward_many(const Tensors& inputs) {
  if (inputs.size() != 1) fail(type_name(), "it takes one input, not {}", inputs.size());
  return {forward(inputs[0])};
}

HookHandle Layer::add_pre_hook(PreHook hook) {
  HookHandle handle;
  handle.active_ = add(pre_hooks_, std::move(hook));
  return handle;
}

HookHandle Layer::add_hook(Hook hook) {
  HookHandle handle;
  handle.active_ = add(hooks_, std::move(hook));
  return handle;
}

void HookHandle::remove() const {
  if (const auto active = active_.lock()) *active = false;
}

// Each holds a share of the layer, which a hook could replace while it runs.
Tensor Child::operator()(const Tensor& x) const {
  const std::shared_ptr<Layer> layer = get();
  return layer ? (*layer)(x) : x;
}

Tensor Child::operator()(const Tensor& a, const Tensor& b) const {
  const std::shared_ptr<Layer> layer = get();
  return (**this)(a, b);  // An empty slot throws, since it cannot return both.
}

Tensors Child::operator()(const Tensors& inputs) const {
  const std::shared_ptr<Layer> layer = get();
  return layer ? (*layer)(inputs) : inputs;
}

}  // namespace stepgrad::nn

bool stepgrad::detail::PassWatch::repeats() {
  const nn::Frame* frame = nn::Frame::innermost;
  const uint64_t now = frame != nullptr ? frame->pass : ++nn::passes_begun;
  return std::exchange(pass_, now) == now;
}
