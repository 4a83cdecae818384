// Quantizers: as uint8 where runtimes have integer kernels, and in a general form for the rest.
#include <algorithm>
#include <cmath>

#include <stepgrad/autograd/shape.hpp>

#include "core/fail.hpp"
#include "onnx/translation.hpp"
#include "plan/unsigned_codes.hpp"

namespace stepgrad::quant::onnx {

using namespace detail;

Epilogue Translation::clamp_of(int index) const {
  Epilogue clamp;
  if (plan_.inferred.traits[index].stage == Stage::Clamp) analysis_.ops[index]->join(clamp, {});
  return clamp;
}

void Translation::plan_quantizer(int index) {
  if (plan_.inferred.traits[index].stage != Stage::Quantize ||
      !analysis_.varies(graph_.nodes[index].output))
    return;
  const Grid grid = plan_.grid_of(index);
  if (!GridKind::of(grid).suits_products()) return;
  // Rounding keeps the order of values, so it may come first. A product is fused only if it does.
  std::vector<int>& chain = overtaken_[index] = {index};
  for (int x = graph_.nodes[index].inputs[0]; analysis_.only_consumer(x) != kNone;) {
    rounded_to_[x] = grid;
    const int before = analysis_.producer[x];
    if (before == kNone) break;
    if (!moves(before) && plan_.inferred.traits[before].stage != Stage::Clamp) break;
    absorbed_[before] = true;
    chain.push_back(before);
    x = graph_.nodes[before].inputs[0];
  }
  std::ranges::reverse(chain);
}

Bytes Translation::to_bytes(int index) {
  const std::vector<int>& chain = overtaken_.at(index);
  const int head = graph_.nodes[chain[0]].inputs[0];
  const Grid grid = plan_.grid_of(index);
  const kernels::Lattice lattice = kernels::Lattices(grid)[0];
  const float step = lattice.step;
  const int zero = zero_code(lattice);

  const std::optional<Bytes>& before = bytes_[head];
  const bool same_grid = before && before->step == step && before->zero == zero;
  Bytes x =
      same_grid
          ? *before
          : Bytes{node("QuantizeLinear", {value(head), scalar(step), scalar(zero, DType::UInt8)}),
                  step, zero};
  int low = x.low;
  float high = static_cast<float>(std::min(highest_code(lattice), x.high));
  for (const int link : chain) {
    if (moves(link)) x.codes = written(graph_.nodes[link], {x.codes}, x.zero);
    const Epilogue clamp = clamp_of(link);
    if (clamp.low == 0) low = x.zero;
    high = std::min(high, std::nearbyint(clamp.high / step) + static_cast<float>(zero));
  }
  if (low != x.low || static_cast<int>(high) != x.high)
    return clipped(x, low, static_cast<int>(high));

  // ONNX Runtime merges two quantizers into one if it can drop all that is between them, such as a
  // product with 1. An idle Clip prevents that; the ops that mix values need none.
  const auto mixes = [&](int before) {
    if (plan_.products.contains(before)) return !plan_.products.at(before).sizes.transposed;
    const Node& op = graph_.nodes[before];
    return plan_.inferred.traits[before].stage == Stage::Norm ||
           (use_of_codes(op) == Codes::Sum && analysis_.varies(op.inputs[0]) &&
            analysis_.varies(op.inputs[1]));
  };
  const int source = analysis_.producer[head];
  return same_grid || source == kNone || mixes(source) ? x : clipped(x, x.low, x.high);
}

Bytes Translation::clipped(Bytes x, int low, int high) {
  x.codes = node("Clip", {x.codes, scalar(low, DType::UInt8), scalar(high, DType::UInt8)});
  x.low = low;
  x.high = high;
  return x;
}

Name Translation::dequantized(const Bytes& x) {
  return node("DequantizeLinear", {x.codes, scalar(x.step), scalar(x.zero, DType::UInt8)});
}

Name Translation::linear_node(const char* op, const Name& x, const Grid& grid, bool as_nibbles) {
  Attributes attributes;
  // Runtimes take a lone scale for one per tensor, and then refuse a block size.
  const Shape steps = grid.scales.numel() == 1 ? Shape{} : grid.scales.shape();
  if (!steps.empty()) {
    attributes["axis"] = grid.granularity.axis.value_or(0);
    if (grid.granularity.sharing == Sharing::Group)
      attributes["block_size"] = grid.granularity.group_size;
  }
  const Tensor zero =
      cast(grid.zero_points.defined() ? reshape(grid.zero_points, steps) : zeros(steps),
           grid.format.dtype());
  return node(op,
              {x, constant(reshape(grid.scales, steps), "scales"),
               as_nibbles ? nibbles(zero, "zero_points") : constant(zero, "zero_points")},
              attributes);
}

// The offsets in a shape that broadcasts against the values.
Name Translation::offsets_of(const Grid& grid, const Shape& values) {
  const int axis = grid.granularity.axis.value_or(0);
  if (grid.granularity.sharing == Sharing::Tensor) return constant(grid.offsets, "offsets");
  if (grid.granularity.sharing == Sharing::Channel) {
    const Shape along = along_axis(static_cast<int>(values.size()) - axis, 0, -1);
    return constant(reshape(grid.offsets, along), "offsets");
  }
  if (values[axis] < 0) fail("export_onnx", "offsets in groups along the batch cannot be exported");
  Shape groups(values[axis]);
  for (int64_t i = 0; i < values[axis]; ++i) groups[i] = i / grid.granularity.group_size;
  return node("Gather", {constant(grid.offsets, "offsets"), integers(groups)}, {{"axis", axis}});
}

// These stand behind fences. ONNX Runtime would drop a ReLU before them, or fuse them into kernels
// that lack their format or granularity and then fail to load.
Name Translation::decoded(const Name& codes, const Grid& grid, const Shape& values,
                          bool as_nibbles) {
  Name x = fence(linear_node("DequantizeLinear", codes, grid, as_nibbles));
  return grid.offsets.defined() ? node("Add", {x, offsets_of(grid, values)}) : x;
}

Name Translation::stored_codes(const Tensor& codes, const Grid& grid) {
  const bool as_nibbles = stores_nibbles(grid.format);
  return decoded(as_nibbles ? nibbles(codes, "codes") : constant(codes, "codes"), grid,
                 codes.shape(), as_nibbles);
}

Name Translation::on_any_grid(int index) {
  const Node& op = graph_.nodes[index];
  const Grid grid = plan_.grid_of(index);
  const Format& format = grid.format;
  Name x = value(op.inputs[0]);
  if (dtype(op.inputs[0]) == DType::Float32) {
    if (grid.offsets.defined()) x = node("Sub", {x, offsets_of(grid, shape(op.output))});
    x = linear_node("QuantizeLinear", fence(x), grid, false);
    if (format.is_integer() && format.highest() - format.lowest() < 255) {
      x = node("Clip", {x, scalar(format.lowest(), format.dtype()),
                        scalar(format.highest(), format.dtype())});
    }
  }
  return dtype(op.output) == DType::Float32 ? decoded(x, grid, shape(op.output), false) : x;
}

}  // namespace stepgrad::quant::onnx
