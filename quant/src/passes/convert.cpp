#include "passes/convert.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include <stepgrad/autograd/quantize.hpp>
#include <stepgrad/autograd/tape.hpp>
#include <stepgrad/quant/converted.hpp>
#include <stepgrad/quant/passes.hpp>

#include "core/kernels/layout.hpp"
#include "nn/layer_access.hpp"
#include "passes/sharding.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

bool has_slot_for(const nn::Layer& layer, const Tensor& weight) {
  const auto* quanted = dynamic_cast<const ConvertibleQuantedLayer*>(&layer);
  const auto is_for_it = [&](const QuanterSlot& slot) { return slot.weight.is(weight); };
  return quanted != nullptr && std::ranges::any_of(quanted->quanter_slots(), is_for_it);
}

// The one quanter through which each weight is read. It is null if some layer reads the weight past
// it or through another, and then codes cannot replace the weight.
auto sole_readers(const nn::Named<nn::Layer*>& layers, const std::vector<Place>& places) {
  std::unordered_map<const TensorImpl*, const nn::Layer*> readers(places.size());
  for (const Place& place : places) {
    if (!place.weight.defined()) continue;
    const nn::Layer* quanter = place.child.get().get();
    const auto known = readers.emplace(&impl(place.weight), quanter).first;
    if (known->second != quanter) known->second = nullptr;
  }
  for (const auto& [path, layer] : layers) {
    for (const auto& [name, values] : LayerAccess::own_parameters(*layer)) {
      const auto known = readers.find(&impl(values));
      if (known != readers.end() && !has_slot_for(*layer, values)) known->second = nullptr;
    }
  }
  return readers;
}

}  // namespace

void convert_places(const nn::Named<nn::Layer*>& layers, Edit& edit,
                    const std::function<Conversion(const Place&, const Quanter&)>& decide) {
  const NoGrad unrecorded;
  const std::vector<Place> places = places_of(layers);
  const auto readers = sole_readers(layers, places);
  // A quanter's fixed form for each weight that it serves, or for its activations.
  std::map<std::pair<const Quanter*, const void*>, std::shared_ptr<nn::Layer>> forms;
  for (const Place& place : places) {
    const auto* quanter = place.holds<Quanter>();
    if (quanter == nullptr) continue;
    const auto scope = naming(place.path());
    const bool is_weight = place.weight.defined();
    const auto [form, is_new] =
        forms.try_emplace({quanter, is_weight ? &impl(place.weight) : nullptr});
    const Conversion conversion = is_new ? decide(place, *quanter) : Conversion();
    if (conversion.grid) {
      if (is_weight && !conversion.remain_weight && readers.at(&impl(place.weight)) == quanter) {
        form->second = std::make_shared<LinearDequanter>(*conversion.grid);
        edit.rebind(place.weight, kernels::to_row_major(quantize(place.weight, *conversion.grid)));
      } else {
        form->second = std::make_shared<LinearQuanterDequanter>(*conversion.grid);
      }
      mark_steps(*quanter, *form->second);
    }
    edit.replace(place.child, form->second);
  }
  const nn::Named<nn::Layer*> converted = layers.front().second->named_layers();
  for (const auto& [path, layer] : converted) {
    if (dynamic_cast<const Quanter*>(layer) == nullptr) continue;
    const auto scope = naming(path);
    fail("convert",
         "this quanter is in no slot of a ConvertibleQuantedLayer; declare it with "
         "weight_quanter or activation_quanter, or put it in a Stub");
  }
  edit.train(converted, false);
}

void convert(nn::Layer& model, ConvertOptions options) {
  const nn::Named<nn::Layer*> layers = model.named_layers();
  const std::vector<Place> places = places_of(layers);
  expect_unconverted("convert", places);
  const bool prepared = std::ranges::any_of(
      places, [](const Place& place) { return place.holds<Quanter>() != nullptr; });
  Edit edit;
  convert_places(layers, edit, [&](const Place&, const Quanter& quanter) {
    if (!quanter.enabled()) return Conversion();
    if (!quanter.calibrated()) {
      fail("convert",
           "the quanter has seen no data; train or calibrate the model through every "
           "branch, or skip the layer");
    }
    return Conversion{quanter.grid(), options.remain_weight};
  });
  if (!prepared) fail("convert", "the {} has no quanters; prepare it first", model.type_name());
  edit.commit();
}

}  // namespace stepgrad::quant
