// ONNX's ops that make constants, or that move values without changing them.
#include <algorithm>
#include <cmath>

#include "autograd/onnx_ops.hpp"
#include "core/kernels/elementwise.hpp"
#include "import/exporter_names.hpp"
#include "import/node_reader.hpp"

namespace stepgrad::quant::importing {

using namespace detail;

namespace {

// The ops' own checks would take -1 for a size that is left open.
Shape sizes_of(C c, size_t place, Text name) {
  Shape sizes = c.integers(place, name);
  numel(sizes);
  return sizes;
}

// Python's rule for a place along an axis.
int64_t placed(int64_t at, int64_t size, int64_t low, int64_t high) {
  return std::clamp(at < 0 ? at + size : at, low, high);
}

int64_t index_along(X x, int axis, int64_t index) {
  if (index < -x.size(axis) || index >= x.size(axis))
    refuse("index {} is outside axis {} of {}", index, axis, to_string(x.shape()));
  return index < 0 ? index + x.size(axis) : index;
}

Tensor constant(C c) {
  if (c.node.attributes.size() != 1) refuse("it needs one value");
  const auto& [name, value] = *c.node.attributes.begin();
  if (name == "value") return c.tensors.read(value.tensor);
  const Tensor list = name.starts_with("value_int") ? tensor(value.integers) : tensor(value.reals);
  return name.ends_with("s") ? list : reshape(list, {});
}

Tensor constant_of_shape(C c) {
  const bool given = c.node.attributes.contains("value");
  return expand(given ? reshape(c.tensors.read(c.attribute("value").tensor), {}) : zeros({}),
                sizes_of(c, 0, "shape"));
}

Tensor range(C c) {
  const auto number = [&](size_t place) {
    return as_dtype(c[place], DType::Float64).item<double>();
  };
  const double start = number(0);
  const double step = number(2);
  const double count = std::max(std::ceil((number(1) - start) / step), 0.0);
  if (!(count < 0x1p40)) refuse("its range is endless");
  Tensor values = cast(counting(static_cast<int64_t>(count)), DType::Float64);
  for (double& value : values.write<double>()) value = start + step * value;
  return cast(values, c[0].dtype());
}

Tensor shape(C c) {
  const Shape& sizes = c[0].shape();
  const int64_t rank = c[0].rank();
  const int64_t start = placed(c.integer("start", 0), rank, 0, rank);
  return tensor(Shape(sizes.begin() + start,
                      sizes.begin() + placed(c.integer("end", rank), rank, start, rank)));
}

// Exporters write one for tensors that happen to be equal, which must not be learned as one.
Tensor identity(C c) {
  if (varies(c[0]) || c.node.outputs.empty()) return c[0];
  return c.builder.renamed_copy(c[0], parameter_name_for(c.node.outputs[0]));
}

Tensor dropout(C c) {
  const Shape training = c.integers(2, "training_mode");
  if (!training.empty() && training[0] != 0)
    refuse("it is in training mode; export the model in evaluation mode");
  if (c.node.outputs.size() > 1) c.further_outputs = {expand(ones({}, DType::Bool), c[0].shape())};
  return c[0];
}

Tensor reshape_to(C c) {
  Shape sizes = c.integers(1, "shape");
  for (int axis = 0; axis < std::min<int64_t>(std::ssize(sizes), c[0].rank()); ++axis) {
    if (sizes[axis] == 0 && c.integer("allowzero", 0) == 0) sizes[axis] = c[0].size(axis);
  }
  return reshape(c[0], sizes);
}

Tensor flatten_at(C c) {
  const int rank = c[0].rank();
  const int axis = c.integer("axis", 1) == rank ? rank : c.axis(1);
  return reshape(c[0], {extent(c[0].shape(), 0, axis), extent(c[0].shape(), axis, rank)});
}

Tensor squeeze_axes(C c) {
  const std::vector<int> axes = c.axes(1, c[0].rank());
  Tensor y = c[0];
  for (int axis = y.rank() - 1; axis >= 0; --axis) {
    if (axes.empty() ? y.size(axis) == 1 : std::ranges::count(axes, axis) > 0) y = squeeze(y, axis);
  }
  return y;
}

Tensor unsqueeze_axes(C c) {
  std::vector<int> axes = c.axes(1, c[0].rank() + static_cast<int>(c.integers(1, "axes").size()));
  std::ranges::sort(axes);
  Tensor y = c[0];
  for (const int axis : axes) y = unsqueeze(y, axis);
  return y;
}

Tensor transpose_axes(C c) {
  std::vector<int> order;
  for (const int64_t axis : c.attribute("perm").integers)
    order.push_back(NodeReader::wrapped(axis, c[0].rank()));
  if (order.empty()) std::ranges::reverse(order = row_major(c[0].rank()));
  return permute(c[0], order);
}

Tensor concatenate(C c) {
  const int axis = c.axis(0);
  Tensors parts;
  for (size_t place = 0; place < c.in.size(); ++place) {
    if (c[place].rank() <= axis || c[place].size(axis) > 0) parts.push_back(c[place]);
  }
  return parts.size() > 1 ? concat(parts, axis) : parts.empty() ? c[0] : parts[0];
}

Tensor split_along_axis(C c) {
  const int axis = c.axis(0);
  const int64_t size = c[0].size(axis);
  const int64_t count = std::max<int64_t>(std::ssize(c.node.outputs), 1);
  Shape sizes = sizes_of(c, 1, "split");
  const bool is_even = sizes.empty();
  if (is_even) sizes.assign(count, (size + count - 1) / count);
  if (std::ssize(sizes) != count) refuse("it has {} sizes for {} outputs", sizes.size(), count);
  int64_t begin = 0;
  for (const int64_t part : sizes) {
    c.further_outputs.push_back(slice(c[0], axis, begin, begin + part));
    begin += part;
  }
  if (!is_even && begin != size) refuse("its parts add up to {}, not {}", begin, size);
  Tensor first = c.further_outputs[0];
  c.further_outputs.erase(c.further_outputs.begin());
  return first;
}

// Our slices go forwards only.
Tensor sliced_backwards(X x, int axis, int64_t begin, int64_t end, int64_t step) {
  const int64_t size = x.size(axis);
  const int64_t first = size > 0 ? placed(begin, size, 0, size - 1) : -1;
  const int64_t count = first - placed(end, size, -1, first);
  Tensor indices = counting(count > 0 ? 1 - (count - 1) / step : 0);
  for (int64_t& at : indices.write<int64_t>()) at = first + step * at;
  return gather(x, axis, indices);
}

Tensor slice_axes(C c) {
  const Shape starts = c.integers(1, "starts");
  const Shape ends = c.integers(2, "ends");
  std::vector<int> axes = c.axes(3, c[0].rank());
  Shape steps = c.integers(4, "steps");
  if (axes.empty()) axes = row_major(std::min(static_cast<int>(starts.size()), c[0].rank()));
  if (steps.empty()) steps.assign(axes.size(), 1);
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size())
    refuse("it needs a start, an end and a step for each axis");
  Tensor y = c[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    // Any other end beyond the axis might cut off a larger batch.
    if (starts[i] == 0 && steps[i] == 1 && (ends[i] == y.size(axes[i]) || ends[i] >= INT32_MAX))
      continue;
    y = steps[i] < 0 ? sliced_backwards(y, axes[i], starts[i], ends[i], steps[i])
                     : slice(y, axes[i], starts[i], ends[i], steps[i]);
  }
  return y;
}

Tensor gather_along(C c) {
  const int axis = c.axis(0);
  if (varies(c[1]) || c[1].rank() > 0) return gather(c[0], axis, c[1]);
  const int64_t index = index_along(c[0], axis, c.integers(1, "indices")[0]);
  return squeeze(slice(c[0], axis, index, index + 1), axis);
}

// The data with the axes that constant indices address as one, and the rows of it that they name.
std::pair<Tensor, Shape> indexed_rows(C c) {
  const Shape indices = c.integers(1, "indices");
  const int64_t depth = c[1].size(-1);
  if (depth < 1 || depth > c[0].rank())
    refuse("its indices do not fit {}", to_string(c[0].shape()));
  const Tensor data = flatten(c[0], 0, static_cast<int>(depth) - 1);
  Shape rows(indices.size() / depth);
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    const int axis = static_cast<int>(i % depth);
    rows[i / depth] = rows[i / depth] * c[0].size(axis) + index_along(c[0], axis, indices[i]);
  }
  return {data, rows};
}

