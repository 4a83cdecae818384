// Resizing, one axis after another from the last.
#include <cmath>

#include "autograd/moves.hpp"
#include "autograd/onnx_ops.hpp"
#include "autograd/op_table.hpp"
#include "core/kernels/interpolate.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad {

using namespace detail;

namespace {

// Where the new positions of one axis lie among its `old_size` positions.
struct Placement {
  // It rounds where ONNX Runtime does, since the last bit can decide which position is nearest.
  float coordinate(int64_t position) const {
    const auto i = static_cast<float>(position);
    const auto before = static_cast<float>(old_size);
    const auto after = static_cast<float>(to.size);
    const float scale = to.scale > 0 ? to.scale : after / before;
    const float length = to.scale > 0 ? scale * before : after;
    const float centered = (i + 0.5F) / scale - 0.5F;
    switch (options.coordinates) {
      case Coordinates::HalfPixel: return centered;
      case Coordinates::PytorchHalfPixel: return to.size > 1 ? centered : 0;
      case Coordinates::HalfPixelSymmetric:
        return static_cast<float>(before / 2 * (1 - after / length) + (i + 0.5) / scale - 0.5);
      case Coordinates::AlignCorners: return length > 1 ? i * (before - 1) / (length - 1) : 0;
      case Coordinates::Asymmetric: break;
    }
    return i / scale;
  }

  std::vector<kernels::Between> places() const {
    std::vector<kernels::Between> list(to.size);
    for (int64_t i = 0; i < to.size; ++i) {
      const double at = std::clamp<double>(coordinate(i), 0, static_cast<double>(old_size - 1));
      const double low = std::floor(at);
      list[i] = {static_cast<int64_t>(low), static_cast<int64_t>(std::ceil(at)),
                 static_cast<float>(at - low)};
    }
    return list;
  }

  Shape nearest() const {
    Shape list;
    for (const kernels::Between& place : places()) {
      const bool up = options.nearest == Nearest::Ceil ||
                      (options.nearest == Nearest::RoundPreferCeil && place.share >= 0.5F) ||
                      (options.nearest == Nearest::RoundPreferFloor && place.share > 0.5F);
      list.push_back(up ? place.high : place.low);
    }
    return list;
  }

  int64_t old_size;
  ResizedAxis to;
  ResizeOptions options;
};

struct Resize final : Op {
  explicit Resize(const std::vector<ResizedAxis>& list = {}, ResizeOptions chosen = {})
      : Op("resize"), options(chosen) {
    for (const ResizedAxis& to : list) {
      axes.push_back(to.axis);
      sizes.push_back(to.size);
      scales.push_back(to.scale);
    }
  }
  void fields(Fields& field) override {
    field("axes", axes);
    field.lengths("sizes", sizes);
    scales.resize(axes.size());
    for (size_t i = 0; i < scales.size(); ++i) field(fmt::format("scale_{}", i).c_str(), scales[i]);
    field("mode", options.mode, {"nearest", "linear"});
    field("coordinates", options.coordinates, {kCoordinatesNames.begin(), kCoordinatesNames.end()});
    field("nearest", options.nearest, {kNearestNames.begin(), kNearestNames.end()});
  }

  bool is_linear() const { return options.mode == InterpolationMode::Linear; }

  // Checks the attributes, and lists the axes from the last.
  std::vector<Placement> placements(const Shape& shape) const {
    constexpr float kMostScale = 0x1p24F;
    if (axes.empty() || sizes.size() != axes.size())
      refuse("it needs one size for each of one or more axes, not {} for {}", sizes.size(),
             axes.size());
    std::vector<Placement> list;
    for (size_t i = 0; i < axes.size(); ++i) {
      const int axis = wrap_axis(name(), axes[i], static_cast<int>(shape.size()));
      expect_pair(name(), "size", sizes[i], 1);
      if (shape[axis] == 0) refuse("axis {} of input {} is empty", axis, to_string(shape));
      if (scales[i] != 0 && !(scales[i] >= 1 / kMostScale && scales[i] <= kMostScale))
        refuse("the scale {} is outside {} to {}", scales[i], 1 / kMostScale, kMostScale);
      list.push_back({shape[axis], {axis, sizes[i], scales[i]}, options});
    }
    const auto axis_of = [](const Placement& along) { return along.to.axis; };
    std::ranges::sort(list, std::greater(), axis_of);
    if (std::ranges::adjacent_find(list, {}, axis_of) != list.end())
      refuse("an axis is named twice");
    return list;
  }

