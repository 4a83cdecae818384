#include "import/batch.hpp"

#include <algorithm>

#include <stepgrad/autograd/shape.hpp>

#include "autograd/onnx_ops.hpp"

namespace stepgrad::quant::importing {

using namespace detail;

namespace {

void require(bool holds) {
  if (!holds) refuse("its samples depend on each other");
}

bool on_images(const Call& call) { return call.op.ends_with("2d") || call.op == "batch_norm"; }

// Whether the axes of all its operands correspond, counting from the last.
bool aligns_operands(const Call& call) {
  return call.is_elementwise || call.op == "matmul" || call.op == "concat";
}

// Whether it looks rows up in a constant table, which leaves the axes of the indices as they are.
bool is_lookup(const Call& call) {
  return call.op == "gather" && !varies(call.operands[0]) && call.get<int64_t>("axis") == 0;
}

// The operand that brings the samples. Only ops that align their operands may have several.
X leading_operand(const Call& call) {
  require(aligns_operands(call) || is_lookup(call) ||
          std::none_of(call.operands.begin() + 1, call.operands.end(), varies));
  X x = *std::ranges::find_if(call.operands, varies);
  require(x.numel() > 0 && call.result.numel() > 0);
  return x;
}

// The axes of that operand along which the op combines, picks or repeats elements.
Shape worked_axes(const Call& call) {
  const int rank = leading_operand(call).rank();
  Shape axes;
  if (call.op == "permute" || is_lookup(call)) return axes;
  if (call.op == "linear") return {rank - 1};
  if (call.attributes.contains("axes")) axes = call.get<Shape>("axes");
  if (call.attributes.contains("axis")) axes = {call.get<int64_t>("axis")};
  for (int64_t& axis : axes) axis += axis < 0 ? rank : 0;
  for (int axis = 0; axis < rank; ++axis) {
    const auto is_padded = [&] {
      Shape amounts = call.get<Shape>("amounts");
      amounts.resize(2 * rank);
      return amounts.rbegin()[2 * axis] != 0 || amounts.rbegin()[2 * axis + 1] != 0;
    };
    if ((on_images(call) && axis > 0) || (call.op == "pad" && is_padded()) ||
        (call.op == "expand" && call.get<Shape>("shape")[axis] != -1))
      axes.push_back(axis);
  }
  return axes;
}

bool works_along(const Call& call, int axis) {
  return std::ranges::count(worked_axes(call), axis) > 0;
}

Tensors with_batch(const Tensors& inputs, int64_t from, int64_t to, Builder& builder) {
  Tensors resized;
  for (X x : inputs) {
    Shape shape = x.shape();
    require(!shape.empty() && shape[0] == from);
    shape[0] = to;
    resized.push_back(builder.input(x.dtype(), shape));
  }
  return resized;
}

// Follows the batch through a network, and takes it out of each call.
class Tracker {
 public:
  // Index i along `axis` belongs to sample i / run % batch.
  struct Place {
    int axis = 0;
    int64_t run = 1;
  };

  explicit Tracker(int64_t batch) : batch_(batch) {}

  // That of an input is the default.
  Place place_of(X x) { return places_[call_of(x)]; }

  Tensor for_one(const Call& call, Tensors operands) {
    X x = leading_operand(call);
    const Place place = place_of(x);
    if (call.op == "reshape") return reshaped(call, operands[0]);
    require(!works_along(call, place.axis));
    for (size_t i = 0; aligns_operands(call) && i < operands.size(); ++i) {
      X other = call.operands[i];
      const Place aligned{place.axis + other.rank() - x.rank(), place.run};
      const bool is_of_matrix = call.op == "matmul" && aligned.axis >= other.rank() - 2;
      if (varies(other)) {
        require(place_of(other).axis == aligned.axis && place_of(other).run == aligned.run);
      } else if (aligned.axis >= 0 && other.size(aligned.axis) > 1 && !is_of_matrix) {
        operands[i] = unrepeated(other, aligned);
      }
    }
    // The samples are along the one axis that shrinks with the batch.
    Tensor y = call.on(operands);
    Shape shape = y.shape();
    const auto shrunk = std::ranges::mismatch(shape, call.result.shape()).in1;
    require(shrunk != shape.end());
    *shrunk *= batch_;
    require(shape == call.result.shape());
    places_[&call] = {static_cast<int>(shrunk - shape.begin()), place.run};
    return y;
  }

 private:
  // The elements from one sample to the next.
  static int64_t stride_of(X x, Place place) {
    return place.run * extent(x.shape(), place.axis + 1, x.rank());
  }

