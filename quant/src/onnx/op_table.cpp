// Each op as one ONNX node or a few. Quantizers have a file of their own.
#include <cmath>

#include "core/dtype_table.hpp"
#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "onnx/translation.hpp"

namespace stepgrad::quant::onnx {

using namespace detail;

namespace {

// Two lists of an attribute as one, as ONNX wants the padding before and after.
Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// An op that is being written.
struct OpWriter {
  Translation& out;
  const Node& op;
  const char* name;  // The ONNX op of its row in the table.
  Names in;
  std::optional<int> zero = std::nullopt;  // The code for 0, if `in` holds codes.

  Name operator()(const char* type, const Names& inputs, const Attributes& attributes = {}) const {
    return out.node(type, inputs, attributes);
  }
  int64_t number(const char* key) const { return std::get<int64_t>(op.attributes.at(key)); }
  double real(const char* key) const { return std::get<double>(op.attributes.at(key)); }
  const Shape& list(const char* key) const { return std::get<Shape>(op.attributes.at(key)); }
  const Shape& shape() const { return out.shape(op.inputs[0]); }
  DType dtype(int place = 0) const { return out.dtype(op.inputs[place]); }
  Name cast(const Name& x, DType to) const {
    return out.node("Cast", {x}, {{"to", type_code(to)}});
  }
  Name clip(const Name& x, double low, double high, DType type = DType::Float32) const {
    return out.node("Clip", {x, out.scalar(low, type), out.scalar(high, type)});
  }
  Name reduce(const char* type, const Name& x, const Shape& axes, int64_t keep) const {
    return out.node(type, axes.empty() ? Names{x} : Names{x, out.integers(axes)},
                    {{"keepdims", keep}});
  }
  Name slice(const Name& x, int64_t axis, int64_t begin, int64_t end, int64_t step = 1) const {
    return out.node("Slice", {x, out.integers({begin}), out.integers({end}), out.integers({axis}),
                              out.integers({step})});
  }
};

Name direct(const OpWriter& c) { return c(c.name, c.in); }
Name with_axis(const OpWriter& c) { return c(c.name, c.in, {{"axis", c.number("axis")}}); }
Name with_axes(const OpWriter& c) {
  return c(c.name, {c.in[0], c.out.integers({c.number("axis")})});
}
Name relu6(const OpWriter& c) { return c.clip(c.in[0], 0, 6); }
Name swish(const OpWriter& c) { return c("Mul", {c.in[0], c("Sigmoid", c.in)}); }
Name hardsigmoid(const OpWriter& c) {
  return c("HardSigmoid", c.in, {{"alpha", 1.0 / 6}, {"beta", 0.5}});
}
Name write_reshape(const OpWriter& c) {
  return c("Reshape", {c.in[0], c.out.integers(c.list("shape"))});
}
Name clamp(const OpWriter& c) { return c.clip(c.in[0], c.real("low"), c.real("high")); }

Name permute(const OpWriter& c) {
  return c.list("axes").empty() ? c.in[0] : c("Transpose", c.in, {{"perm", c.list("axes")}});
}

Name flatten(const OpWriter& c) {
  const int64_t first = c.number("first");
  return c.out.reshaped(c.in[0], c.out.shape(c.op.output),
                        first < 0 ? first + std::ssize(c.shape()) : first, c.in[0]);
}

Name slice(const OpWriter& c) {
  return c.slice(c.in[0], c.number("axis"), c.number("begin"), c.number("end"), c.number("step"));
}

// ONNX broadcasts both ways, so there a 1 keeps a size.
Name sizes_to_expand(const OpWriter& c) {
  Shape sizes = c.list("shape");
  std::ranges::replace(sizes, -1, 1);
  return c.out.integers(sizes);
}

Name expand(const OpWriter& c) { return c("Expand", {c.in[0], sizes_to_expand(c)}); }

Name expand_batch(const OpWriter& c) {
  const Name batch = c("Shape", {c.in[1]}, {{"end", 1}});
  return c("Expand", {c.in[0], c("Concat", {batch, sizes_to_expand(c)}, {{"axis", 0}})});
}

Name gather(const OpWriter& c) {
  const Name indices = c.dtype(1) == DType::Int64 ? c.in[1] : c.cast(c.in[1], DType::Int64);
  return c("Gather", {c.in[0], indices}, {{"axis", c.number("axis")}});
}

// A scale for every axis is the form that most runtimes know, but it cannot give every size.
Name resize(const OpWriter& c) {
  Attributes attributes = {{"mode", c.op.attributes.at("mode")},
                           {"coordinate_transformation_mode", c.op.attributes.at("coordinates")},
                           {"nearest_mode", c.op.attributes.at("nearest")}};
  Shape axes = c.list("axes");
  std::vector<float> scales(c.shape().size(), 1);
  bool scales_suffice = true;
  bool sizes_suffice = true;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i] < 0) axes[i] += std::ssize(scales);
    const auto before = static_cast<double>(c.shape()[axes[i]]);
    const auto after = static_cast<double>(c.list("sizes")[i]);
    const double given = c.real(fmt::format("scale_{}", i).c_str());
    const float scale = scales[axes[i]] = static_cast<float>(given > 0 ? given : after / before);
    const double length = static_cast<float>(scale * before);
    scales_suffice &= before > 0 && (given > 0 ? std::floor(length) : scale * before) == after;
    sizes_suffice &= given == 0;
  }
  if (scales_suffice)
    return c("Resize", {c.in[0], "", c.out.constant(tensor(scales), "scales")}, attributes);
  if (!sizes_suffice)
    fail(c.op.op, "ONNX export needs each size to be the old one times its scale, rounded down");
  // ONNX Runtime's changes of layout fail on a list of axes, so every axis gets a size.
  Names sizes;
  for (int64_t axis = 0; axis < std::ssize(scales); ++axis) {
    const int64_t size = c.out.shape(c.op.output)[axis];
    sizes.push_back(size >= 0 ? c.out.integers({size})
                              : c("Shape", {c.in[0]}, {{"start", axis}, {"end", axis + 1}}));
  }
  return c("Resize", {c.in[0], "", "", c("Concat", sizes, {{"axis", 0}})}, attributes);
}

