#include "c/builder.hpp"

#include <algorithm>
#include <cfloat>
#include <utility>

#include <stepgrad/autograd/math.hpp>

#include "c/forms.hpp"
#include "c/refusals.hpp"
#include "c/weights.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad::quant::c {

using namespace detail;

namespace {

// Placing the buffers takes time for each pair of steps.
constexpr size_t kMostSteps = 4096;

std::vector<Range> ranges_of(const Convolution& conv) {
  const int64_t channels = conv.spec.geometry.out_channels;
  const auto lowest = static_cast<int64_t>(conv.coding.lowest_level);
  const auto highest = static_cast<int64_t>(conv.coding.highest_level);
  std::vector<Range> ranges(channels);
  for (int64_t c = 0; c < channels; ++c) {
    const auto [negative, positive] = weight_by_sign(row_of(conv, c));
    ranges[c] = {positive * lowest - negative * highest, positive * highest - negative * lowest};
  }
  return ranges;
}

bool scales_finitely(const std::vector<Range>& ranges, const Epilogue& scaling) {
  for (size_t c = 0; c < ranges.size(); ++c) {
    const auto largest = static_cast<double>(std::max(-ranges[c].least, ranges[c].most));
    if (!(largest * std::abs(scaling.scale[c]) + std::abs(scaling.shift[c]) < FLT_MAX / 2))
      return false;
  }
  return true;
}

Pooling::Axis windows_of(const std::vector<kernels::Window>& windows, int64_t step, bool averages) {
  Pooling::Axis axis{windows, step};
  for (const kernels::Window& window : windows) {
    const int64_t divisor = averages ? window.divisor : 1;
    axis.kinds.push_back(std::ranges::find(axis.divisors, divisor) - axis.divisors.begin());
    if (axis.kinds.back() == std::ssize(axis.divisors)) axis.divisors.push_back(divisor);
  }
  return axis;
}

}  // namespace

int Builder::add_buffer(Buffer buffer) {
  program_.buffers.push_back(buffer);
  return static_cast<int>(program_.buffers.size()) - 1;
}

int Builder::add(Step step, Buffer output) { return add(std::move(step), add_buffer(output)); }

int Builder::add(Step step, int output) {
  if (program_.steps.size() >= kMostSteps)
    refuse(plan_, step.node, fmt::format("there are over {} steps", kMostSteps),
           "use a smaller model");
  return program_.steps.emplace_back(std::move(step)).output = output;
}

Copy Builder::reading(const View& x, const Indices& indices) const {
  Copy copy = copy_of(indices, program_.buffers[x.buffer].elements);
  copy.filling = x.filling;
  return copy;
}

int Builder::copied(int node, const View& x, const Indices& indices, int bits, int64_t channels) {
  return add({reading(x, indices), node, {x.buffer}}, {std::ssize(indices), bits, channels});
}

View Builder::compact(int node, const View& x) {
  const Shape& shape = x.places.shape();
  const Order order = channels_last(shape);
  const int bits = program_.buffers[x.buffer].bits;
  return {copied(node, x, indices_of(x.places, order), bits, shape[order.back()]),
          dense_places(shape, order), x.coding};
}

View Builder::whole(int node, const View& x) {
  return is_permutation(indices_of(x.places), program_.buffers[x.buffer].elements)
             ? x
             : compact(node, x);
}

Image Builder::image(int node, View& x) {
  if (const std::optional<Image> found = image_of(x.places)) return *found;
  x = compact(node, x);
  return *image_of(x.places);
}

Tensor Builder::moved(int node, const Tensor& x) const {
  Tensors operands = plan_.constants_of(node);
  operands[0] = x;
  return detail::apply(plan_.analysis.ops[node], operands);
}

View Builder::moved(int node, View x, int filling) {
  if (x.filling != filling && min(x.places).item() == 0) x = compact(node, x);
  return {x.buffer, moved(node, x.places), x.coding, filling};
}

View Builder::product(int node, const View& x, const Epilogue& scaling, const Epilogue* rounding) {
  const Operands& operands = plan_.products.at(node);
  const ProductSizes& sizes = operands.sizes;
  const auto weight = Coded::of(plan_.constants[node_at(node).inputs[1]]);
  auto [spec, levels] = plain_conv(sizes, *operands.input, *weight);
  kernels::ConvGeometry& g = spec.geometry;

  // The rows of a linear layer are the pixels of one image.
  View input = x;
  const bool is_linear = sizes.channel_axis == x.places.rank() - 1;
  if (is_linear) {
    g.input = {sizes.images, 1};
    input.places = kernels::permute(kernels::reshape(x.places, {1, sizes.images, 1, g.in_channels}),
                                    {0, 3, 1, 2});
  } else if (sizes.images != 1) {
    refuse(plan_, node, "it gets several images for one sample", "keep the batch on axis 0 alone");
  }
  // One row may lie in any order, such as a flattened image's: the weights are put in the same.
  const Indices row = indices_of(input.places);
  if (g.groups == 1 && std::ssize(row) == g.in_channels && is_permutation(row, g.in_channels)) {
    Shape columns(g.in_channels);
    std::iota(columns.begin(), columns.end(), 0);
    levels = kernels::take(levels, 1, in_buffer_order(row, columns));
    input.places = dense_places(input.places.shape(), row_major(4));
  }

  const Tensor arranged = kernels::cast(kernels::permute(levels, {0, 2, 3, 1}), DType::Int16);
  Convolution conv{image(node, input), x.coding, spec, weight->grid.format.bits,
                   arranged.to_vector<int16_t>()};
  conv.is_depthwise =
      rounding != nullptr && g.groups > 1 && g.groups == g.in_channels && !sizes.transposed;
  const std::vector<Range> ranges = ranges_of(conv);
  if (!scales_finitely(ranges, scaling))
    refuse(plan_, node, "its scale or bias lets floats overflow", "train it again");
  Step step{std::move(conv), node, {input.buffer}};
  if (rounding != nullptr) {
    Epilogue both = *rounding;
    both.scale = scaling.scale;
    both.shift = scaling.shift;
    step.requantizer = product_form(ranges, both);
  }

  const Shape result = g.output_shape(1);
  Tensor places = dense_places(result, rounding != nullptr ? innermost(1, 4) : row_major(4));
  if (is_linear) places = kernels::permute(places, {0, 2, 3, 1});
  return {add(std::move(step), {numel(result), bits_of(rounding), g.out_channels}),
          kernels::reshape(places, sizes.output), rounding ? *rounding->lattice : Lattice()};
}