  ValueType infer(const Types& in) const override {
    if (is_linear()) expect_floats(name(), in);
    Shape shape = in[0].shape();
    for (const Placement& along : placements(in[0].shape())) {
      shape[along.to.axis] = along.to.size;
      numel(shape);  // Throws for a shape beyond any memory.
    }
    return moved(in, shape);
  }
  // One axis may have grown before another shrinks.
  Traits traits(const Types& in) const override {
    Traits all{.mixes_samples = false, .moves_codes = !is_linear()};
    Shape shape = in[0].shape();
    for (const Placement& along : placements(in[0].shape())) {
      shape[along.to.axis] = along.to.size;
      all.mixes_samples = along.to.axis == 0;
      all.operations += Traits::kPerElement * Traits::count(shape);
      all.scratch_bytes = std::max(
          {all.scratch_bytes, Traits::count(shape) * static_cast<double>(size_of(in[0].dtype())),
           Traits::count({along.to.size, sizeof(kernels::Between)})});
    }
    return all;
  }

  Tensor forward(Context& /*context*/, const Tensors& in) const override {
    Tensor y = in[0];
    for (const Placement& along : placements(in[0].shape())) {
      y = is_linear() ? kernels::interpolate(y, along.to.axis, along.places())
                      : moves::take(y, along.to.axis, along.nearest());
    }
    return y;
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    std::vector<Placement> list = placements(context.shape(0));
    std::ranges::reverse(list);
    Tensor dx = grad;
    for (const Placement& along : list) {
      dx = is_linear()
               ? kernels::interpolate_gradient(dx, along.to.axis, along.places(), along.old_size)
               : kernels::take_gradient(dx, along.to.axis, along.nearest(), along.old_size);
    }
    return {dx};
  }

  std::vector<int> axes;
  Shape sizes;
  std::vector<float> scales;
  ResizeOptions options;
};

// PyTorch multiplies by the inverse of the scale where ONNX divides, and at some sizes that rounds
// to another position.
Shape nearest_in_pytorch(int64_t old_size, int64_t size) {
  const float inverse = static_cast<float>(old_size) / static_cast<float>(size);
  Shape list(size);
  for (int64_t i = 0; i < size; ++i)
    list[i] = std::min(static_cast<int64_t>(static_cast<float>(i) * inverse), old_size - 1);
  return list;
}

}  // namespace

Tensor detail::resize(const Tensor& x, const std::vector<ResizedAxis>& axes,
                      ResizeOptions options) {
  return call<Resize>({x}, axes, options);
}

Tensor interpolate(const Tensor& x, const Shape& sizes, InterpolateOptions options) {
  constexpr std::string_view kOp = "interpolate";
  const bool is_linear = options.mode == InterpolationMode::Linear;
  if (is_linear) expect_float(kOp, x);
  if (x.rank() < 3 || std::ssize(sizes) != x.rank() - 2) {
    fail(kOp, "input {} needs the shape [N, C, ...] and a size for each axis after C, not {}",
         to_string(x.shape()), to_string(sizes));
  }
  if (extent(x.shape(), 2, x.rank()) == 0) fail(kOp, "input {} is empty", to_string(x.shape()));
  if (options.align_corners && !is_linear) fail(kOp, "align_corners needs the mode Linear");
  const Coordinates linear =
      options.align_corners ? Coordinates::AlignCorners : Coordinates::HalfPixel;
  const ResizeOptions how{options.mode, is_linear ? linear : Coordinates::Asymmetric,
                          Nearest::Floor};

  Tensor y = x;
  std::vector<ResizedAxis> axes;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const ResizedAxis to{axis, sizes[axis - 2]};
    expect_pair(kOp, "size", to.size, 1);
    const Shape wanted = is_linear ? Shape() : nearest_in_pytorch(x.size(axis), to.size);
    if (is_linear || wanted == Placement{x.size(axis), to, how}.nearest()) {
      axes.push_back(to);
    } else {
      y = gather(y, axis, tensor(wanted));
    }
  }
  return axes.empty() ? y : resize(y, axes, how);
}

void detail::list_resize_ops(OpTable& table) { table.add<Resize>(1); }

}  // namespace stepgrad
