// A device has no buffers of floats. So for each quantizer this goes back to the codes that its
// floats come from, and makes one step of all that lies between. On the way the rounding passes
// through clamps, moves, max pooling and concatenation, since it never reorders values.
#include <algorithm>
#include <cmath>

#include <stepgrad/autograd/math.hpp>

#include "c/builder.hpp"
#include "c/float_ends.hpp"
#include "c/refusals.hpp"

namespace stepgrad::quant::c {

using namespace detail;

namespace {

// Floats as the sums or codes that they come from.
struct Floats {
  View view;
  std::vector<FloatStage> stages = {};
  Decoding decoding = {};
};

class Lowering {
 public:
  explicit Lowering(const Plan& plan) : plan_(plan) {}

  Program run() && {
    const int64_t inputs = numel(shape_of(analysis_.graph.inputs[0]));
    program_.buffers = {{inputs, 8, inputs}};
    for (int node = 0; node < std::ssize(nodes_); ++node) lower(node);
    finish(floats(analysis_.graph.outputs[0]));
    return std::move(program_);
  }

 private:
  const Shape& shape_of(int value) const { return plan_.inferred.types[value].shape(); }
  const Traits& traits(int node) const { return plan_.inferred.traits[node]; }
  int operand(int node) const { return nodes_[node].inputs[0]; }

  // Gives the node's result its codes, if it has any.
  void lower(int node) {
    const int value = nodes_[node].output;
    if (!plan_.grids[value]) return;
    if (traits(node).has_grid) {
      quantizer_ = node;
      codes_[value] =
          quantized(operand(node), {.lattice = kernels::Lattices(plan_.grids[value]->grid)[0]});
      return;
    }
    const View& x = *codes_[operand(node)];
    codes_[value] = plan_.is_maximum(node) ? build_.maximum(node, x)
                                           : build_.moved(node, x, zero_code(x.coding));
  }

  // The product whose scaled sums a value is, perhaps with a BatchNorm folded in, and that scaling.
  std::optional<std::pair<int, Epilogue>> product_behind(int value) const {
    const int node = analysis_.producer[value];
    if (node == kNone) return std::nullopt;
    if (plan_.products.contains(node)) return std::pair(node, plan_.products.at(node).scaling);
    const int before = plan_.is_fixed_norm(node) ? analysis_.producer[operand(node)] : kNone;
    if (!plan_.products.contains(before)) return std::nullopt;
    for (const Operands::Fold& fold : plan_.products.at(before).folds) {
      if (fold.node == node) return std::pair(before, fold.scaling);
    }
    return std::nullopt;
  }

  View product(int node, Epilogue scaling, const Epilogue* rounding) {
    scaling.shift.resize(scaling.scale.size(), -0.0F);
    return build_.product(node, *codes_[operand(node)], scaling, rounding);
  }

  // What makes a value from one or two sets of codes, the larger first.
  Region region_of(int value) const {
    Region region(plan_, value, [&](int node) {
      return plan_.is_elementwise(node) ||
             (plan_.is_fixed_norm(node) && !product_behind(nodes_[node].output) &&
              shape_of(nodes_[node].output).size() == shape_of(value).size());
    });
    std::ranges::stable_sort(region.sources, std::greater(),
                             [&](int source) { return numel(shape_of(source)); });
    return region;
  }

  // The codes that a rounding makes of a value. Several quantizers may ask for the same.
  View quantized(int value, const Epilogue& rounding) {
    for (const auto& [known, view] : rounded_[value]) {
      if (known.lattice == rounding.lattice && known.low == rounding.low &&
          known.high == rounding.high)
        return view;
    }
    const View view = round(value, rounding);
    return rounded_[value].emplace_back(rounding, view).second;
  }

  View round(int value, const Epilogue& rounding) {
    const int node = analysis_.producer[value];
    if (codes_[value]) return build_.table(region_of(value), value, *codes_[value], rounding);
    if (node == kNone) return encode(value, rounding);
    if (const auto found = product_behind(value))
      return product(found->first, found->second, &rounding);
    if (traits(node).on_totals)
      return build_.average(node, *codes_[operand(node)], &rounding).first;
    if (traits(node).stage == Stage::Clamp) {
      Epilogue inner = rounding;
      inner.high = INFINITY;
      analysis_.ops[node]->join(inner, plan_.constants_of(node));
      inner.low = std::clamp(inner.low, rounding.low, rounding.high);
      inner.high = std::clamp(inner.high, rounding.low, rounding.high);
      return quantized(operand(node), inner);
    }
    if (plan_.is_maximum(node)) return build_.maximum(node, quantized(operand(node), rounding));
    if (plan_.is_move(node))
      return build_.moved(node, quantized(operand(node), rounding), zero_code(*rounding.lattice));
    if (nodes_[node].op == "concat") {
      std::vector<View> parts;
      for (const int part : parts_of(node)) parts.push_back(quantized(part, rounding));
      return build_.concatenation(node, parts);
    }
    if (from_input_[value]) return encode(value, rounding);

    const Region region = region_of(value);
    if (region.obstacle || region.sources.size() > 2)
      refuse(plan_, node, "it works on floats that are not codes", kPlaceQuanters);
    const View& first = *codes_[region.sources[0]];
    if (region.sources.size() == 1) return build_.table(region, value, first, rounding);
    return build_.join(region, value, first, *codes_[region.sources[1]], &rounding);
  }

