// Quantizers: as uint8 where runtimes have integer kernels, and in a general form for the rest.
#include <cmath>

#include <stepgrad/autograd/shape.hpp>

#include "core/fail.hpp"
#include "onnx/translation.hpp"

namespace stepgrad::quant::onnx {

using namespace detail;

void Translation::plan_quantizer(int index) {
  const std::vector<Node>& nodes = model_.graph.nodes;
  if (nodes[index].op != "fake_quantize" || !model_.varies(nodes[index].output)) return;
  const Grid grid = model_.grid_of(index);
  if (!grid.format.is_integer() || grid.granularity != per_tensor() || grid.offsets.defined())
    return;
  // Rounding keeps the order of values, so it may come first. A product is fused only if it does.
  std::vector<int>& chain = overtaken_[index] = {index};
  for (int x = nodes[index].inputs[0]; model_.only_consumer(x) != Analysis::kNone;) {
    rounded_to_[x] = grid;
    const int before = model_.producer[x];
    if (before == Analysis::kNone) break;
    const Node& op = nodes[before];
    if (!moves(op) && op.op != "relu" && op.op != "relu6") break;
    absorbed_[before] = true;
    chain.push_back(before);
    x = op.inputs[0];
  }
  std::ranges::reverse(chain);
}

Bytes Translation::to_bytes(int index) {
  const std::vector<Node>& nodes = model_.graph.nodes;
  const std::vector<int>& chain = overtaken_.at(index);
  const int head = nodes[chain[0]].inputs[0];
  const Grid grid = model_.grid_of(index);
  const float lift = -grid.format.lowest();
  const float step = grid.scales.item();
  const float zero = lift + (grid.zero_points.defined() ? grid.zero_points.item() : 0);

  const std::optional<Bytes>& before = bytes_[head];
  const bool same_grid = before && before->step == step && before->zero == static_cast<int>(zero);
  Bytes x =
      same_grid
          ? *before
          : Bytes{node("QuantizeLinear", {value(head), scalar(step), scalar(zero, DType::UInt8)}),
                  step, static_cast<int>(zero)};
  int low = x.low;
  float high = std::min(grid.format.highest() + lift, static_cast<float>(x.high));
  for (const int link : chain) {
    const Node& op = nodes[link];
    if (moves(op)) x = moved(op, x);
    if (op.op == "relu" || op.op == "relu6") low = x.zero;
    if (op.op == "relu6") high = std::min(high, std::nearbyint(6 / step) + zero);
  }
  if (low != x.low || static_cast<int>(high) != x.high)
    return clipped(x, low, static_cast<int>(high));

  // ONNX Runtime merges two quantizers into one if it can drop all that is between them, such as a
  // product with 1. An idle Clip prevents that; the ops that mix values need none.
  const auto mixes = [&](const Node& op) {
    return op.op == "conv2d" || op.op == "linear" || op.op == "batch_norm" ||
           (op.op == "add" && model_.varies(op.inputs[0]) && model_.varies(op.inputs[1]));
  };
  const int source = model_.producer[head];
  return same_grid || source == Analysis::kNone || mixes(nodes[source]) ? x
                                                                        : clipped(x, x.low, x.high);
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
    Shape along(values.size() - axis, 1);
    along[0] = -1;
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
  const Node& op = model_.graph.nodes[index];
  const Grid grid = model_.grid_of(index);
  const Format& format = grid.format;
  Name x = value(op.inputs[0]);
  if (op.op != "dequantize") {
    if (grid.offsets.defined()) x = node("Sub", {x, offsets_of(grid, shape(op.output))});
    x = linear_node("QuantizeLinear", fence(x), grid, false);
    if (format.is_integer() && format.highest() - format.lowest() < 255) {
      x = node("Clip", {x, scalar(format.lowest(), format.dtype()),
                        scalar(format.highest(), format.dtype())});
    }
  }
  return op.op == "quantize" ? x : decoded(x, grid, shape(op.output), false);
}

}  // namespace stepgrad::quant::onnx
