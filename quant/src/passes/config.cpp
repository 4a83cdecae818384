#include <stepgrad/quant/config.hpp>

#include <stepgrad/quant/lsq.hpp>
#include <stepgrad/quant/observers.hpp>

namespace stepgrad::quant {

Selector by_type(const std::string& name) { return {Selector::By::Type, name}; }

Selector by_name(const std::string& path) {
  const bool pattern = path.find_first_of("*?[") != std::string::npos;
  return {pattern ? Selector::By::Pattern : Selector::By::Name, path};
}

Selector by_instance(const nn::Layer& layer) {
  return {Selector::By::Instance, layer.type_name(), &layer};
}

Rule skip(Selector layers) { return {std::move(layers), none(), none(), none()}; }

namespace presets {

constexpr Format kSymmetric{Encoding::Narrow, 8};

Config lsq_plus(int weight_bits, int activation_bits) {
  return {lsq_plus_act({.bits = activation_bits}), lsq_plus_weight({.bits = weight_bits})};
}

Config lsq_symmetric_int8() { return {lsq({kSymmetric}), lsq({kSymmetric, per_channel()})}; }

Config calibrated_int8() {
  return {min_max_observer({{Encoding::Unsigned, 8}, per_tensor(), Offset::ZeroPoint}),
          abs_max_observer({kSymmetric, per_channel()})};
}

Config calibrated_symmetric_int8() {
  return {abs_max_observer({kSymmetric}), abs_max_observer({kSymmetric, per_channel()})};
}

Config calibrated_fp8(Encoding encoding) {
  return {abs_max_observer({{encoding}}), abs_max_observer({{encoding}, per_channel()})};
}

Config weight_only(int bits, int64_t group_size) {
  return {.weight = min_max_observer({{Encoding::Signed, bits}, per_group(group_size)})};
}

}  // namespace presets
}  // namespace stepgrad::quant
