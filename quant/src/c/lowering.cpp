// A device has no buffers of floats. So for each quantizer this goes back to the codes that its
// floats come from, and makes one step of all that lies between. On the way the rounding passes
// through clamps, moves, max pooling and concatenation, since it never reorders values.
#include "c/lowering.hpp"

#include <algorithm>
#include <cmath>

#include "c/refusals.hpp"

namespace stepgrad::quant::c {

using namespace detail;

Lowering::Lowering(const Plan& plan) : plan_(plan), from_input_(before_quantizers(plan)) {}

Program Lowering::run() && {
  const int64_t inputs = numel(shape_of(analysis_.graph.inputs[0]));
  program_.buffers = {{inputs, 8, inputs}};
  for (int node = 0; node < std::ssize(nodes_); ++node) lower(node);
  finish(floats(analysis_.graph.outputs[0]));
  return std::move(program_);
}

Region Lowering::region_of(int value) const {
  Region region(plan_, value, [&](int node) {
    return plan_.is_elementwise(node) ||
           (plan_.is_fixed_norm(node) && !plan_.scaled_sums(node) &&
            shape_of(nodes_[node].output).size() == shape_of(value).size());
  });
  std::ranges::stable_sort(region.sources, std::greater(),
                           [&](int source) { return numel(shape_of(source)); });
  return region;
}

const std::vector<int>& Lowering::parts_of(int node) const {
  const std::vector<int>& parts = nodes_[node].inputs;
  if (!std::ranges::all_of(parts, [&](int part) { return analysis_.varies(part); }))
    refuse(plan_, node, "one of its parts is a constant",
           "leave that out, or fold it into the next bias");
  return parts;
}

void Lowering::lower(int node) {
  const int value = nodes_[node].output;
  if (!plan_.grids[value]) return;
  if (traits(node).has_grid) {
    quantizer_ = node;
    codes_[value] =
        quantized(operand(node), {.lattice = kernels::Lattices(plan_.grids[value]->grid)[0]});
    return;
  }
  const View& x = *codes_[operand(node)];
  codes_[value] =
      plan_.is_maximum(node) ? build_.maximum(node, x) : build_.moved(node, x, zero_code(x.coding));
}

View Lowering::quantized(int value, const Epilogue& rounding) {
  for (const auto& [known, view] : rounded_[value]) {
    if (known.lattice == rounding.lattice && known.low == rounding.low &&
        known.high == rounding.high)
      return view;
  }
  const View view = round(value, rounding);
  return rounded_[value].emplace_back(rounding, view).second;
}

View Lowering::round(int value, const Epilogue& rounding) {
  const int node = analysis_.producer[value];
  if (codes_[value]) return build_.table(region_of(value), value, *codes_[value], rounding);
  if (node == kNone) return encode(value, rounding);
  if (const auto sums = plan_.scaled_sums(node))
    return product(sums->product, sums->scaling, &rounding);
  if (traits(node).on_totals) return build_.average(node, *codes_[operand(node)], &rounding).first;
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

View Lowering::product(int node, Epilogue scaling, const Epilogue* rounding) {
  scaling.shift.resize(scaling.scale.size(), -0.0F);
  return build_.product(node, *codes_[operand(node)], scaling, rounding);
}

}  // namespace stepgrad::quant::c
