#include "model/model_file.hpp"

#include <stepgrad/quant/converted.hpp>

#include "core/kernels/quantize.hpp"
#include "core/packed_size.hpp"
#include "model/json_values.hpp"
#include "model/packing.hpp"
#include "passes/places.hpp"
#include "plan/holds_nan.hpp"

namespace stepgrad::quant {

using namespace detail;
using nlohmann::json;

namespace {

constexpr const char* kVersionKey = "stepgrad_model";
constexpr std::string_view kVersion = "1";
constexpr const char* kCodesKey = "stepgrad_codes";

bool is_packed(const Format& format) { return format.bits < 8; }

void unpack_codes(ModelFile& file, const std::string& name, const json& entry) {
  const Format format = parse_format(entry.at("format").get<std::string>());
  const Shape shape = integers(entry.at("shape"));
  const Tensor stored = file.state.at(name);
  const bool fits = is_packed(format)
                        ? stored.dtype() == DType::UInt8 &&
                              stored.shape() == Shape{packed_size(numel(shape), format.bits)}
                        : stored.dtype() == format.dtype() && stored.shape() == shape;
  if (!fits) {
    throw Error(fmt::format("tensor \"{}\" is {}, which does not hold {} {}", name,
                            dtype_and_shape(stored), to_string(format), to_string(shape)));
  }
  if (is_packed(format)) file.state.tensors[name] = unpack(stored, format, shape);
  kernels::check_codes(name, file.state.at(name), format);
  file.codes[name] = format;
}

}  // namespace

ModelFile ModelFile::of(nn::Layer& model, std::string_view pass) {
  for (const auto& [path, layer] : model.named_layers()) {
    if (dynamic_cast<const Quanter*>(layer) == nullptr) continue;
    const auto scope = naming(path);
    fail(pass,
         "the model still has this quanter; convert it first, or write a Checkpoint to go on "
         "training");
  }
  ModelFile file{model.state_dict(), {}};
  // A tied tensor is stored once, under its first name.
  file.state.tensors.clear();
  std::map<const TensorImpl*, std::string> names;
  for (const auto& list : {model.named_parameters(), model.named_buffers()}) {
    for (const auto& [name, values] : list) {
      // An infinity may be meant, as a mask or a bound.
      if (holds_nan(values)) fail_diverged(pass, fmt::format("\"{}\" holds NaN", name));
      if (names.emplace(&impl(values), name).second) file.state.tensors[name] = snapshot(values);
    }
  }
  for (const Place& place : places_of(model)) {
    const auto* dequanter = place.holds<LinearDequanter>();
    if (dequanter == nullptr || !place.weight.defined()) continue;
    const auto name = names.find(&impl(place.weight));
    if (name == names.end())
      fail(pass, "the weight of \"{}\" is no registered parameter", place.path());
    file.codes[name->second] = dequanter->grid().format;
  }
  return file;
}

void ModelFile::write(const std::filesystem::path& path) const {
  StateDict stored = state;
  json table = json::object();
  for (const auto& [name, format] : codes) {
    table[name] = {{"format", to_string(format)}, {"shape", state.at(name).shape()}};
    if (is_packed(format)) stored.tensors[name] = pack(state.at(name), format.bits);
  }
  stored.metadata[kVersionKey] = kVersion;
  stored.metadata[kCodesKey] = table.dump(-1, ' ', false, json::error_handler_t::replace);
  save_safetensors(stored, path);
}

ModelFile ModelFile::read(const std::filesystem::path& path) {
  ModelFile file{load_safetensors(path), {}};
  const auto version = file.state.metadata.extract(kVersionKey);
  const auto table = file.state.metadata.extract(kCodesKey);
  if (!version || !table) fail(path.string(), "the file is not a stepgrad model");
  if (version.mapped() != kVersion) {
    fail(path.string(), "it has format version {}, and this release reads {}; upgrade stepgrad",
         version.mapped(), kVersion);
  }
  try {
    const json entries = parse_json(table.mapped());
    for (const auto& item : entries.items()) unpack_codes(file, item.key(), item.value());
  } catch (const std::exception& error) {
    fail(path.string(), "the model is damaged: {}", error.what());
  }
  return file;
}

}  // namespace stepgrad::quant