Tensor gather_rows(C c) {
  const auto [data, rows] = indexed_rows(c);
  return gather(data, 0, tensor(rows, Shape(c[1].shape().begin(), c[1].shape().end() - 1)));
}

// Each row of the result is a known one of the data or of the updates.
Tensor scatter_rows(C c) {
  const auto [data, rows] = indexed_rows(c);
  Shape updates = data.shape();
  updates[0] = std::ssize(rows);
  const Tensor sources = counting(data.size(0));
  {
    const Elements<int64_t> source = sources.write<int64_t>();
    for (int64_t i = 0; i < updates[0]; ++i) source[rows[i]] = data.size(0) + i;
  }
  return reshape(gather(concat({data, reshape(c[2], updates)}), 0, sources), c[0].shape());
}

// `expand` gets an operand of the result's rank, so that its sizes name the axes that it repeats.
Tensor expanded(X x, const Shape& sizes) {
  Shape from = x.shape();
  from.insert(from.begin(), sizes.size() - from.size(), 1);
  return from == sizes ? reshape(x, from) : expand(reshape(x, from), sizes);
}

Tensor broadcast(C c) {
  return expanded(c[0], kernels::broadcast_shape("expand", c[0].shape(), sizes_of(c, 1, "shape")));
}

Tensor tile(C c) {
  const Shape repeats = sizes_of(c, 1, "repeats");
  if (std::ssize(repeats) != c[0].rank()) refuse("it needs a count for each axis");
  Tensor y = c[0];
  for (int axis = 0; axis < y.rank(); ++axis) {
    Shape sizes = y.shape();
    sizes.insert(sizes.begin() + axis, repeats[axis]);
    y = flatten(expanded(unsqueeze(y, axis), sizes), axis, axis + 1);
  }
  return y;
}

