// Ops that move values without changing them.
#include <stepgrad/autograd/shape.hpp>

#include <algorithm>

#include "autograd/moves.hpp"
#include "autograd/op_table.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad {

using namespace detail;

namespace {

// An op of one tensor that gives it another shape.
struct Move : Op {
  using Op::Op;
  // Checks the attributes against the input's shape.
  virtual Shape target(const Shape& from) const = 0;

  ValueType infer(const Types& in) const override { return moved(in, target(in[0].shape())); }
  Traits traits(const Types& /*in*/) const override {
    return {.mixes_samples = false, .moves_codes = true};
  }
};

struct Reshaping : Move {
  using Move::Move;
  Traits traits(const Types& /*in*/) const override {
    return {.mixes_samples = false, .moves_codes = true, .only_reshapes = true};
  }

  Tensor forward(Context& context, const Tensors& in) const override {
    return moves::reshape(in[0], context.result.shape());
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    return {kernels::reshape(grad, context.shape(0))};
  }
};

struct Reshape final : Reshaping {
  explicit Reshape(Shape wanted = {}) : Reshaping("reshape"), shape(std::move(wanted)) {}
  void fields(Fields& field) override { field("shape", shape); }

  Shape target(const Shape& from) const override {
    Shape to = shape;
    const auto open = std::ranges::find(to, -1);
    if (open != to.end()) *open = 1;
    const bool valid = std::ranges::all_of(to, [](int64_t size) { return size >= 0; });
    if (valid && open != to.end() && numel(to) > 0) *open = numel(from) / numel(to);
    if (!valid || numel(to) != numel(from))
      refuse("shape {} cannot become {}", to_string(from), to_string(shape));
    return to;
  }

  Shape shape;
};

struct Flatten final : Reshaping {
  explicit Flatten(int from = 0, int to = -1) : Reshaping("flatten"), first(from), last(to) {}
  void fields(Fields& field) override {
    field("first", first);
    field("last", last);
  }

  Shape target(const Shape& from) const override {
    if (from.empty()) return {1};
    const int begin = wrap_axis(name(), first, static_cast<int>(from.size()));
    const int end = wrap_axis(name(), last, static_cast<int>(from.size())) + 1;
    if (begin >= end) refuse("axis {} comes after axis {} of {}", first, last, to_string(from));
    Shape to = from;
    to.erase(to.begin() + begin + 1, to.begin() + end);
    to[begin] = extent(from, begin, end);
    return to;
  }

  int first;
  int last;
};

struct Squeeze final : Reshaping {
  explicit Squeeze(bool undo, int at = 0)
      : Reshaping(undo ? "unsqueeze" : "squeeze"), adds(undo), axis(at) {}
  void fields(Fields& field) override { field("axis", axis); }

  Shape target(const Shape& from) const override {
    Shape to = from;
    const auto place = to.begin() + wrap_axis(name(), axis, static_cast<int>(from.size()) + adds);
    if (!adds && *place != 1) refuse("axis {} of {} does not have size 1", axis, to_string(from));
    if (adds)
      to.insert(place, 1);
    else
      to.erase(place);
    return to;
  }

  bool adds;
  int axis;
};

struct Permute final : Move {
  explicit Permute(Order order = {}) : Move("permute"), axes(std::move(order)) {}
  void fields(Fields& field) override { field("axes", axes); }

  Shape target(const Shape& from) const override {
    if (!std::ranges::is_permutation(axes, row_major(static_cast<int>(from.size())))) {
      refuse("{} does not name each axis of {} once", to_string(Shape(axes.begin(), axes.end())),
             to_string(from));
    }
    Shape to;
    for (const int axis : axes) to.push_back(from[axis]);
    return to;
  }

  Tensor forward(Context& /*context*/, const Tensors& in) const override {
    return moves::permute(in[0], axes);
  }
  Tensors backward(const Context& /*context*/, const Tensor& grad) const override {
    return {kernels::permute(grad, inverse_of(axes))};
  }

  Order axes;
};

struct Slice final : Move {
  explicit Slice(int along = 0, int64_t from = 0, int64_t to = 0, int64_t by = 1)
      : Move("slice"), axis(along), begin(from), end(to), step(by) {}
  void fields(Fields& field) override {
    field("axis", axis);
    field("begin", begin);
    field("end", end);
    field("step", step);
  }

