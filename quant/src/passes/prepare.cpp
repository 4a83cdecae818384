#include <algorithm>
#include <map>

#include <stepgrad/autograd/tape.hpp>
#include <stepgrad/quant/lsq.hpp>
#include <stepgrad/quant/observers.hpp>
#include <stepgrad/quant/passes.hpp>

#include "autograd/update_guard.hpp"
#include "core/tensor_impl.hpp"
#include "nn/layer_access.hpp"
#include "passes/edit.hpp"
#include "passes/follow_placement.hpp"
#include "passes/places.hpp"
#include "passes/rules.hpp"
#include "passes/sharding.hpp"
#include "quanters/ranges.hpp"
#include "quanters/shared_factory.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

// What an observer has measured, or else the values of a grid's lowest and highest code.
Range range_of(const Quanter& quanter) {
  if (const auto* observer = dynamic_cast<const Observer*>(&quanter)) return observer->range();
  return reach_of(quanter.grid());
}

// The slots in which a model holds each of its layers.
class Holders {
 public:
  explicit Holders(const nn::Layer& model) {
    for (const auto& entry : model.named_children()) add(entry.second);
  }

  std::vector<nn::Child> of(const nn::Layer& layer) {
    std::vector<nn::Child> slots;
    for (const auto& entry : slots_[&layer]) slots.push_back(entry.second);
    return slots;
  }

  // A layer brings its own slots along when it enters the model, and takes them when it leaves.
  void add(const nn::Child& slot) {
    if (!slot) return;
    auto& slots = slots_[&*slot];
    const bool enters = slots.empty();
    slots.emplace(&slot.get(), slot);
    if (!enters) return;
    for (const auto& entry : slot->named_children()) add(entry.second);
  }
  void remove(const nn::Child& slot) {
    if (!slot) return;
    auto& slots = slots_[&*slot];
    const bool leaves = slots.erase(&slot.get()) > 0 && slots.empty();
    if (!leaves) return;
    for (const auto& entry : slot->named_children()) remove(entry.second);
  }

 private:
  // By layer, and by the address of the pointer that all copies of a Child share.
  std::map<const nn::Layer*, std::map<const void*, nn::Child>> slots_;
};

class Preparation {
 public:
  void run(nn::Layer& model, const Config& config) {
    Holders holders(model);
    std::vector<Choice> choices = choose(model, config);
    follow_placement(choices);
    for (const Choice& choice : choices) {
      const auto scope = naming(choice.path);
      const std::vector<nn::Child> slots = holders.of(*choice.layer);
      // The quanted form of its parent does without it.
      if (slots.empty() && choice.layer != &model) continue;
      if (choice.mapping == nullptr) {
        fill(*choice.layer, choice.path, choice.activation, choice.weight);
        quantize_output(*choice.layer, choice);
        continue;
      }
      // A mapping may drop the layer's children, or move them into slots of its own.
      for (const nn::Child& slot : slots) holders.remove(slot);
      quantize_output(map(choice, slots), choice);
      for (const nn::Child& slot : slots) holders.add(slot);
    }
    if (std::ranges::none_of(places_of(model),
                             [](const Place& place) { return bool{place.child}; })) {
      fail("prepare", "the config gives no layer of this {} a quanter", model.type_name());
    }
    start_quanters();
    const Tensors parameters = model.parameters();
    for (const Tensor& parameter : parameters) ++impl(parameter).generation;
    // The ranks among which a model is divided all see the same batches.
    const bool divided = std::ranges::any_of(
        parameters, [](const Tensor& parameter) { return impl(parameter).shard.has_value(); });
    for (const auto& guard : guards_of(parameters)) guard->same_batches = divided;
    edit_.commit();
  }

 private:
  // Swaps a float layer for its quanted form, unless that would have no quanter.
  nn::Layer& map(const Choice& choice, const std::vector<nn::Child>& holders) {
    const std::shared_ptr<ConvertibleQuantedLayer> quanted = choice.mapping->make(*choice.layer);
    if (!quanted) return *choice.layer;
    LayerAccess::inherit(*quanted, *choice.layer);
    if (!fill(*quanted, choice.path, choice.activation, choice.weight)) return *choice.layer;
    if (holders.empty()) {
      fail("prepare", "the model is itself a {}, which cannot be replaced; put it in a Sequential",
           choice.layer->type_name());
    }
    if (const nn::Child* stub = output_stub(*choice.layer))
      LayerAccess::add_child(*quanted, kOutputStub, stub->get());
    for (const nn::Child& holder : holders) edit_.replace(holder, quanted);
    return *quanted;
  }

  // Returns whether the layer has a quanter afterwards.
  bool fill(nn::Layer& layer, const std::string& path, const QuanterFactory& activation,
            const QuanterFactory& weight) {
    const auto* quanted = dynamic_cast<const ConvertibleQuantedLayer*>(&layer);
    if (quanted == nullptr) return false;
    bool any = false;
    for (const QuanterSlot& slot : quanted->quanter_slots()) {
      const auto scope = naming(dotted(path, slot.name));
      if (const QuanterFactory& factory = slot.weight.defined() ? weight : activation) {
        const std::shared_ptr<Quanter> quanter = quanter_for(slot, factory);
        if (quanter) {
          quanter->train(layer.training());
          note_seed(quanter, slot, dynamic_cast<const Quanter*>(slot.child.get().get()));
        }
        edit_.replace(slot.child, quanter);
      }
      any = any || slot.child;
    }
    return any;
  }