Name pad(const OpWriter& c) {
  static const std::map<std::string, std::string> modes = {{"constant", "constant"},
                                                           {"reflect", "reflect"},
                                                           {"replicate", "edge"},
                                                           {"circular", "wrap"}};
  const std::string& mode = modes.at(std::get<std::string>(c.op.attributes.at("mode")));
  const Shape& amounts = c.list("amounts");
  const size_t rank = c.shape().size();
  Shape added(2 * rank);
  Shape cropped(2 * rank);
  for (size_t i = 0; i < amounts.size(); ++i)
    (amounts[i] < 0 ? cropped : added)[i % 2 * rank + rank - 1 - i / 2] = amounts[i];
  const auto crop = [&](const Name& x) {
    return cropped == Shape(2 * rank) ? x : c("Pad", {x, c.out.integers(cropped)});
  };
  const auto extend = [&](const Name& x) {
    const Name fill =
        c.zero ? c.out.scalar(*c.zero, DType::UInt8) : c.out.scalar(c.real("value"), c.dtype());
    return c("Pad", {x, c.out.integers(added), fill}, {{"mode", mode}});
  };
  // Circular padding repeats what cropping leaves; the other modes see the whole axis.
  return mode == "wrap" ? extend(crop(c.in[0])) : crop(extend(c.in[0]));
}

Name write_cast(const OpWriter& c) {
  const DType to = c.out.dtype(c.op.output);
  if (row_of(to).floating || to == DType::Bool || to == DType::Int64) return c.cast(c.in[0], to);
  // ONNX's Cast does not saturate.
  const double count = std::exp2(8 * size_of(to));
  const double low = to == DType::UInt8 ? 0 : -count / 2;
  return c.cast(c.clip(c.cast(c.in[0], DType::Float64), low, low + count - 1, DType::Float64), to);
}

Name compare(const OpWriter& c) {
  if (c.dtype(0) == c.dtype(1) && (c.dtype() == DType::Float32 || c.dtype() == DType::Int64))
    return direct(c);
  return c(c.name, {c.cast(c.in[0], DType::Float64), c.cast(c.in[1], DType::Float64)});
}

Name not_equal(const OpWriter& c) { return c("Not", {compare(c)}); }

Name reduce(const OpWriter& c) {
  return c.reduce(c.name, c.in[0], c.list("axes"), c.number("keepdim"));
}

Name argmax(const OpWriter& c) {
  return c("ArgMax", c.in, {{"axis", c.list("axes")[0]}, {"keepdims", c.number("keepdim")}});
}

Name squared_deviations(const OpWriter& c, const Shape& axes) {
  const Name centered = c("Sub", {c.in[0], c.reduce("ReduceMean", c.in[0], axes, 1)});
  return c("Mul", {centered, centered});
}