  Tensor reshaped(const Call& call, X one) {
    const int64_t stride = stride_of(call.operands[0], place_of(call.operands[0]));
    Shape shape = call.result.shape();
    int axis = 0;
    while (stride_of(call.result, {axis}) > stride) ++axis;
    const int64_t behind = stride_of(call.result, {axis});
    require(stride % behind == 0 && shape[axis] % (stride / behind * batch_) == 0);
    places_[&call] = {axis, stride / behind};
    shape[axis] /= batch_;
    return reshape(one, shape);
  }

  // One sample's part of a constant that is the same for all, such as a class token.
  Tensor unrepeated(X constant, Place place) const {
    const Tensor parts = reshape(constant, {-1, batch_, stride_of(constant, place)});
    const Tensor first = slice(parts, 1, 0, 1);
    require(same_values(expand(first, parts.shape()), parts));
    Shape shape = constant.shape();
    shape[place.axis] /= batch_;
    return reshape(first, shape);
  }

  int64_t batch_;
  std::map<const Call*, Place> places_;
};

// The batch takes the place of a leading axis of size 1, and otherwise is a new axis in front.
bool has_batch_axis(X x) { return x.rank() > 0 && x.size(0) == 1; }

Shape behind_batch(X x, int skipped, int ones = 0) {
  Shape shape(1 + ones, 1);
  shape[0] = -1;
  shape.insert(shape.end(), x.shape().begin() + skipped, x.shape().end());
  return shape;
}

// Whether a call treats a batch along its axis 0 as it treats its one sample.
bool takes_batch(const Call& call) {
  const auto fits = [&](X x) {
    return !varies(x) ||
           (has_batch_axis(x) && (!aligns_operands(call) || x.rank() == call.result.rank()));
  };
  return has_batch_axis(call.result) && std::ranges::all_of(call.operands, fits) &&
         !works_along(call, 0) && !(call.op == "matmul" && call.result.rank() == 2) &&
         !(call.op == "permute" && call.get<Shape>("axes")[0] != 0);
}

// Its attributes for operands with one more axis in front.
Attributes shifted_attributes(const Call& call) {
  Shape axes = call.op == "permute" ? call.get<Shape>("axes") : worked_axes(call);
  for (int64_t& axis : axes) ++axis;
  if (call.op == "permute") axes.insert(axes.begin(), 0);
  if (call.attributes.contains("axes")) return {{"axes", axes}};
  if (call.attributes.contains("axis") && !is_lookup(call)) return {{"axis", axes[0]}};
  if (call.op != "expand") return {};
  Shape sizes = call.get<Shape>("shape");
  sizes.insert(sizes.begin(), -1);
  return {{"shape", sizes}};
}

Tensor for_batch(const Call& call, Tensors operands, X input) {
  X x = leading_operand(call);
  const Shape shape = behind_batch(call.result, has_batch_axis(call.result));
  if (call.op == "reshape") return reshape(operands[0], shape);
  if (on_images(call)) {
    operands[0] = reshape(operands[0], behind_batch(x, 1));
    return reshape(call.on(operands), shape);
  }
  const bool as_it_is = takes_batch(call);
  for (size_t i = 0; i < operands.size(); ++i) {
    X one = call.operands[i];
    if (varies(one) && !as_it_is) {
      const int ones = aligns_operands(call) ? call.result.rank() - one.rank() : 0;
      operands[i] = reshape(operands[i], behind_batch(one, 0, ones));
    } else if (!varies(one) && call.op == "concat") {
      operands[i] = expand_batch(one, input, Shape(one.rank() - as_it_is, -1));
    }
  }
  return reshape(call.on(operands, as_it_is ? Attributes() : shifted_attributes(call)), shape);
}

}  // namespace

Network for_one_sample(const Network& network, int64_t batch, Builder& builder) {
  if (batch == 1) return network;
  require(batch > 1);
  Tracker tracker(batch);
  Network one = network.remade(
      with_batch(network.inputs, batch, 1, builder),
      [&](const Call& call, const Tensors& operands) { return tracker.for_one(call, operands); });
  for (X y : network.outputs) require(tracker.place_of(y).axis == 0);
  return one;
}

Network for_each_sample(const Network& one, Builder& builder) {
  for (X y : one.outputs) require(varies(y) && has_batch_axis(y));
  const Tensors inputs = with_batch(one.inputs, 1, kBatch, builder);
  return one.remade(inputs, [&](const Call& call, const Tensors& operands) {
    return for_batch(call, operands, inputs[0]);
  });
}

}  // namespace stepgrad::quant::importing
