// What a model does in float before its first quantizer and behind its last. That is followed
// element by element, as a place in a buffer and the constants of some stages.
#include <stepgrad/autograd/math.hpp>

#include "c/float_stages.hpp"
#include "c/lowering.hpp"
#include "c/refusals.hpp"

namespace stepgrad::quant::c {

using namespace detail;
using enum FloatStage::Op;

View Lowering::encode(int value, const Epilogue& rounding) {
  if (program_.rounding.lattice) {
    refuse(plan_, quantizer_, "the model's input is quantized in more than one way",
           "put one quant::Stub in front of all that read it");
  }
  Floats head = floats(value);
  const Indices order = indices_of(head.view.places);
  if (!is_permutation(order, program_.buffers[kInput].elements)) {
    refuse(plan_, analysis_.producer[value], "it scales a part of the input in float",
           "scale all of it first, or put a quant::Stub in front");
  }
  for (FloatStage& stage : head.stages) {
    stage.by =
        tensor(in_buffer_order(order, stage.by.to_vector()), shape_of(analysis_.graph.inputs[0]));
  }
  program_.before = head.stages;
  program_.rounding = rounding;
  program_.buffers[kInput].bits = bits_of(&rounding);
  return {kInput, head.view.places, *rounding.lattice};
}

void Lowering::finish(const Floats& tail) {
  const int output = analysis_.graph.outputs[0];
  const int node = analysis_.producer[output];
  if (from_input_[output]) fail("export_c", "the output does not depend on what is quantized");
  if (!stays_finite(tail.stages, shape_of(output), tail.largest))
    refuse(plan_, node, "its floats may overflow", "scale the output down");
  const Buffer buffer = program_.buffers[tail.view.buffer];
  const Indices order = indices_of(tail.view.places);
  const bool is_ready =
      buffer.bits == kSumBits && std::ssize(order) == buffer.elements && counts_up(order);
  program_.output =
      is_ready ? tail.view.buffer : build_.copied(node, tail.view, order, kSumBits, 1);
  program_.decoding = tail.decoding;
  program_.after = tail.stages;
}

Lowering::Floats Lowering::floats(int value) {
  const Shape& shape = shape_of(value);
  const int node = analysis_.producer[value];
  if (node == kNone)
    return {{kInput, dense_places(shape, row_major(static_cast<int>(shape.size())))}};
  if (codes_[value]) return dequantized(*codes_[value]);
  if (plan_.is_maximum(node) && !from_input_[value]) return maximum(node, floats(operand(node)));
  if (const auto sums = plan_.scaled_sums(node)) {
    const int axis = plan_.products.at(sums->product).sizes.channel_axis;
    return {product(sums->product, sums->scaling, nullptr),
            scaling_stages(sums->scaling, shape, axis)};
  }
  if (traits(node).on_totals) {
    const View& x = *codes_[operand(node)];
    const auto [totals, divisors] = build_.average(node, x, nullptr);
    return {totals, {{Divide, divisors}, {Multiply, full(shape, x.coding.step)}}};
  }
  if (plan_.is_move(node)) return moved(node, floats(operand(node)));
  if (nodes_[node].op == "concat" && !from_input_[value]) return concatenation(node);
  if (const auto stages = stages_of(plan_, node)) {
    Floats x = floats(nodes_[node].inputs[analysis_.varies(operand(node)) ? 0 : 1]);
    x.stages.insert(x.stages.end(), stages->begin(), stages->end());
    return x;
  }
  if (from_input_[value]) {
    refuse(plan_, node, "it works in float on the model's input", kBeforeEncode);
  }
  return function_of_codes(value);
}

Lowering::Floats Lowering::dequantized(const View& x) {
  const Shape& shape = x.places.shape();
  return {x, {{Add, full(shape, x.coding.lowest_level)}, {Multiply, full(shape, x.coding.step)}}};
}

Lowering::Floats Lowering::moved(int node, Floats x) {
  // The places cannot tell, since they also show the padding that was added to codes.
  if (min(build_.moved(node, ones(x.view.places.shape()))).item() == 0)
    refuse(plan_, node, "it pads floats", "put a quant::Stub in front of it");
  x.view.places = build_.moved(node, x.view.places);
  for (FloatStage& stage : x.stages) stage.by = build_.moved(node, stage.by);
  return x;
}

// Each stage is monotone. So if a window has one constant for each, its largest float is that of
// its largest sum, or of its least where the stages fall.
Lowering::Floats Lowering::maximum(int node, Floats x) {
  constexpr std::string_view kCause = "it compares floats that are no scaled sums of one channel";
  if (!x.decoding.is_plain()) refuse(plan_, node, kCause, kAfterDecode);
  Tensor falls = zeros(shape_of(nodes_[node].output));
  for (FloatStage& stage : x.stages) {
    const Tensor least = -build_.moved(node, -stage.by);
    stage.by = build_.moved(node, stage.by);
    if (stage.by.to_vector() != least.to_vector()) refuse(plan_, node, kCause, kAfterDecode);
    if (stage.op == Multiply || stage.op == Divide) falls = where(stage.by < 0, 1 - falls, falls);
  }
  x.view = build_.maximum(node, x.view, falls);
  return x;
}

Lowering::Floats Lowering::concatenation(int node) {
  std::vector<View> views;
  std::vector<std::vector<FloatStage>> stages;
  Tensors places;
  for (const int part : parts_of(node)) {
    const Floats x = floats(part);
    if (from_input_[part] || !x.decoding.is_plain())
      refuse(plan_, node, "one of its parts is neither codes nor scaled sums",
             "put a quant::Stub behind it");
    views.push_back(x.view);
    stages.push_back(x.stages);
    places.push_back(x.view.places);
  }
  return {build_.concatenation(node, views), concatenated(stages, places, build_.axis_of(node))};
}

Lowering::Floats Lowering::function_of_codes(int value) {
  const int node = analysis_.producer[value];
  const Region region = region_of(value);
  if (region.obstacle || region.sources.size() > 2) {
    refuse(plan_, node, "it works on floats that are not codes",
           fmt::format("{}, or put a quant::Stub in front of it", kAfterDecode));
  }
  const View& first = *codes_[region.sources[0]];
  const Tensor results = build_.evaluated(region, value);
  const float largest = max(abs(results)).item();
  if (region.sources.size() == 1) {
    if (results.numel() == results.size(0) && first.places.shape() == shape_of(value))
      return {first, {}, {.table = floats_of(results)}, largest};
  } else if (const std::optional<Join> pair = build_.arithmetic(region, value)) {
    const View both = build_.join(region, value, first, *codes_[region.sources[1]], nullptr);
    return {both, {}, {.pair = pair}, largest};
  }
  refuse(plan_, node, "it ends the model in float", "put a quant::Stub behind it");
}

}  // namespace stepgrad::quant::c