Name stddev(const OpWriter& c) {
  const Shape& axes = c.list("axes");
  const Name total = c.reduce("ReduceSum", squared_deviations(c, axes), axes, c.number("keepdim"));
  const Shape& result = c.out.shape(c.op.output);
  const Name count = std::ranges::count(c.shape(), -1) == std::ranges::count(result, -1)
                         ? c.out.scalar(Traits::count(c.shape()) / Traits::count(result))
                         : c.cast(c("Div", {c("Size", c.in), c("Size", {total})}), DType::Float32);
  const Name correction = c.out.scalar(static_cast<double>(c.number("correction")));
  return c("Sqrt", {c("Div", {total, c("Relu", {c("Sub", {count, correction})})})});
}

Name batch_norm(const OpWriter& c) {
  Names in = c.in;
  if (c.number("batch_statistics") != 0) {
    Shape axes = {0};
    for (int64_t axis = 2; axis < std::ssize(c.shape()); ++axis) axes.push_back(axis);
    in[3] = c.reduce("ReduceMean", in[0], axes, 0);
    in[4] = c.reduce("ReduceMean", squared_deviations(c, axes), axes, 0);
  }
  // Absent operands have no effect: the weight and the variance are 1, the bias and the mean 0.
  for (const int place : {1, 2, 3, 4}) {
    if (in[place].empty())
      in[place] = c.out.constant(full({c.shape()[1]}, place == 1 || place == 4 ? 1 : 0));
  }
  return c("BatchNormalization", in, {{"epsilon", c.real("eps")}});
}

Name linear(const OpWriter& c) { return c("Gemm", c.in, {{"transB", 1}}); }

template <bool kTransposed>
Name convolution(const OpWriter& c) {
  Attributes attributes = {{"strides", c.list("stride")},
                           {"dilations", c.list("dilation")},
                           {"group", c.number("groups")}};
  attributes["pads"] = kTransposed ? joined(c.list("padding"), c.list("padding"))
                                   : joined(c.list("pad_before"), c.list("pad_after"));
  if (kTransposed) attributes["output_padding"] = c.list("output_padding");
  return c(c.name, c.in, attributes);
}

template <bool kAverages>
Name pool(const OpWriter& c) {
  const bool ceil_mode = c.number("ceil_mode") != 0;
  Attributes attributes = {{"kernel_shape", c.list("kernel")},
                           {"strides", c.list("stride")},
                           {"pads", joined(c.list("padding"), c.list("padding"))},
                           {"ceil_mode", c.number("ceil_mode")}};
  if (kAverages) {
    attributes["count_include_pad"] = c.number("count_include_pad");
  } else {
    attributes["dilations"] = c.list("dilation");
  }
  // ONNX Runtime's integer average miscounts a window that hangs over the padding.
  Name y = c(c.name, {kAverages && ceil_mode ? c.out.fence(c.in[0]) : c.in[0]}, attributes);
  // In this opset, ceil_mode may add a last window that starts in the padding.
  for (const int64_t axis : {2, 3}) {
    const int64_t size = c.out.shape(c.op.output)[axis];
    if (ceil_mode &&
        size * c.list("stride")[axis - 2] >= c.shape()[axis] + c.list("padding")[axis - 2] &&
        size > 0)
      y = c.slice(y, axis, 0, size);
  }
  return y;
}

// Windows of uneven sizes are reduced one by one, first the rows and then the columns.
template <bool kAverages>
Name adaptive_pool(const OpWriter& c) {
  constexpr int64_t kMostWindows = 4096;
  // The global ops take no codes.
  if (c.list("output") == Shape{1, 1})
    return c.zero ? c.reduce("ReduceMax", c.in[0], {2, 3}, 1) : direct(c);
  Name x = c.in[0];
  for (const int64_t axis : {2, 3}) {
    const int64_t size = c.shape()[axis];
    const int64_t count = c.list("output")[axis - 2];
    if (size < 0) fail(c.op.op, "pooling along the batch cannot be exported to ONNX");
    if (count > kMostWindows) {
      fail(c.op.op, "ONNX export takes at most {} windows along an axis, not {}", kMostWindows,
           count);
    }
    Names windows;
    for (int64_t i = 0; i < count; ++i) {
      const Name window = c.slice(x, axis, i * size / count, ceil_div((i + 1) * size, count));
      windows.push_back(c.reduce(kAverages ? "ReduceMean" : "ReduceMax", window, {axis}, 1));
    }
    x = c("Concat", windows, {{"axis", axis}});
  }
  return x;
}

Name cross_entropy(const OpWriter& c) {
  return c("NegativeLogLikelihoodLoss", {c.in[0], c.cast(c.in[1], DType::Int64)},
           {{"reduction", "none"}});
}

Name binary_cross_entropy(const OpWriter& c) {
  const auto term = [&](const Name& p, const Name& target) {
    return c("Mul", {target, c("Max", {c("Log", {p}), c.out.scalar(-100)})});
  };
  const auto opposite = [&](const Name& p) { return c("Sub", {c.out.scalar(1), p}); };
  return c("Neg", {c("Add", {term(c.in[0], c.in[1]), term(opposite(c.in[0]), opposite(c.in[1]))})});
}

