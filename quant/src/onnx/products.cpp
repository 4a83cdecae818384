// Convolutions and linear layers, with the BatchNorm behind them folded in.
#include <cmath>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>

#include "autograd/coded.hpp"
#include "onnx/translation.hpp"

namespace stepgrad::quant::onnx {

using namespace detail;

namespace {

// Without VNNI, x86 kernels add two uint8 x int8 products in a saturating int16, which holds them
// only for weights up to this. Their uint8 x uint8 kernels are exact.
constexpr float kSafeWeight = 64;
// Half of int32 is for the bias, and half for the sum.
constexpr float kLargestBias = 0x1p30F;
// A channel with neither gain nor bias still needs a scale that can be divided by.
constexpr float kSmallestScale = 1e-20F;

// A weight as whole numbers around 0, in floats, and a scale for each output channel.
struct IntegerWeight {
  Tensor codes;
  Tensor scales;
};

// Nothing unless the weight fits an integer kernel, with codes in [-half, half).
std::optional<IntegerWeight> integer_weight(const Coded& weight, const Tensor& gain, float half) {
  const Grid& grid = weight.grid;
  if (!weight.is_linear() || (!weight.has_one_step() && grid.granularity != per_channel(0)))
    return std::nullopt;
  Tensor codes = cast(flatten(weight.codes, 1), DType::Float32);
  if (grid.zero_points.defined()) codes = codes - reshape(grid.zero_points, {-1, 1});
  if (min(codes).item() < -half || max(codes).item() >= half) return std::nullopt;

  const Tensor scales = grid.scales * (gain.defined() ? gain : ones({codes.size(0)}));
  // Some runtimes refuse a negative scale, so the codes take the sign if their negatives fit.
  const Tensor signs = where(min(codes, 1) > -half, where(scales < 0, -1, 1), 1);
  return IntegerWeight{codes * unsqueeze(signs, 1), scales * signs};
}

// An integer kernel counts the bias in units of input step * scale. This makes that unit as fine
// as the codes allow without saturation, and coarse enough for the bias to fit.
void suit_to_bias(IntegerWeight& weight, float input_step, const Tensor& bias) {
  std::vector<float> factors = max(abs(weight.codes), 1).to_vector();
  for (float& factor : factors) {
    const float peak = std::max(factor, 1.0F);
    for (factor = 1; 2 * factor * peak <= kSafeWeight;) factor *= 2;
  }
  const Tensor fine = weight.scales / tensor(factors);
  const Tensor least = maximum(abs(bias) / kLargestBias / input_step, kSmallestScale);
  const Tensor scales = where(abs(fine) < least, least, fine);
  weight = {round(weight.codes * unsqueeze(weight.scales / scales, 1)), scales};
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

Name product_node(Writer& out, const Node& op, const Names& operands) {
  if (op.op == "linear") return out.node("Gemm", operands, {{"transB", 1}});
  const auto pair = [&](const char* name) { return attribute<Shape>(op, name); };
  Attributes attributes = {{"strides", pair("stride")},
                           {"dilations", pair("dilation")},
                           {"group", attribute(op, "groups")}};
  if (op.op == "conv2d") {
    attributes["pads"] = joined(pair("pad_before"), pair("pad_after"));
    return out.node("Conv", operands, attributes);
  }
  attributes["pads"] = joined(pair("padding"), pair("padding"));
  attributes["output_padding"] = pair("output_padding");
  return out.node("ConvTranspose", operands, attributes);
}

}  // namespace

// The value `output` is product * gain + bias. An absent tensor has no effect.
struct Translation::Folded {
  int output;
  Tensor gain;
  Tensor bias;
};

Translation::Folded Translation::fold(const Node& op) {
  const auto operand = [&](const Node& of, int place, const Tensor& absent) {
    return of.inputs[place] == Graph::kAbsent ? absent : model_.constants[of.inputs[place]];
  };
  const auto has_fixed_operands = [&](const Node& of) {
    return std::none_of(of.inputs.begin() + 1, of.inputs.end(),
                        [&](int id) { return model_.varies(id); });
  };
  Folded alone{op.output, {}, operand(op, 2, {})};
  const int next = model_.only_consumer(op.output);
  if (next == Analysis::kNone || (op.op == "linear" && rank(op.output) != 2)) return alone;
  const Node& norm = model_.graph.nodes[next];
  if (norm.op != "batch_norm" || attribute(norm, "batch_statistics") != 0 ||
      !has_fixed_operands(op) || !has_fixed_operands(norm)) {
    return alone;
  }
  absorbed_[next] = true;
  const Tensor zero = zeros({shape(op.output)[1]});
  const Tensor one = zero + 1;
  const Tensor gain =
      operand(norm, 1, one) / sqrt(operand(norm, 4, one) + attribute<double>(norm, "eps"));
  return {norm.output, gain,
          (operand(op, 2, zero) - operand(norm, 3, zero)) * gain + operand(norm, 2, zero)};
}

Name Translation::float_weight(const Node& op, const Tensor& gain) {
  const int id = op.inputs[1];
  if (!gain.defined()) return fenced(id);
  Shape along(rank(id), 1);
  along[0] = -1;
  Tensor gains = gain;
  if (op.op == "conv_transpose2d") {
    // The weight is [in, out / groups, ...], where each row has the outputs of its group.
    const int64_t groups = attribute(op, "groups");
    along[1] = shape(id)[1];
    gains = reshape(gain, {groups, 1, -1}) * ones({shape(id)[0] / groups, 1});
  }
  gains = reshape(gains, along);
  if (!Coded::of(model_.constants[id])) return constant(model_.constants[id] * gains, "weight");
  return node("Mul", {value(id), constant(gains, "gain")});
}

void Translation::product(const Node& op) {
  const auto [output, gain, bias] = fold(op);
  const int input = op.inputs[0];
  const int weight_id = op.inputs[1];
  const bool is_linear = op.op == "linear";
  const bool reshapes = is_linear && rank(input) != 2;
  const auto rows = [&](const Name& x) {
    return reshapes ? node("Reshape", {x, integers({-1, shape(weight_id)[1]})}) : x;
  };
  const auto coded = model_.varies(weight_id) ? nullptr : Coded::of(model_.constants[weight_id]);
  const bool as_nibbles = coded && stores_nibbles(coded->grid.format);
  std::optional<Bytes> x = bytes_[input];
  std::optional<IntegerWeight> weight;
  if (x && coded && op.op != "conv_transpose2d" && !model_.varies(op.inputs[2]))
    weight = integer_weight(*coded, gain, as_nibbles ? 8 : 128);

  Name y;
  Name whole_input;
  if (x && weight) {
    whole_input = x->codes;
    x->codes = rows(x->codes);
    if (bias.defined() && !as_nibbles) suit_to_bias(*weight, x->step, bias);
    const int zero = max(abs(weight->codes)).item() > kSafeWeight ? 128 : 0;
    const Tensor codes = cast(weight->codes + zero, zero == 0 ? DType::Int8 : DType::UInt8);
    Names operands = {dequantized(*x),
                      per_channel_codes(*this, reshape(codes, shape(weight_id)), weight->scales,
                                        zero, as_nibbles, "weight")};
    // A convolution runs on integers only if it ends in codes; otherwise its bias need not be
    // rounded. For int4 it is added afterwards, or ONNX Runtime would round it, and coarsely.
    if (bias.defined() && !as_nibbles && (is_linear || only_quantized_[output])) {
      const Tensor units = weight->scales * x->step;
      operands.push_back(per_channel_codes(*this, cast(round(bias / units), DType::Int32), units, 0,
                                           false, "bias"));
    } else if (bias.defined() && !as_nibbles) {
      operands.push_back(constant(bias, "bias"));
    }
    y = product_node(*this, op, operands);
    if (bias.defined() && as_nibbles)
      y = node("Add", {y, constant(is_linear ? bias : reshape(bias, {-1, 1, 1}), "bias")});
  } else {
    whole_input = fenced(input);
    Names operands = {rows(whole_input), float_weight(op, gain)};
    if (bias.defined()) operands.push_back(constant(bias, "bias"));
    if (model_.varies(op.inputs[2])) operands.push_back(value(op.inputs[2]));
    y = product_node(*this, op, operands);
  }
  names_[output] = reshapes ? reshaped(y, shape(output), rank(output) - 1, whole_input) : y;
}

}  // namespace stepgrad::quant::onnx
