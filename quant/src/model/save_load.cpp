#include <algorithm>
#include <set>

#include <stepgrad/quant/passes.hpp>

#include "autograd/graph.hpp"
#include "core/first_rank.hpp"
#include "core/naming_file.hpp"
#include "model/model_file.hpp"
#include "passes/convert.hpp"
#include "passes/sharding.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

// Any valid grid of the quanter's kind; the file then overwrites it.
Grid placeholder(const Quanter& quanter) {
  const Spec& spec = quanter.spec();
  const auto zeros_if = [&](Offset offset) {
    return spec.offset == offset ? zeros(quanter.steps_shape()) : Tensor();
  };
  return {spec.format, spec.granularity, ones(quanter.steps_shape()), zeros_if(Offset::ZeroPoint),
          zeros_if(Offset::Real)};
}

}  // namespace

void save(nn::Layer& model, const std::filesystem::path& path) {
  const auto whole_file = [&] {
    const GatheredShards whole(model);
    return ModelFile::of(model, "save");
  };
  const ModelFile file = whole_file();
  write_on_first_rank(path, [&] { file.write(path); });
}

void load(nn::Layer& model, const std::filesystem::path& path) {
  ModelFile file = ModelFile::read(path);
  // A file with a graph also holds the constants that `forward` makes for itself.
  std::erase_if(file.state.tensors,
                [](const auto& entry) { return entry.first.starts_with(Graph::kConstantName); });
  std::set<const TensorImpl*> stored_as_codes;
  for (const auto& [name, values] : model.named_parameters()) {
    if (file.codes.contains(name)) stored_as_codes.insert(&impl(values));
  }
  const bool quantized = std::ranges::any_of(
      file.state.metadata, [](const auto& entry) { return entry.first.ends_with(".grid"); });
  Edit edit;
  naming_file(path, [&] {
    convert_places(model.named_layers(), edit, [&](const Place& place, const Quanter& quanter) {
      if (!quantized && quanter.enabled()) {
        throw Error("it holds a float model; load it before preparing the model");
      }
      // The quanter was switched off when the saved model was converted.
      if (!file.state.metadata.contains(dotted(place.path(), "grid"))) return Conversion();
      const bool as_codes = place.weight.defined() && stored_as_codes.contains(&impl(place.weight));
      return Conversion{placeholder(quanter), !as_codes};
    });
    model.load_state_dict(file.state);
  });
  edit.commit();
}

}  // namespace stepgrad::quant
