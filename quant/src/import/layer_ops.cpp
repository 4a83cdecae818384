// ONNX's products, pooling, normalization and resizing.
#include <algorithm>
#include <cmath>

#include <stepgrad/autograd/conv.hpp>
#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/normalization.hpp>
#include <stepgrad/autograd/pooling.hpp>

#include "autograd/onnx_ops.hpp"
#include "core/file_limits.hpp"
#include "core/parallel.hpp"
#include "import/node_reader.hpp"

namespace stepgrad::quant::importing {

using namespace detail;

namespace {

constexpr int64_t Pair::*kBothAxes[] = {&Pair::h, &Pair::w};

// A line is an image of one row.
Tensor as_image(X x) {
  if (x.rank() != 3 && x.rank() != 4)
    refuse("it is supported in one and two dimensions, not for shape {}", to_string(x.shape()));
  return x.rank() == 3 ? unsqueeze(x, 2) : x;
}

Tensor like_input(C c, X image) { return c[0].rank() == 3 ? squeeze(image, 2) : image; }

// Group `index` of an attribute that has `groups` times a number for each axis of the image.
Pair pair_of(C c, Text name, int64_t least, size_t index = 0, size_t groups = 1) {
  const Shape& list = c.attribute(name).integers;
  const size_t axes = c[0].rank() - 2;
  if (list.empty()) return least;
  if (list.size() != groups * axes)
    refuse("it has {} {}, not {}", list.size(), name, groups * axes);
  const Pair pair = {axes == 2 ? list[2 * index] : least, list[axes * index + axes - 1]};
  expect_pair("attribute", name, pair, least);
  return pair;
}

// Where a kernel is laid on an image.
struct Windows {
  Windows(C c, Pair size)
      : kernel(size),
        stride(pair_of(c, "strides", 1)),
        dilation(pair_of(c, "dilations", 1)),
        before(pair_of(c, "pads", 0, 0, 2)),
        after(pair_of(c, "pads", 0, 1, 2)),
        automatic(c.text("auto_pad", "NOTSET")) {
    if (automatic == "VALID") before = after = 0;
  }
  // Those that slide over `image`.
  Windows(C c, Pair size, X image) : Windows(c, size) {
    const Pair input = {image.size(2), image.size(3)};
    for (const auto axis : kBothAxes) {
      const int64_t last = (ceil_div(input.*axis, stride.*axis) - 1) * stride.*axis;
      if (is_same()) share(axis, std::max<int64_t>(last + reach(axis) - input.*axis, 0));
    }
  }

  bool is_same() const { return automatic.starts_with("SAME"); }
  int64_t reach(int64_t Pair::*axis) const { return (kernel.*axis - 1) * dilation.*axis + 1; }
  void share(int64_t Pair::*axis, int64_t total) {
    const int64_t half = std::max<int64_t>(total, 0) / 2;
    before.*axis = automatic == "SAME_UPPER" || total < 0 ? half : total - half;
    after.*axis = total - before.*axis;
  }