  const std::vector<int>& parts_of(int node) const {
    const std::vector<int>& parts = nodes_[node].inputs;
    if (!std::ranges::all_of(parts, [&](int part) { return analysis_.varies(part); }))
      refuse(plan_, node, "one of its parts is a constant",
             "leave that out, or fold it into the next bias");
    return parts;
  }

  // Lets model_encode make the codes of a value that follows from the input alone.
  View encode(int value, const Epilogue& rounding) {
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

  // A value on the way from the input or to the output.
  Floats floats(int value) {
    const Shape& shape = shape_of(value);
    const int node = analysis_.producer[value];
    using enum FloatStage::Op;
    if (node == kNone)
      return {{kInput, dense_places(shape, row_major(static_cast<int>(shape.size())))}};
    if (codes_[value]) return dequantized(*codes_[value]);
    if (plan_.is_maximum(node) && codes_[operand(node)])
      return dequantized(build_.maximum(node, *codes_[operand(node)]));
    if (const auto found = product_behind(value)) {
      return {
          product(found->first, found->second, nullptr),
          scaling_stages(found->second, shape, plan_.products.at(found->first).sizes.channel_axis)};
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

  Floats moved(int node, Floats x) {
    x.view.places = build_.moved(node, x.view.places);
    for (FloatStage& stage : x.stages) stage.by = build_.moved(node, stage.by);
    if (min(x.view.places).item() == 0)
      refuse(plan_, node, "it pads floats", "put a quant::Stub in front of it");
    return x;
  }

  Floats concatenation(int node) {
    std::vector<View> views;
    std::vector<std::vector<FloatStage>> stages;
    Tensors places;
    for (const int part : parts_of(node)) {
      const Floats x = floats(part);
      if (from_input_[part] || x.decoding.pair || !x.decoding.table.empty())
        refuse(plan_, node, "one of its parts is neither codes nor scaled sums",
               "put a quant::Stub behind it");
      views.push_back(x.view);
      stages.push_back(x.stages);
      places.push_back(x.view.places);
    }
    return {build_.concatenation(node, views), concatenated(stages, places, build_.axis_of(node))};
  }

  // An activation or a join at the very end, which model_decode carries out.
  Floats function_of_codes(int value) {
    const int node = analysis_.producer[value];
    const Region region = region_of(value);
    if (region.obstacle || region.sources.size() > 2) {
      refuse(plan_, node, "it works on floats that are not codes",
             fmt::format("{}, or put a quant::Stub in front of it", kAfterDecode));
    }
    const View& first = *codes_[region.sources[0]];
    if (region.sources.size() == 1) {
      const Tensor table = build_.evaluated(region, value);
      if (table.numel() == table.size(0) && first.places.shape() == shape_of(value))
        return {first, {}, {.table = floats_of(table)}};
    } else if (const std::optional<Join> pair = build_.arithmetic(region, value)) {
      return {build_.join(region, value, first, *codes_[region.sources[1]], nullptr),
              {},
              {.pair = pair}};
    }
    refuse(plan_, node, "it ends the model in float", "put a quant::Stub behind it");
  }

  static Floats dequantized(const View& x) {
    const Shape& shape = x.places.shape();
    return {x,
            {{FloatStage::Op::Add, full(shape, x.coding.lowest_level)},
             {FloatStage::Op::Multiply, full(shape, x.coding.step)}}};
  }

  void finish(const Floats& tail) {
    const int output = analysis_.graph.outputs[0];
    const int node = analysis_.producer[output];
    if (from_input_[output]) fail("export_c", "the output does not depend on what is quantized");
    // Each stage is monotone, so the ends of the range tell.
    float largest = 0x1p31F;
    if (!tail.decoding.table.empty()) largest = max(abs(tensor(tail.decoding.table))).item();
    for (size_t count = 0; count <= tail.stages.size(); ++count) {
      const std::vector first(tail.stages.begin(), tail.stages.begin() + count);
      for (const float end : {-largest, largest}) {
        if (!std::isfinite(max(abs(through(first, full(shape_of(output), end)))).item()))
          refuse(plan_, node, "its floats may overflow", "scale the output down");
      }
    }
    const Buffer buffer = program_.buffers[tail.view.buffer];
    const Indices order = indices_of(tail.view.places);
    const bool is_ready =
        buffer.bits == kSumBits && std::ssize(order) == buffer.elements && counts_up(order);
    program_.output =
        is_ready ? tail.view.buffer : build_.copied(node, tail.view, order, kSumBits, 1);
    program_.decoding = tail.decoding;
    program_.after = tail.stages;
  }

  const Plan& plan_;
  const Analysis& analysis_ = plan_.analysis;
  const std::vector<Graph::Node>& nodes_ = analysis_.graph.nodes;
  Program program_;
  Builder build_{plan_, program_};
  // By value.
  std::vector<std::optional<View>> codes_{plan_.grids.size()};
  std::vector<std::vector<std::pair<Epilogue, View>>> rounded_{plan_.grids.size()};
  const std::vector<bool> from_input_ = before_quantizers(plan_);
  int quantizer_ = kNone;  // The one that is being lowered.
};

}  // namespace

Program lower(const Plan& plan) {
  expect_exportable(plan);
  return Lowering(plan).run();
}

}  // namespace stepgrad::quant::c
