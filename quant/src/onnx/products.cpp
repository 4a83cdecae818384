// Convolutions and linear layers, with the BatchNorm behind them folded in.
#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>

#include "onnx/integer_operands.hpp"
#include "onnx/translation.hpp"

namespace stepgrad::quant::onnx {

using namespace detail;

namespace {

constexpr const char* kLinear = "linear";

// Whether a convolution has one window, which is the whole image.
bool is_dense(const ProductSizes& sizes) {
  const kernels::ConvGeometry& g = sizes.geometry;
  return sizes.output.size() == 4 && sizes.channel_axis == 1 && g.groups == 1 &&
         g.kernel == g.input && g.padded() == g.input;
}

Name per_channel_codes(Writer& out, const Tensor& codes, const Tensor& scales, int zero,
                       bool as_nibbles, const std::string& role) {
  const auto stored = [&](const Tensor& x, const std::string& name) {
    return as_nibbles ? out.nibbles(x, name) : out.constant(x, name);
  };
  return out.node("DequantizeLinear",
                  {stored(codes, role), out.constant(scales, role + "_scales"),
                   stored(full(scales.shape(), zero, codes.dtype()), role + "_zero_points")},
                  {{"axis", 0}});
}

}  // namespace

// The value `output` is product * gain + bias. An absent tensor has no effect.
struct Translation::Folded {
  const ProductSizes& sizes;
  int output;
  Tensor gain;
  Tensor bias;
};

Translation::Folded Translation::fold(int index) {
  const Operands& operands = plan_.products.at(index);
  const int output = graph_.nodes[index].output;
  if (operands.folds.empty() || analysis_.only_consumer(output) == kNone)
    return {operands.sizes, output, {}, plan_.constants_of(index)[2]};
  const Operands::Fold& norm = operands.folds[0];
  absorbed_[norm.node] = true;
  return {operands.sizes, graph_.nodes[norm.node].output, tensor(norm.gains),
          tensor(norm.scaling.shift)};
}

Name Translation::float_weight(const Node& op, const Folded& folded) {
  const Tensor& gain = folded.gain;
  const int id = op.inputs[1];
  if (!gain.defined()) return fenced(id);
  Shape along = along_axis(rank(id), 0, -1);
  Tensor gains = gain;
  if (folded.sizes.transposed) {
    // The weight is [in, out / groups, ...], where each row has the outputs of its group.
    const int64_t groups = folded.sizes.geometry.groups;
    along[1] = shape(id)[1];
    gains = reshape(gain, {groups, 1, -1}) * ones({shape(id)[0] / groups, 1});
  }
  gains = reshape(gains, along);
  if (!Coded::of(plan_.constants[id])) return constant(plan_.constants[id] * gains, "weight");
  return node("Mul", {value(id), constant(gains, "gain")});
}

// Nothing unless both operands suit an integer kernel. `rows` is the input as the product reads it.
std::optional<Name> Translation::integer_product(const Node& op, const Folded& folded,
                                                 const Bytes& rows) {
  const auto& [sizes, output, gain, bias] = folded;
  const bool is_linear = op.op == kLinear;
  if (sizes.transposed || analysis_.varies(op.inputs[1]) || analysis_.varies(op.inputs[2]))
    return std::nullopt;
  const auto coded = Coded::of(plan_.constants[op.inputs[1]]);
  const bool as_nibbles = coded && stores_nibbles(coded->grid.format);
  const auto weight = coded ? integer_weight(*coded, gain, as_nibbles ? 8 : 128) : std::nullopt;
  if (!weight) return std::nullopt;

  // ONNX Runtime runs a convolution on integers only if it ends in codes, and int4 never.
  const std::optional<Grid>& grid = rounded_to_[output];
  const bool may_fuse = is_linear || grid;
  const auto [codes, scales, whole_bias] = bias.defined() && may_fuse && !as_nibbles
                                               ? with_bias(*weight, rows.step, bias, grid)
                                               : *weight;
  const int zero = max(abs(codes)).item() > kSafeWeight ? 128 : 0;
  const Tensor stored = cast(reshape(codes + zero, is_linear ? codes.shape() : shape(op.inputs[1])),
                             zero == 0 ? DType::Int8 : DType::UInt8);
  Names operands = {dequantized(rows),
                    per_channel_codes(*this, stored, scales, zero, as_nibbles, "weight")};
  if (whole_bias.defined()) {
    operands.push_back(per_channel_codes(*this, whole_bias, scales * rows.step, 0, false, "bias"));
  } else if (bias.defined() && may_fuse) {
    // As an operand, ONNX Runtime would round it.
    return node("Add", {written(op, operands),
                        constant(is_linear ? bias : reshape(bias, {-1, 1, 1}), "bias")});
  } else if (bias.defined()) {
    operands.push_back(constant(bias, "bias"));
  }
  return written(op, operands);
}

// A linear layer runs on integers even if its result stays in float, as a convolution does not.
std::optional<Name> Translation::as_linear(Node op, const Folded& folded, Bytes image) {
  op.op = kLinear;
  image.codes = node("Reshape", {image.codes, integers({0, -1})});
  const std::optional<Name> y = integer_product(op, folded, image);
  if (!y) return std::nullopt;
  return node("Reshape", {*y, integers({0, -1, 1, 1})});
}

void Translation::product(int index) {
  const Node& op = graph_.nodes[index];
  const Folded folded = fold(index);
  const int input = op.inputs[0];
  const bool reshapes = rank(op.inputs[1]) == 2 && rank(input) != 2;
  std::optional<Bytes> codes = bytes_[input];
  const Name x = codes ? codes->codes : value(input);
  Name rows = reshapes ? node("Reshape", {x, integers({-1, shape(op.inputs[1])[1]})}) : x;
  std::optional<Name> y;
  if (codes) {
    codes->codes = rows;
    y = is_dense(folded.sizes) && !rounded_to_[folded.output] ? as_linear(op, folded, *codes)
                                                              : integer_product(op, folded, *codes);
    // Without the fence, ONNX Runtime would quantize a float weight.
    if (!y) rows = fence(dequantized(*codes));
  }
  if (!y) {
    Names operands = {rows, float_weight(op, folded)};
    if (folded.bias.defined()) operands.push_back(constant(folded.bias, "bias"));
    if (analysis_.varies(op.inputs[2])) operands.push_back(value(op.inputs[2]));
    y = written(op, operands);
  }
  const int output = folded.output;
  names_[output] = reshapes ? reshaped(*y, shape(output), rank(output) - 1, x) : *y;
}

}  // namespace stepgrad::quant::onnx