  Pair kernel;
  Pair stride;
  Pair dilation;
  Pair before;
  Pair after;
  Text automatic;
};

Tensor framed(X image, Pair before, Pair after, PadOptions options = {}) {
  return padded(image, {0, 0, before.h, before.w, 0, 0, after.h, after.w}, options);
}

Tensor convolution(C c) {
  const Tensor x = as_image(c[0]);
  const Tensor weight = as_image(c[1]);
  const Windows w(c, {weight.size(2), weight.size(3)}, x);
  const Conv2dOptions options{w.stride, Padding::uneven(w.before, w.after), w.dilation,
                              c.integer("group", 1)};
  return like_input(c, conv2d(x, weight, c.optional(2), options));
}

Tensor transposed_convolution(C c) {
  const Tensor x = as_image(c[0]);
  const Tensor weight = as_image(c[1]);
  Windows w(c, {weight.size(2), weight.size(3)});
  const Pair input = {x.size(2), x.size(3)};
  const Pair extra = pair_of(c, "output_padding", 0);
  const Pair given = pair_of(c, "output_shape", 1);
  const bool is_given = c.node.attributes.contains("output_shape");

  // Ours pads both ends alike, and can then add less than a stride after. The rest is cropped.
  ConvTranspose2dOptions options{w.stride, 0, 0, c.integer("group", 1), true, w.dilation};
  Pair before;
  Pair after;
  for (const auto axis : kBothAxes) {
    const int64_t whole = (input.*axis - 1) * w.stride.*axis + w.reach(axis) + extra.*axis;
    if (is_given || w.is_same())
      w.share(axis, whole - (is_given ? given.*axis : input.*axis * w.stride.*axis));
    const int64_t cropped = w.after.*axis - extra.*axis;
    const int64_t both = std::min(
        {w.before.*axis, w.reach(axis) - 1, std::max<int64_t>(cropped + w.stride.*axis - 1, 0)});
    const int64_t added = both - cropped;
    options.padding.*axis = both;
    options.output_padding.*axis = std::clamp<int64_t>(added, 0, w.stride.*axis - 1);
    before.*axis = both - w.before.*axis;
    after.*axis = added - options.output_padding.*axis;
  }
  const Tensor bias = c.optional(2);
  if (!bias.defined() || (after.h <= 0 && after.w <= 0))
    return like_input(c, framed(conv_transpose2d(x, weight, bias, options), before, after));
  const Tensor sums = framed(conv_transpose2d(x, weight, {}, options), before, after);
  return like_input(c, sums + reshape(bias, {-1, 1, 1}));
}

// A product with a constant matrix is a linear layer. Its bias and factors are folded in later.
Tensor times(X a, X b, bool is_transposed) {
  if (!varies(b) && b.rank() == 2) return linear(a, is_transposed ? b : transpose(b, 0, 1));
  return matmul(a, is_transposed ? transpose(b, 0, 1) : b);
}

Tensor gemm(C c) {
  const auto scaled = [&](X x, Text name) {
    return c.real(name, 1) == 1 ? x : x * c.real(name, 1);
  };
  const Tensor a = c.integer("transA", 0) != 0 ? transpose(c[0], 0, 1) : c[0];
  const Tensor y = scaled(times(a, c[1], c.integer("transB", 0) != 0), "alpha");
  return c.optional(2).defined() ? y + scaled(c[2], "beta") : y;
}

// The letters that `other` has too, or else those that it lacks.
std::string sifted(std::string letters, const std::string& other, bool shared) {
  std::erase_if(letters, [&](char letter) { return (other.find(letter) != Text::npos) != shared; });
  return letters;
}

Tensor reordered(X x, const std::string& from, const std::string& to) {
  if (std::ssize(from) != x.rank() || !std::ranges::is_permutation(from, to))
    refuse("its equation must be a matrix product, such as bij,bkj->bik; use MatMul instead");
  std::vector<int> order;
  for (const char letter : to) order.push_back(static_cast<int>(from.find(letter)));
  return permute(x, order);
}

// [batches..., rows, inner] times [batches..., inner, columns], each of the three made of any axes.
Tensor einsum(C c) {
  const std::string equation = sifted(std::string(c.text("equation", "")), " -", false);
  expect_at_most(equation.size(), 3 * limits::kAxes, "letters in its equation");
  const size_t comma = equation.find(',');
  const size_t arrow = equation.find('>');
  if (c.in.size() != 2 || comma > arrow || arrow == Text::npos)
    refuse("its equation must have two operands and a result; use MatMul instead");
  const std::string left = equation.substr(0, comma);
  const std::string right = equation.substr(comma + 1, arrow - comma - 1);
  const std::string result = equation.substr(arrow + 1);
  const std::string batches = sifted(sifted(left, right, true), result, true);
  const std::string inner = sifted(left, result, false);
  const std::string rows = sifted(left, right, false);
  const std::string columns = sifted(right, left, false);
  const Tensor a = reordered(c[0], left, batches + rows + inner);
  const Tensor b = reordered(c[1], right, batches + inner + columns);

  const auto as_matrices = [&](X x, size_t first) {
    const auto from = static_cast<int>(batches.size());
    const auto middle = from + static_cast<int>(first);
    Shape shape(x.shape().begin(), x.shape().begin() + from);
    shape.insert(shape.end(),
                 {extent(x.shape(), from, middle), extent(x.shape(), middle, x.rank())});
    return reshape(x, shape);
  };
  const Tensor y = times(as_matrices(a, rows.size()), as_matrices(b, inner.size()), false);
  Shape shape(a.shape().begin(), a.shape().end() - std::ssize(inner));
  std::copy_n(y.shape().begin(), batches.size(), shape.begin());
  shape.insert(shape.end(), b.shape().end() - std::ssize(columns), b.shape().end());
  return reordered(reshape(y, shape), batches + rows + columns, result);
}

// Our pooling pads both ends alike, and by at most half of the kernel.
struct Pooling : Windows {
  Pooling(C c, X x) : Windows(c, pair_of(c, "kernel_shape", 1), x), image(x) {
    const bool rounds_up = c.integer("ceil_mode", 0) != 0 && automatic == "NOTSET";
    const Pair input = {x.size(2), x.size(3)};
    for (const auto axis : kBothAxes) {
      const auto count_with = [&](int64_t padding_after, bool up) {
        const int64_t room = before.*axis + input.*axis + padding_after - reach(axis);
        const int64_t count = room + (up ? stride.*axis - 1 : 0) < 0
                                  ? 0
                                  : (room + (up ? stride.*axis - 1 : 0)) / stride.*axis + 1;
        return up ? std::min(count, ceil_div(before.*axis + input.*axis, stride.*axis)) : count;
      };
      const int64_t count = count_with(after.*axis, rounds_up);
      if (count == 0) refuse("its input {} is smaller than the kernel", to_string(c[0].shape()));
      reached.*axis = (count - 1) * stride.*axis + reach(axis) - before.*axis - input.*axis;
      for (const bool up : {false, true})
        fits[up] =
            fits[up] && 2 * before.*axis <= kernel.*axis && count_with(before.*axis, up) == count;
    }
    is_global = kernel == input && dilation == Pair(1) && before == Pair(0) && reached == Pair(0);
  }