Name unsupported(const OpWriter& c) { fail(c.op.op, "the op cannot be exported to ONNX"); }

struct Row {
  std::string_view op;
  const char* name;
  Name (*write)(const OpWriter&) = direct;
  Codes codes = Codes::Dequantize;
};

constexpr Row kRows[] = {
    {"abs", "Abs"},
    {"adaptive_avg_pool2d", "GlobalAveragePool", adaptive_pool<true>},
    {"adaptive_max_pool2d", "GlobalMaxPool", adaptive_pool<false>},
    {"add", "Add", direct, Codes::Sum},
    {"argmax", "", argmax},
    {"avg_pool2d", "AveragePool", pool<true>},
    {"batch_norm", "", batch_norm},
    {"binary_cross_entropy", "", binary_cross_entropy},
    {"cast", "", write_cast},
    {"ceil", "Ceil"},
    {"clamp", "", clamp},
    {"concat", "Concat", with_axis},
    {"conv2d", "Conv", convolution<false>},
    {"conv_transpose2d", "ConvTranspose", convolution<true>},
    {"cross_entropy", "", cross_entropy},
    {"divide", "Div"},
    {"equal", "Equal", compare},
    {"erf", "Erf"},
    {"exp", "Exp"},
    {"expand", "", expand},
    {"expand_batch", "", expand_batch},
    {"flatten", "", flatten},
    {"floor", "Floor"},
    {"gather", "", gather},
    {"gelu", "Gelu"},
    {"greater", "Greater", compare},
    {"greater_equal", "GreaterOrEqual", compare},
    {"hardsigmoid", "", hardsigmoid},
    {"hardswish", "HardSwish"},
    {"integer_adaptive_avg_pool2d", "GlobalAveragePool", adaptive_pool<true>},
    {"integer_avg_pool2d", "AveragePool", pool<true>},
    {"integer_mean", "ReduceMean", reduce},
    {"less", "Less", compare},
    {"less_equal", "LessOrEqual", compare},
    {"linear", "", linear},
    {"log", "Log"},
    {"log_softmax", "LogSoftmax", with_axis},
    {"matmul", "MatMul", direct, Codes::Fence},
    {"max", "ReduceMax", reduce},
    {"max_pool2d", "MaxPool", pool<false>},
    {"maximum", "Max"},
    {"mean", "ReduceMean", reduce},
    {"min", "ReduceMin", reduce},
    {"minimum", "Min"},
    {"multiply", "Mul"},
    {"not_equal", "Equal", not_equal},
    {"pad", "", pad},
    {"permute", "", permute},
    {"pow", "Pow"},
    {"relu", "Relu"},
    {"relu6", "", relu6},
    {"reshape", "", write_reshape},
    {"resize", "", resize, Codes::Fence},
    {"round", "Round"},
    {"sigmoid", "Sigmoid"},
    {"sign", "Sign"},
    {"slice", "", slice},
    {"softmax", "Softmax", with_axis, Codes::Fence},
    {"softplus", "Softplus"},
    {"sqrt", "Sqrt"},
    {"squeeze", "Squeeze", with_axes},
    {"stddev", "", stddev},
    {"subtract", "Sub"},
    {"sum", "ReduceSum", reduce},
    {"swish", "", swish},
    {"tanh", "Tanh"},
    {"unsqueeze", "Unsqueeze", with_axes},
    {"where", "Where"},
};

Row row_for(const Node& op) {
  const Row* row = std::ranges::find(kRows, op.op, &Row::op);
  return row != std::end(kRows) ? *row : Row{op.op, "", unsupported};
}

}  // namespace

Codes Translation::use_of_codes(const Node& op) { return row_for(op).codes; }

bool Translation::moves(int index) const {
  const Traits& traits = plan_.inferred.traits[index];
  return traits.moves_codes || traits.selects;
}

Name Translation::written(const Node& op, Names operands, std::optional<int> zero) {
  const Row row = row_for(op);
  // A move is given its codes alone, without such operands as indices.
  while (zero && operands.size() < op.inputs.size())
    operands.push_back(value(op.inputs[operands.size()]));
  return row.write({*this, op, row.name, std::move(operands), zero});
}

Name Translation::plain(const Node& op) {
  Names operands;
  for (const int id : op.inputs)
    operands.push_back(use_of_codes(op) == Codes::Fence ? fenced(id) : value(id));
  return written(op, std::move(operands));
}

}  // namespace stepgrad::quant::onnx
