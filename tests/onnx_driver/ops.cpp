// Every built-in op, in float and between two quantizers, where a runtime may fuse it.
#include "autograd/onnx_ops.hpp"
#include "cases.hpp"
#include "support/named_op.hpp"

using namespace stepgrad;

namespace {

using X = const Tensor&;

void write_op(const std::string& name, const Forward& op) {
  const Tensor images = randn({5, 4, 7, 6});
  write_case(name, op, images);
  if (op(images).dtype() != DType::Float32) return;
  const Grid before = grid_of("uint8", 0.0231F, 120);
  const float step = std::max(max(abs(op(fake_quantize(images, before)))).item(), 1.0F) / 113.7F;
  const Grid after = grid_of("uint8", step, 125);
  write_case(name + "-quantized",
             [&](X x) { return fake_quantize(op(fake_quantize(x, before)), after); }, images,
             {step});
}

Tensor other(X x) { return concat({slice(x, 1, 1), slice(x, 1, 0, 1)}, 1); }

// Both axes of the result depend on the batch size.
Tensor gram(X x) { return matmul(flatten(x, 1), transpose(flatten(x, 1), 0, 1)); }

void write_elementwise() {
  const std::map<std::string, Tensor (*)(X)> functions = {
      {"relu", relu},       {"relu6", relu6},       {"sigmoid", sigmoid},
      {"tanh", tanh},       {"swish", swish},       {"hardswish", hardswish},
      {"gelu", gelu},       {"softplus", softplus}, {"exp", exp},
      {"abs", abs},         {"sign", sign},         {"floor", floor},
      {"round", round},     {"clone", clone},       {"hardsigmoid", hardsigmoid},
      {"erf", detail::erf}, {"ceil", detail::ceil}};
  for (const auto& [name, function] : functions) write_op(name, function);
  write_op("relu6_reached", [](X x) { return relu6(x * 4); });
  write_op("log", [](X x) { return log(abs(x) + 0.1); });
  write_op("sqrt", [](X x) { return sqrt(abs(x)); });
  write_op("clamp", [](X x) { return clamp(x, -0.5F, 0.7F); });
  write_op("clamp_open",
           [](X x) { return clamp(x, 0.2F, std::numeric_limits<float>::infinity()); });
  write_op("add", [](X x) { return x + slice(x, 1, 0, 1); });
  write_op("subtract", [](X x) { return x - other(x); });
  write_op("multiply", [](X x) { return x * slice(x, 3, 2, 3); });
  write_op("idle", [](X x) { return x * 1 + 0; });
  write_op("divide", [](X x) { return other(x) / (abs(x) + 1); });
  write_op("pow", [](X x) { return pow(abs(x) + 1, other(x)); });
  write_op("extremes", [](X x) { return minimum(x, 0.5) + maximum(x, other(x)); });
  write_op("where", [](X x) { return where(x > 0.3, x, slice(x, 1, 0, 1)); });
  write_op("equal", [](X x) { return round(x) == 1; });
  write_op("not_equal", [](X x) { return argmax(x, 1) != 2; });
  write_op("less", [](X x) { return round(x) < 1; });
  write_op("less_equal", [](X x) { return argmax(x, 1) <= argmax(other(x), 1); });
  write_op("greater", [](X x) { return (x > 0) > (other(x) > 0); });
  write_op("greater_equal", [](X x) { return round(x) >= 1; });
  for (const DType dtype :
       {DType::Float64, DType::Float16, DType::BFloat16, DType::Float8E4M3, DType::Float8E5M2,
        DType::Int64, DType::Int32, DType::Int16, DType::Int8, DType::UInt8, DType::Bool}) {
    write_op(fmt::format("cast_{}", to_string(dtype)),
             [=](X x) { return cast(cast(x * 200, dtype), DType::Float32); });
  }
}

void write_reductions() {
  write_op("softmax", [](X x) { return softmax(x, 1); });
  write_op("log_softmax", [](X x) { return log_softmax(x); });
  write_op("sum", [](X x) { return sum(x, {1, -1}); });
  write_op("mean", [](X x) { return mean(x); });
  write_op("min", [](X x) { return min(x, 0, {.keepdim = true}); });
  write_op("max", [](X x) { return max(x, {2, 3}); });
  write_op("argmax", [](X x) { return argmax(round(x), -2, {.keepdim = true}); });
  write_op("stddev", [](X x) { return stddev(x, {0, 2}); });
  write_op("stddev_by_sample", [](X x) { return stddev(x, {1, 3}); });
  write_op("group_norm", [](X x) { return group_norm(x, 2); });
  write_op("layer_norm", [](X x) { return layer_norm(x, {7, 6}); });
  const Tensor a = randn({4});
  const Tensor b = rand({4}) + 0.5;
  write_op("batch_norm", [&](X x) { return batch_norm(x, a, b, b, a, {.eps = 0.1F}); });
  write_op("batch_norm_bare", [&](X x) { return batch_norm(mean(x, {2, 3}), a, b); });
  write_op("batch_statistics",
           [&](X x) { return batch_norm(x, {}, {}, a, b, {.training = true}); });
  write_op("cross_entropy",
           [](X x) { return cross_entropy(x, argmax(other(x), 1), {Reduction::None}); });
  write_op("cross_entropy_weighted", [&](X x) {
    return cross_entropy(x, argmax(other(x), 1), {Reduction::Mean, 0.1F, b, 2});
  });
  write_op("integer_mean", [](X x) { return testing::integer_mean(x, {2, 3}); });
  write_op("binary_cross_entropy", [](X x) {
    return binary_cross_entropy(clamp(x, 0, 1), sigmoid(other(x)), {Reduction::None});
  });
}

void write_movers() {
  write_op("reshape", [](X x) { return reshape(x, {x.size(0), 2, -1}); });
  write_op("flatten", [](X x) { return flatten(x, 0, -2); });
  write_op("flatten_gram", [](X x) { return flatten(unsqueeze(gram(x), 1), -3, 1); });
  write_op("squeeze", [](X x) { return squeeze(unsqueeze(x, -2), 3); });
  write_op("permute", [](X x) { return permute(x, {2, 0, 3, 1}); });
  write_op("slice", [](X x) { return slice(slice(x, -1, -5, 100, 2), 0, 1); });
  write_op("concat", [](X x) { return concat({x, x}, 0); });
  write_op("pad_value", [](X x) { return pad(x, {1, 2}, {.value = 1.5F}); });
  for (const int mode : {0, 1, 2, 3}) {
    const PadOptions options{static_cast<PaddingMode>(mode)};
    write_op(fmt::format("pad_{}", mode), [=](X x) { return pad(x, {1, 2, 3, 0}, options); });
    write_op(fmt::format("crop_{}", mode), [=](X x) { return pad(x, {-3, 3, 1, -2}, options); });
  }
}

void write_repeats() {
  const Tensor table = randn({4, 6});
  write_op("expand", [](X x) { return expand(slice(x, 2, 0, 1), {2, -1, 4, 3, -1}); });
  write_op("expand_batch", [&](X x) {
    return concat({detail::expand_batch(table, x, {4, -1, -1}), x}, 2);
  });
  write_op("gather", [](X x) {
    return detail::gather(x, -1, tensor<int64_t>({5, -2, 0, 0}, {2, 2}));
  });
  write_op("gather_one", [](X x) { return detail::gather(x, 1, tensor<int16_t>({2}, {})); });
  write_op("embedding", [&](X x) { return detail::gather(table, 0, argmax(x, 1)); });
}

void write_resizes() {
  // From 14 to 16, a position that should be 7 comes out just below it.
  const detail::ResizeOptions down{.coordinates = detail::Coordinates::Asymmetric,
                                   .nearest = detail::Nearest::Floor};
  write_op("resize_rounded", [&](X x) {
    return detail::resize(concat({x, -x}, 2), {{2, 16}}, down);
  });
  write_op("upsample_rounded", [](X x) { return interpolate(concat({x, -x}, 2), {16, 6}); });
  for (const InterpolationMode mode : {InterpolationMode::Nearest, InterpolationMode::Linear}) {
    const std::string kind = mode == InterpolationMode::Linear ? "linear" : "nearest";
    write_op("upsample_" + kind, [=](X x) { return interpolate(x, {14, 18}, {mode}); });
    write_op("upsample_1d_" + kind, [=](X x) { return interpolate(flatten(x, 2), {54}, {mode}); });
    write_op("upsample_3d_" + kind, [=](X x) {
      return interpolate(unsqueeze(x, 1), {6, 9, 5}, {mode});
    });
    for (const int coordinates : {0, 1, 2, 3, 4}) {
      for (int nearest = 0; nearest < (mode == InterpolationMode::Linear ? 1 : 4); ++nearest) {
        const detail::ResizeOptions options{mode, static_cast<detail::Coordinates>(coordinates),
                                            static_cast<detail::Nearest>(nearest)};
        const std::string name = fmt::format("resize_{}_{}_{}", kind, coordinates, nearest);
        write_op(name, [=](X x) { return detail::resize(x, {{2, 10}, {-1, 4}}, options); });
        // With a scale, ONNX Runtime does not align the corners as ONNX says.
        if (options.coordinates == detail::Coordinates::AlignCorners) continue;
        write_op(name + "_scaled", [=](X x) {
          return detail::resize(x, {{2, 11, 1.7F}, {3, 3, 0.6F}}, options);
        });
      }
    }
  }
}

void write_pools() {
  write_op("pool_1d", [](X x) { return avg_pool1d(max_pool1d(flatten(x, 2), 3), 3, {2, 1}); });
  write_op("integer_avg_pool", [](X x) { return testing::integer_avg_pool2d(x, 3, false); });
  write_op("integer_global_pool", [](X x) { return testing::integer_adaptive_avg_pool2d(x, 1); });
  write_op("max_pool", [](X x) { return max_pool2d(x, {3, 2}, {2, {1, 0}, {1, 2}}); });
  write_op("max_pool_padded", [](X x) { return max_pool2d(pad(x, {1, 1, 1, 1}), 2); });
  write_op("avg_pool_padded", [](X x) {
    return avg_pool2d(pad(x, {1, 1, 1, 1}), 3, {2, 1, false, false});
  });
  write_op("max_pool_ceil_mixed", [](X x) { return max_pool2d(x, {2, 3}, {2, 1, 1, true}); });
  // With a kernel of 2, the last window would start in the padding and is dropped.
  for (const int kernel : {2, 3}) {
    write_op(fmt::format("max_pool_ceil_{}", kernel), [=](X x) {
      return max_pool2d(x, kernel, {2, 1, 1, true});
    });
    for (const int flags : {0, 1, 2, 3}) {
      write_op(fmt::format("avg_pool_{}_{}", kernel, flags), [=](X x) {
        return avg_pool2d(x, kernel, {2, 1, flags / 2 == 1, flags % 2 == 1});
      });
    }
  }
  for (const Pair size : {Pair(1), Pair(3, 2), Pair(9, 4)}) {
    write_op(fmt::format("adaptive_avg_{}", size.h),
             [=](X x) { return adaptive_avg_pool2d(x, size); });
    write_op(fmt::format("adaptive_max_{}", size.h),
             [=](X x) { return adaptive_max_pool2d(x, size); });
  }
}

void write_products(const std::string& kind, const Forward& weigh) {
  const Tensor kernel = randn({4, 2, 3, 2});
  const Tensor line = randn({4, 4, 3});
  const Tensor matrix = randn({4, 6});
  const Tensor column = randn({4, 1});
  const Tensor bias = randn({4});
  const Tensor gamma = tensor<float>({1.5, -0.5, 0.7, -2});
  const auto norm = [&](X x) { return batch_norm(x, bias, abs(gamma), gamma, bias); };
  const Conv2dOptions uneven{{2, 1}, Padding::uneven({1, 0}, {2, 1}), {1, 2}, 2};
  const ConvTranspose2dOptions spread{{2, 3}, {1, 0}, {1, 2}, 2, true, {2, 1}};
  write_op(kind + "conv", [&](X x) { return conv2d(x, weigh(kernel), bias, uneven); });
  write_op(kind + "conv_norm",
           [&](X x) { return relu(norm(conv2d(x, weigh(kernel), bias, uneven))); });
  write_op(kind + "conv_fork", [&](X x) {
    const Tensor y = conv2d(x, weigh(kernel), {}, uneven);
    return norm(y) + y;
  });
  write_op(kind + "conv_reflect", [&](X x) {
    return conv2d(x, weigh(kernel), {},
                  {.padding = 1, .groups = 2, .padding_mode = PaddingMode::Reflect});
  });
  write_op(kind + "conv1d",
           [&](X x) { return conv1d(flatten(x, 2), weigh(line), bias, {.padding = 1}); });
  write_op(kind + "transposed",
           [&](X x) { return norm(conv_transpose2d(x, weigh(kernel), bias, spread)); });
  write_op(kind + "transposed_wide", [&](X x) {
    return conv_transpose2d(x, weigh(kernel), bias,
                            {.padding = 3, .output_padding = 1, .groups = 2, .dilation = 2});
  });
  write_op(kind + "linear",
           [&](X x) { return norm(linear(flatten(x, 0, 2), weigh(matrix), bias)); });
  write_op(kind + "linear_rank4", [&](X x) { return norm(linear(x, weigh(matrix), bias)); });
  write_op(kind + "linear_vector", [&](X x) { return linear(mean(x, {0, 1, 2}), weigh(matrix)); });
  write_op(kind + "linear_gram",
           [&](X x) { return linear(unsqueeze(gram(x), 2), weigh(column), bias); });
  write_op(kind + "moving_bias", [&](X x) { return linear(x, weigh(matrix), mean(x, {0, 2, 3})); });
  write_op(kind + "matmul", [&](X x) { return matmul(reshape(x, {-1, 4}), weigh(matrix)) + 0.3; });
}

struct SeveralValues : nn::Layer {
  Tensors forward_many(const Tensors& in) override {
    const Tensor y = in[0] * cast(in[1], DType::Float32);
    return {y, in[1], y, ones({2})};
  }
};

}  // namespace

void write_ops() {
  write_elementwise();
  write_reductions();
  write_movers();
  write_repeats();
  write_resizes();
  write_pools();
  write_products("float_", [](X w) { return w; });
  write_products("int4_", [](X w) { return fake_quantize(w, grid_of("int4", 0.3F)); });
  write_op("moving_weight", [](X x) { return linear(x, mean(x, {0, 1})); });
  for (const char* format : {"int3", "uint8", "e4m3"}) {
    const Grid grid = grid_of(format, 0.3F);
    write_op(fmt::format("codes_{}", format),
             [&](X x) { return dequantize(quantize(x, grid), grid); });
  }
  write_op("quantize", [](X x) { return quantize(x, grid_of("int4", 0.2F, -1)); });
  SeveralValues several;
  write_layer("several", several, {randn({5, 3}), reshape(arange(5, DType::Int64), {5, 1})});
}