  Tensor image;
  Pair reached;                 // How far the last window reaches beyond the image.
  bool fits[2] = {true, true};  // Whether ours has the same windows, without and with ceil_mode.
  bool is_global = false;
};

Tensor max_pool(C c) {
  const Pooling p(c, as_image(c[0]));
  if (p.is_global) return like_input(c, adaptive_max_pool2d(p.image, 1));
  if (p.fits[0] || p.fits[1])
    return like_input(c,
                      max_pool2d(p.image, p.kernel, {p.stride, p.before, p.dilation, !p.fits[0]}));
  // Repeating the edge changes no maximum of a window without gaps, and suits codes too.
  const PadOptions fill =
      p.dilation == Pair(1) ? PadOptions{PaddingMode::Replicate} : PadOptions{.value = -INFINITY};
  return like_input(c, max_pool2d(framed(p.image, p.before, p.reached, fill), p.kernel,
                                  {p.stride, 0, p.dilation}));
}

Tensor average_pool(C c) {
  const Pooling p(c, as_image(c[0]));
  const bool counts_padding = c.integer("count_include_pad", 0) != 0;
  // PyTorch writes this for adaptive pooling to the size that the image has.
  if (p.kernel == Pair(1) && p.stride == Pair(1) && p.before == Pair(0) && p.after == Pair(0))
    return c[0];
  if (p.is_global) return like_input(c, adaptive_avg_pool2d(p.image, 1));
  if ((p.fits[0] || p.fits[1]) && (!counts_padding || p.before == p.after)) {
    return like_input(
        c, avg_pool2d(p.image, p.kernel, {p.stride, p.before, !p.fits[0], counts_padding}));
  }
  const auto means = [&](X x) { return avg_pool2d(x, p.kernel, {p.stride}); };
  const Tensor all = expand(ones({}), {1, 1, p.image.size(2), p.image.size(3)});
  const Tensor counted = counts_padding ? framed(framed(all, p.before, p.after, {.value = 1}), 0,
                                                 {p.reached.h - p.after.h, p.reached.w - p.after.w})
                                        : framed(all, p.before, p.reached);
  return like_input(c, means(framed(p.image, p.before, p.reached)) / means(counted));
}

template <Tensor (*kPool)(X, Pair)>
Tensor global_pool(C c) {
  if (c[0].rank() < 3) refuse("its input {} is not [N, C, ...]", to_string(c[0].shape()));
  Shape pooled(c[0].rank(), 1);
  std::copy_n(c[0].shape().begin(), 2, pooled.begin());
  return reshape(kPool(as_image(c[0].rank() > 4 ? flatten(c[0], 3) : c[0]), 1), pooled);
}

float epsilon(C c) { return c.real("epsilon", 1e-5F); }

Tensor batch_normalization(C c) {
  return batch_norm(c[0], c[3], c[4], c[1], c[2], {.eps = epsilon(c)});
}

// Before opset 21, the weight and the bias are for each group.
Tensor group_normalization(C c) {
  const int64_t groups = c.integer("num_groups", 0);
  const auto per_channel = [&](X x) {
    if (c.file.opset >= 21 || groups < 1) return x;
    return flatten(expand(reshape(x, {-1, 1}), {-1, c[0].size(1) / groups}));
  };
  return group_norm(c[0], groups, per_channel(c[1]), per_channel(c[2]), epsilon(c));
}

Tensor mean_from_axis(C c, X x) {
  std::vector<int> axes = row_major(x.rank());
  axes.erase(axes.begin(), axes.begin() + c.axis(-1));
  return mean(x, axes, {.keepdim = true});
}

Tensor root_mean_square(C c, X x) { return sqrt(mean_from_axis(c, x * x) + epsilon(c)); }

Tensor layer_normalization(C c) {
  const Tensor center = mean_from_axis(c, c[0]);
  const Tensor centered = c[0] - center;
  const Tensor deviation = root_mean_square(c, centered);
  c.further_outputs = {center, 1 / deviation};
  const Tensor y = centered / deviation * c[1];
  return c.optional(2).defined() ? y + c[2] : y;
}

// The channels become the rows of an image, along which the squares are averaged.
Tensor local_response(C c) {
  X x = c[0];
  const int64_t size = c.integer("size", 0);
  expect_pair("attribute", "size", size, 1);
  const Tensor rows = reshape(x * x, {x.size(0), 1, x.size(1), -1});
  const Tensor means = avg_pool2d(framed(rows, {(size - 1) / 2, 0}, {size / 2, 0}), {size, 1}, {1});
  const Tensor base = reshape(means, x.shape()) * c.real("alpha", 1e-4F) + c.real("bias", 1);
  return x / pow(base, c.real("beta", 0.75F));
}

template <class Enum>
Enum chosen(Text name, std::span<const Text> names) {
  return static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

std::vector<ResizedAxis> resized_axes(C c, bool is_old) {
  X x = c[0];
  const std::vector<int> axes =
      c.node.attributes.contains("axes") ? c.axes(c.in.size(), x.rank()) : row_major(x.rank());
  std::vector<float> scales = c.reals(is_old ? 1 : 2, "scales");
  const Shape sizes = c.integers(3, "sizes");
  if (sizes.size() + scales.size() != axes.size() || (!sizes.empty() && !scales.empty()))
    refuse("it needs either a scale or a size for each axis");
  for (size_t i = 0; i < sizes.size(); ++i)
    scales.push_back(static_cast<float>(sizes[i]) / static_cast<float>(x.size(axes[i])));
  const Text policy = sizes.empty() ? "" : c.text("keep_aspect_ratio_policy", "stretch");
  if (policy == "not_larger") scales.assign(axes.size(), std::ranges::min(scales));
  if (policy == "not_smaller") scales.assign(axes.size(), std::ranges::max(scales));

  // PyTorch aligns the corners of the result, and ONNX those of its size before rounding.
  const bool by_size =
      policy == "stretch" || (c.file.producer == "pytorch" &&
                              c.text("coordinate_transformation_mode", "") == "align_corners");
  std::vector<ResizedAxis> list;
  for (size_t i = 0; i < axes.size(); ++i) {
    const float length = scales[i] * static_cast<float>(x.size(axes[i]));
    if (!(length >= 0 && length <= 0x1p24F)) refuse("it cannot resize an axis to {}", length);
    const int64_t size = policy == "stretch"
                             ? sizes[i]
                             : static_cast<int64_t>(policy.empty() ? length : length + 0.5F);
    if (scales[i] != 1) list.push_back({axes[i], size, by_size ? 0 : scales[i]});
  }
  return list;
}

// Upsample, and Resize before opset 11, know only one way to place positions.
Tensor resize_axes(C c) {
  const bool is_old = c.node.op == "Upsample" || c.file.opset < 11;
  const std::vector<ResizedAxis> axes = resized_axes(c, is_old);
  if (axes.empty()) return c[0];
  const bool shrinks = axes[0].size < c[0].size(axes[0].axis);
  const Text old_rounding = shrinks ? "ceil" : "floor";
  const Text coordinates =
      c.text("coordinate_transformation_mode", is_old ? "asymmetric" : "half_pixel");
  const Text rounding = c.text("nearest_mode", is_old ? old_rounding : "round_prefer_floor");
  return resize(c[0], axes,
                {c.text("mode", "nearest") == "nearest" ? InterpolationMode::Nearest
                                                        : InterpolationMode::Linear,
                 chosen<Coordinates>(coordinates, kCoordinatesNames),
                 chosen<Nearest>(rounding, kNearestNames)});
}

const OpRow kLayerRows[] = {
    {"Conv", convolution,
     "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape pads strides"},
    {"ConvTranspose", transposed_convolution,
     "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape pads strides "
     "output_padding output_shape"},
    {"Einsum", einsum, "equation"},
    {"Gemm", gemm, "alpha beta transA transB"},
    {"MatMul", [](C c) { return times(c[0], c[1], false); }},

    {"AveragePool", average_pool,
     "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER ceil_mode dilations=1 kernel_shape pads strides "
     "count_include_pad"},
    {"MaxPool", max_pool,
     "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER ceil_mode dilations kernel_shape pads strides "
     "storage_order"},
    {"GlobalAveragePool", global_pool<adaptive_avg_pool2d>},
    {"GlobalMaxPool", global_pool<adaptive_max_pool2d>},

    {"BatchNormalization", batch_normalization, "epsilon momentum spatial=1 training_mode=0"},
    {"GroupNormalization", group_normalization, "epsilon num_groups stash_type"},
    {"InstanceNormalization",
     [](C c) { return group_norm(c[0], c[0].size(1), c[1], c[2], epsilon(c)); }, "epsilon"},
    {"LayerNormalization", layer_normalization, "axis epsilon stash_type"},
    {"RMSNormalization", [](C c) { return c[0] / root_mean_square(c, c[0]) * c[1]; },
     "axis epsilon stash_type"},
    {"LRN", local_response, "alpha beta bias size"},

    {"Resize", resize_axes,
     "antialias=0 axes cubic_coeff_a exclude_outside extrapolation_value mode=nearest|linear "
     "coordinate_transformation_mode="
     "half_pixel|pytorch_half_pixel|half_pixel_symmetric|align_corners|asymmetric "
     "keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
     "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil"},
    {"Upsample", resize_axes, "mode=nearest|linear|bilinear scales"},
};

}  // namespace

std::span<const OpRow> layer_rows() { return kLayerRows; }

}  // namespace stepgrad::quant::importing