  // A tied weight has one quanter, and so has a shared factory.
  std::shared_ptr<Quanter> quanter_for(const QuanterSlot& slot, const QuanterFactory& factory) {
    Site site = slot.site;
    site.shared = SharedFactory::identity(factory) != nullptr;
    std::shared_ptr<Quanter> made = factory(site);
    if (!made) return nullptr;
    mark_steps(*made, *made);
    if (site.shared) {
      std::shared_ptr<Quanter> first = first_for(SharedFactory::identity(factory), made);
      if (first->describe() != made->describe() || first->steps_shape() != made->steps_shape()) {
        fail("prepare", "the shared quanter has steps {} {} elsewhere, but needs {} {} here",
             to_string(first->steps_shape()), to_string(first->spec().granularity),
             to_string(made->steps_shape()), to_string(made->spec().granularity));
      }
      if (first->site().split != site.split) {
        fail("prepare",
             "the shared quanter's places are not divided among the ranks in the same way");
      }
      made = std::move(first);
    }
    if (!slot.weight.defined()) return made;
    std::shared_ptr<Quanter> first = first_for(&impl(slot.weight), made);
    const Spec& a = first->spec();
    const Spec& b = made->spec();
    if (a.format != b.format || a.offset != b.offset ||
        a.granularity.sharing != b.granularity.sharing ||
        a.granularity.group_size != b.granularity.group_size ||
        first->type_name() != made->type_name()) {
      fail("prepare", "the weight is tied to one that gets {}({}), but here it would get {}({})",
           first->type_name(), first->describe(), made->type_name(), made->describe());
    }
    return first;
  }

  // The first quanter that was made for a shared factory or a weight, which may be this one.
  std::shared_ptr<Quanter> first_for(const void* owner, const std::shared_ptr<Quanter>& made) {
    first_made_.emplace(owner, made);
    return first_made_.at(owner);
  }

  // A quanter of several places starts from a range that covers them all.
  void note_seed(const std::shared_ptr<Quanter>& quanter, const QuanterSlot& slot,
                 const Quanter* earlier) {
    if (earlier == nullptr || earlier == quanter.get() || !earlier->calibrated() ||
        earlier->spec().granularity != quanter->spec().granularity) {
      return;
    }
    // The best range for a weight depends much on the width, and the weight is at hand.
    if (slot.weight.defined() && !quanter->site().shared &&
        quanter->spec().format.bits != earlier->spec().format.bits &&
        dynamic_cast<const LsqQuanter*>(quanter.get()) != nullptr) {
      weights_.emplace_back(quanter, slot.weight);
    } else {
      seeds_[quanter] = united(seeds_[quanter], range_of(*earlier));
    }
  }

  void start_quanters() {
    for (const auto& [quanter, range] : seeds_) quanter->seed(range);
    for (const auto& [quanter, weight] : weights_) show_batch(*quanter, weight);
  }

  static const nn::Child* output_stub(const nn::Layer& layer) {
    for (const auto& [name, slot] : layer.named_children()) {
      if (name == kOutputStub) return &slot;
    }
    return nullptr;
  }

  // A hook, rather than a wrapper, leaves the layer its type and its tensors their names.
  void quantize_output(nn::Layer& layer, const Choice& choice) {
    if (!choice.output) return;
    const std::string path = dotted(choice.path, kOutputStub);
    if (const nn::Child* existing = output_stub(layer)) {
      fill(**existing, path, choice.output, {});
      return;
    }
    const auto* columns = dynamic_cast<const nn::ColumnParallelLinear*>(choice.layer);
    const bool split = columns != nullptr && !columns->options.gather_output;
    const auto stub = std::make_shared<Stub>(split ? ActivationAxes{-1, columns->out_features, true}
                                                   : ActivationAxes{});
    stub->train(layer.training());
    if (!fill(*stub, path, choice.output, {})) return;
    const nn::Child slot = LayerAccess::add_child(layer, kOutputStub, stub);
    const nn::HookHandle hook =
        layer.add_hook([slot](nn::Layer&, const Tensors&, Tensors& outputs) {
          for (Tensor& output : outputs) {
            if (output.dtype() == DType::Float32) output = slot(output);
          }
        });
    edit_.on_undo([&layer, hook] {
      hook.remove();
      LayerAccess::remove_last_child(layer);
    });
  }

  Edit edit_;
  std::map<const void*, std::shared_ptr<Quanter>> first_made_;
  std::map<std::shared_ptr<Quanter>, Range> seeds_;
  // In the order of the layers, since measuring a divided weight takes all ranks.
  std::vector<std::pair<std::shared_ptr<Quanter>, Tensor>> weights_;
};

}  // namespace

void prepare(nn::Layer& model, const Config& config) {
  expect_unconverted("prepare", places_of(model));
  const NoGrad unrecorded;
  Preparation().run(model, config);
}

}  // namespace stepgrad::quant