// A reduction is one window over an image of one row, whose channels are the axes that stay.
Pooling Builder::pooling(int node, View& x, bool averages) {
  const Op& op = *plan_.analysis.ops[node];
  const Shape shape = x.places.shape();
  std::optional<kernels::Windows> windows = op.windows(shape);
  if (!windows) {
    const std::vector<int> axes = op.reduced_axes(shape);
    Order order = row_major(x.places.rank());
    const auto kept = [&](int axis) { return std::ranges::count(axes, axis) == 0; };
    std::stable_partition(order.begin(), order.end(), kept);
    const int64_t channels = numel(shape_of(node_at(node).output));
    const int64_t count = numel(shape) / channels;
    x.places = kernels::reshape(kernels::permute(x.places, order), {1, channels, 1, count});
    windows = {{{0, 1, 1}}, {{0, count, count}}};
  }
  Pooling work{image(node, x),
               x.coding,
               windows_of(windows->rows, windows->row_step, averages),
               windows_of(windows->columns, windows->column_step, averages),
               x.places.size(1),
               averages};
  if (std::ranges::max(work.rows.divisors) * std::ranges::max(work.columns.divisors) >
      kMostElements)
    refuse(plan_, node, "its windows are too large", "use smaller ones");
  return work;
}

View Builder::pooled(int node, const View& x, const Pooling& work, std::optional<Requantizer> form,
                     int bits) {
  const Shape result = {1, work.channels, std::ssize(work.rows.windows),
                        std::ssize(work.columns.windows)};
  const Lattice coding = form ? form->lattice : x.coding;
  return {
      add({work, node, {x.buffer}, kNone, std::move(form)}, {numel(result), bits, work.channels}),
      kernels::reshape(dense_places(result, innermost(1, 4)), shape_of(node_at(node).output)),
      coding};
}

View Builder::maximum(int node, const View& x, const Tensor& falls) {
  View input = x;
  Pooling work = pooling(node, input, false);
  if (falls.defined() && max(falls).item() != 0) {
    const Tensor by_channel =
        kernels::reshape(falls, {work.channels, falls.numel() / work.channels});
    const Tensor any = max(by_channel, 1);
    if (any.to_vector() != min(by_channel, 1).to_vector())
      refuse(plan_, node, "its input's scale changes sign within a channel", kAfterDecode);
    work.falls = kernels::cast(any, DType::UInt8).to_vector<uint8_t>();
  }
  return pooled(node, input, work, std::nullopt, program_.buffers[x.buffer].bits);
}

std::pair<View, Tensor> Builder::average(int node, const View& x, const Epilogue* rounding) {
  View input = x;
  const Pooling work = pooling(node, input, true);
  if (rounding != nullptr)
    return {pooled(node, input, work, average_form(work, *rounding), bits_of(rounding)), {}};
  std::vector<float> divisors;
  for (int64_t c = 0; c < work.channels; ++c) {
    for (const kernels::Window& row : work.rows.windows) {
      for (const kernels::Window& column : work.columns.windows)
        divisors.push_back(static_cast<float>(row.divisor * column.divisor));
    }
  }
  return {pooled(node, input, work, std::nullopt, kSumBits),
          tensor(divisors, shape_of(node_at(node).output))};
}

int Builder::axis_of(int node) const {
  const auto axis = static_cast<int>(std::get<int64_t>(node_at(node).attributes.at("axis")));
  return wrap_axis("concat", axis, plan_.inferred.types[node_at(node).output].rank());
}

// Each part is one run of every stretch along the axis. Sums are on their way out, so row-major.
View Builder::concatenation(int node, const std::vector<View>& parts) {
  const Shape& shape = shape_of(node_at(node).output);
  const int rank = static_cast<int>(shape.size());
  const int axis = axis_of(node);
  int bits = 0;
  for (const View& part : parts) bits = std::max(bits, program_.buffers[part.buffer].bits);
  const Order order = bits == kSumBits ? row_major(rank) : channels_last(shape);
  const int64_t stride = strides_for(shape, order)[axis];

  const int joined = add_buffer({numel(shape), bits, shape[order.back()]});
  int64_t start = 0;
  for (const View& part : parts) {
    Copy copy = reading(part, indices_of(part.places, order));
    copy.in_order = copy.in_order && parts.size() == 1;
    copy.run = part.places.size(axis) * stride;
    copy.pitch = shape[axis] * stride;
    copy.start = std::exchange(start, start + copy.run);
    add({copy, node, {part.buffer}}, joined);
  }
  return {joined, dense_places(shape, order), parts[0].coding};
}

}  // namespace stepgrad::quant::c