Tensor pad_axes(C c) {
  static const std::map<Text, PaddingMode> modes = {{"constant", PaddingMode::Zeros},
                                                    {"reflect", PaddingMode::Reflect},
                                                    {"edge", PaddingMode::Replicate},
                                                    {"wrap", PaddingMode::Circular}};
  const int rank = c[0].rank();
  const Shape given = c.integers(1, "pads");
  const std::vector<int> axes = c.optional(3).defined() ? c.axes(3, rank) : row_major(rank);
  if (given.size() != 2 * axes.size()) refuse("it needs two amounts for each axis");
  Shape amounts(2 * rank);
  for (size_t i = 0; i < axes.size(); ++i) {
    amounts[axes[i]] = given[i];
    amounts[rank + axes[i]] = given[axes.size() + i];
  }
  const std::vector<float> value = c.reals(2, "value");
  return padded(c[0], amounts,
                {modes.at(c.text("mode", "constant")), value.empty() ? 0 : value[0]});
}

int64_t block_size(C c) {
  const int64_t size = c.integer("blocksize", 0);
  expect_pair("it", "block size", size, 1);
  if (c[0].rank() != 4) refuse("its input {} is not [N, C, H, W]", to_string(c[0].shape()));
  return size;
}

Tensor depth_to_space(C c) {
  const int64_t b = block_size(c);
  const Shape& s = c[0].shape();
  const int64_t channels = s[1] / (b * b);
  const Tensor blocks =
      c.text("mode", "DCR") == "DCR"
          ? permute(reshape(c[0], {s[0], b, b, channels, s[2], s[3]}), {0, 3, 4, 1, 5, 2})
          : permute(reshape(c[0], {s[0], channels, b, b, s[2], s[3]}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {s[0], channels, s[2] * b, s[3] * b});
}

Tensor space_to_depth(C c) {
  const int64_t b = block_size(c);
  const Shape& s = c[0].shape();
  const Tensor blocks = reshape(c[0], {s[0], s[1], s[2] / b, b, s[3] / b, b});
  return flatten(permute(blocks, {0, 3, 5, 1, 2, 4}), 1, 3);
}

const OpRow kShapeRows[] = {
    {"Cast", [](C c) { return as_dtype(c[0], computed_dtype(c.integer("to", 0))); },
     "to saturate round_mode"},
    {"CastLike", [](C c) { return as_dtype(c[0], c[1].dtype()); }, "saturate round_mode"},
    {"Concat", concatenate, "axis"},
    {"Constant", constant, "value value_float value_floats value_int value_ints"},
    {"ConstantOfShape", constant_of_shape, "value"},
    {"DepthToSpace", depth_to_space, "blocksize mode=DCR|CRD"},
    {"Dropout", dropout, "ratio seed"},
    {"Expand", broadcast},
    {"Flatten", flatten_at, "axis"},
    {"Gather", gather_along, "axis"},
    {"GatherND", gather_rows, "batch_dims=0"},
    {"Identity", identity},
    {"Pad", pad_axes, "mode=constant|reflect|edge|wrap pads value"},
    {"Range", range},
    {"Reshape", reshape_to, "allowzero"},
    {"ScatterND", scatter_rows, "reduction=none"},
    {"Shape", shape, "start end"},
    {"Size", [](C c) { return tensor<int64_t>({c[0].numel()}, {}); }},
    {"Slice", slice_axes, "starts ends axes"},
    {"SpaceToDepth", space_to_depth, "blocksize"},
    {"Split", split_along_axis, "axis split num_outputs"},
    {"Squeeze", squeeze_axes, "axes"},
    {"Tile", tile},
    {"Transpose", transpose_axes, "perm"},
    {"Unsqueeze", unsqueeze_axes, "axes"},
};

}  // namespace

std::span<const OpRow> shape_rows() { return kShapeRows; }

}  // namespace stepgrad::quant::importing