  Shape target(const Shape& from) const override {
    if (step < 1) refuse("the step {} is not positive", step);
    Shape to = from;
    int64_t& size = to[wrap_axis(name(), axis, static_cast<int>(from.size()))];
    size = count(size);
    return to;
  }
  Traits traits(const Types& in) const override {
    return {.mixes_samples = wrap_axis(name(), axis, in[0].rank()) == 0, .moves_codes = true};
  }

  Tensor forward(Context& /*context*/, const Tensors& in) const override {
    const int along = wrap_axis(name(), axis, in[0].rank());
    return moves::take(in[0], along, indices(in[0].size(along)));
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    const int along = wrap_axis(name(), axis, grad.rank());
    const int64_t size = context.shape(0)[along];
    return {kernels::take_gradient(grad, along, indices(size), size)};
  }

  static int64_t place(int64_t at, int64_t size) {
    return std::clamp<int64_t>(at < 0 ? at + size : at, 0, size);
  }
  int64_t count(int64_t size) const {
    const int64_t span = place(end, size) - place(begin, size);
    return span > 0 ? (span - 1) / step + 1 : 0;
  }
  Shape indices(int64_t size) const {
    return kernels::positions(size, place(begin, size), count(size), step);
  }

  int axis;
  int64_t begin;
  int64_t end;
  int64_t step;
};

struct Concat final : Op {
  explicit Concat(int along = 0) : Op("concat"), axis(along) {}
  void fields(Fields& field) override { field("axis", axis); }

  ValueType infer(const Types& in) const override {
    if (in.empty()) refuse("there are no tensors to join");
    const int along = wrap_axis(name(), axis, in[0].rank());
    Shape joined = in[0].shape();
    joined[along] = 0;
    for (const ValueType& part : in) {
      Shape shape = part.shape();
      if (part.rank() == in[0].rank()) shape[along] = in[0].size(along);
      if (shape != in[0].shape() || part.dtype() != in[0].dtype()) {
        refuse("{} and {} do not join along axis {}", dtype_and_shape(in[0].dtype(), in[0].shape()),
               dtype_and_shape(part.dtype(), part.shape()), axis);
      }
      joined[along] += part.size(along);
    }
    return {in[0].dtype(), joined};
  }
  Traits traits(const Types& /*in*/) const override {
    return {.mixes_samples = false, .joins = true};
  }

  Tensor forward(Context& /*context*/, const Tensors& in) const override {
    return kernels::concat(in, wrap_axis(name(), axis, in[0].rank()));
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    const int along = wrap_axis(name(), axis, grad.rank());
    Tensors grads(context.edges.size());
    int64_t begin = 0;
    for (size_t i = 0; i < grads.size(); ++i) {
      const int64_t end = begin + context.shape(i)[along];
      if (context.needs(i)) grads[i] = slice(grad, along, begin, end);
      begin = end;
    }
    return grads;
  }

  int axis;
};

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) { return call<Reshape>({x}, shape); }
Tensor flatten(const Tensor& x, int first, int last) { return call<Flatten>({x}, first, last); }
Tensor unsqueeze(const Tensor& x, int axis) { return call<Squeeze>({x}, true, axis); }
Tensor squeeze(const Tensor& x, int axis) { return call<Squeeze>({x}, false, axis); }
Tensor concat(const Tensors& parts, int axis) { return call<Concat>(parts, axis); }

Tensor permute(const Tensor& x, const std::vector<int>& axes) {
  Order order = axes;
  for (int& axis : order) axis = wrap_axis("permute", axis, x.rank());
  return call<Permute>({x}, std::move(order));
}

Tensor transpose(const Tensor& x, int a, int b) {
  Order order = row_major(x.rank());
  std::swap(order[wrap_axis("transpose", a, x.rank())], order[wrap_axis("transpose", b, x.rank())]);
  return permute(x, order);
}

Tensor slice(const Tensor& x, int axis, int64_t begin, int64_t end, int64_t step) {
  return call<Slice>({x}, axis, begin, end, step);
}

void detail::list_shape_ops(OpTable& table) {
  table.add<Reshape>(1);
  table.add<Flatten>(1);
  table.add<Squeeze>(1, false);
  table.add<Squeeze>(1, true);
  table.add<Permute>(1);
  table.add<Slice>(1);
  table.add<Concat>(OpTable::kAnyCount);
  list_pad_ops(table);
}

}  // namespace stepgrad
