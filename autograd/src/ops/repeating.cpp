// Ops that move values and may repeat them.
#include <utility>

#include <stepgrad/autograd/shape.hpp>

#include "autograd/moves.hpp"
#include "autograd/onnx_ops.hpp"
#include "autograd/op_table.hpp"
#include "core/dtype_table.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad {

using namespace detail;

namespace {

// The shape that `from` broadcasts to, where a size of -1 in `sizes` is its own.
Shape expanded(std::string_view op, const Shape& from, const Shape& sizes) {
  Shape to = sizes;
  bool fits = to.size() >= from.size();
  for (int64_t back = 0; fits && back < std::ssize(from); ++back) {
    const int64_t own = from.rbegin()[back];
    int64_t& size = to.rbegin()[back];
    if (size == -1) size = own;
    fits = size == own || own == 1;
  }
  if (!fits || std::ranges::any_of(to, [](int64_t size) { return size < 0; })) {
    fail(op, "shape {} cannot become {}; only axes of size 1 grow, and new ones come first",
         to_string(from), to_string(sizes));
  }
  numel(to);  // Throws for a shape beyond any memory.
  return to;
}

// Tracing puts one of the two below in place of the other, so they must compute alike.
struct Expanding : Op {
  Expanding(std::string_view name, Shape sizes) : Op(name), shape(std::move(sizes)) {}
  void fields(Fields& field) override { field("shape", shape); }

  Traits traits(const Types& /*in*/) const override {
    return {.mixes_samples = false, .moves_codes = true};
  }

  Tensor forward(Context& context, const Tensors& in) const override {
    return moves::expand(in[0], context.result.shape());
  }
  Tensors backward(const Context& /*context*/, const Tensor& grad) const override { return {grad}; }

  Shape shape;
};

struct Expand final : Expanding {
  explicit Expand(Shape sizes = {}) : Expanding("expand", std::move(sizes)) {}

  ValueType infer(const Types& in) const override {
    return moved(in, expanded(name(), in[0].shape(), shape));
  }
};

// No attribute may depend on the batch size, so this takes it from a second input.
struct ExpandBatch final : Expanding {
  explicit ExpandBatch(Shape sizes = {}) : Expanding("expand_batch", std::move(sizes)) {}

  ValueType infer(const Types& in) const override {
    Shape sizes = shape;
    sizes.insert(sizes.begin(), in[1].size(0));
    return moved(in, expanded(name(), in[0].shape(), sizes));
  }
};

struct Gather final : Op {
  explicit Gather(int along = 0) : Op("gather"), axis(along) {}
  void fields(Fields& field) override { field("axis", axis); }

  ValueType infer(const Types& in) const override {
    if (row_of(in[1].dtype()).floating || in[1].dtype() == DType::Bool)
      refuse("the indices hold {}; cast them to int64", to_string(in[1].dtype()));
    Shape shape = in[0].shape();
    const auto place = shape.erase(shape.begin() + wrap_axis(name(), axis, in[0].rank()));
    shape.insert(place, in[1].shape().begin(), in[1].shape().end());
    numel(shape);  // Throws for a shape beyond any memory.
    return moved(in, shape);
  }
  // Along axis 0, each sample's indices may pick from a table, but not from the batch.
  Traits traits(const Types& in) const override {
    return {.mixes_samples = wrap_axis(name(), axis, in[0].rank()) == 0 &&
                             (in[1].rank() == 0 || in[0].size(0) == in[1].size(0)),
            .moves_codes = true,
            .scratch_bytes = Traits::count(in[1].shape()) * sizeof(int64_t)};
  }

  Tensor forward(Context& context, const Tensors& in) const override {
    const int along = wrap_axis(name(), axis, in[0].rank());
    const int64_t size = in[0].size(along);
    const Tensor wide = kernels::to_row_major(kernels::cast(in[1], DType::Int64));
    const auto* given = data<int64_t>(wide);
    const auto indices = std::make_shared<Shape>(given, given + wide.numel());
    for (int64_t& index : *indices) {
      if (index < -size || index >= size)
        refuse("index {} is outside axis {} of {}", index, along, to_string(in[0].shape()));
      if (index < 0) index += size;
    }
    context.state = indices;
    const Tensor taken = moves::take(in[0], along, *indices);
    return wide.rank() == 1 ? taken : moves::reshape(taken, context.result.shape());
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    const Shape& indices = *static_cast<const Shape*>(context.state.get());
    Shape taken = context.shape(0);
    const int along = wrap_axis(name(), axis, static_cast<int>(taken.size()));
    const int64_t size = std::exchange(taken[along], std::ssize(indices));
    const Tensor flat = grad.shape() == taken ? grad : kernels::reshape(grad, taken);
    return {kernels::take_gradient(flat, along, indices, size)};
  }

  int axis;
};

}  // namespace

Tensor expand(const Tensor& x, const Shape& shape) {
  expanded("expand", x.shape(), shape);  // So that an error shows the sizes as they were given.
  // A size that stays may be the batch's, which a graph must not record.
  Shape sizes = shape;
  for (int back = 0; back < x.rank(); ++back) {
    if (sizes.rbegin()[back] == x.size(-1 - back)) sizes.rbegin()[back] = -1;
  }
  return call<Expand>({x}, std::move(sizes));
}

Tensor detail::expand_batch(const Tensor& x, const Tensor& like, const Shape& sizes) {
  return call<ExpandBatch>({x, alias(like)}, sizes);
}

Tensor detail::gather(const Tensor& x, int axis, const Tensor& indices) {
  return call<Gather>({x, indices}, axis);
}

void detail::list_repeating_ops(OpTable& table) {
  table.add<Expand>(1);
  table.add<ExpandBatch>(2);
  table.add<Gather>(2);
}

}  // namespace stepgrad
