// Padding and cropping, one axis after another from the last.
#include <algorithm>

#include <stepgrad/autograd/shape.hpp>

#include "autograd/coded.hpp"
#include "autograd/moves.hpp"
#include "autograd/op_table.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad {

using namespace detail;

namespace {

struct Pad final : Op {
  explicit Pad(Shape by = {}, PadOptions how = {})
      : Op("pad"), amounts(std::move(by)), options(how) {}
  void fields(Fields& field) override {
    field.lengths("amounts", amounts);
    field("mode", options.mode, {"constant", "reflect", "replicate", "circular"});
    field("value", options.value);
  }

  ValueType infer(const Types& in) const override {
    const Shape& from = in[0].shape();
    if (amounts.size() % 2 != 0 || pairs() > std::ssize(from)) {
      refuse("{} is not a pair for each of the last axes of {}", to_string(amounts),
             to_string(from));
    }
    Shape to = from;
    for (int pair = 0; pair < pairs(); ++pair) {
      const Axis axis = axis_of(from, pair);
      expect_pair(name(), "amount", {axis.before, axis.after}, -axis.size);
      const int64_t most = std::max(axis.before, axis.after);
      const PaddingMode mode = options.mode;
      if (axis.padded() < 0 || (mode == PaddingMode::Reflect && most >= axis.size) ||
          (mode == PaddingMode::Circular && most > axis.period()) ||
          (mode != PaddingMode::Zeros && axis.size == 0)) {
        refuse("amounts {} are too large for shape {} in this mode", to_string(amounts),
               to_string(from));
      }
      to.rbegin()[pair] = axis.padded();
    }
    return moved(in, std::move(to));
  }
  // One axis may have grown before another is cropped.
  Traits traits(const Types& in) const override {
    Traits all{.mixes_samples = pairs() == in[0].rank(),
               .moves_codes = options.value == 0 || pairs() == 0};
    Shape shape = in[0].shape();
    for (int pair = 0; pair < pairs(); ++pair) {
      shape.rbegin()[pair] = axis_of(shape, pair).padded();
      all.scratch_bytes = std::max(
          all.scratch_bytes, Traits::count(shape) * static_cast<double>(size_of(in[0].dtype())));
    }
    all.operations = all.scratch_bytes * pairs();
    return all;
  }

  Tensor forward(Context& /*context*/, const Tensors& in) const override {
    if (pairs() == 0) {
      const auto coded = Coded::of(in[0]);
      return coded ? Coded::tensor(coded->codes, coded->grid) : snapshot(in[0]);
    }
    Tensor y = in[0];
    for (int pair = 0; pair < pairs(); ++pair) {
      const int axis = y.rank() - 1 - pair;
      const Shape from = indices(in[0].shape(), pair);
      y = options.value == 0 ? moves::take(y, axis, from)
                             : kernels::take(y, axis, from, options.value);
    }
    return y;
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    const Shape& shape = context.shape(0);
    Tensor dx = grad;
    for (int pair = 0; pair < pairs(); ++pair) {
      const int axis = grad.rank() - 1 - pair;
      dx = kernels::take_gradient(dx, axis, indices(shape, pair), shape[axis]);
    }
    return {dx};
  }

  int pairs() const { return static_cast<int>(amounts.size() / 2); }

  struct Axis {
    int64_t padded() const { return size + before + after; }
    // Circular padding repeats what cropping leaves, as in PyTorch.
    int64_t period() const {
      return size + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
    }
    int64_t size;
    int64_t before;
    int64_t after;
  };
  Axis axis_of(const Shape& shape, size_t pair) const {
    return {shape[shape.size() - 1 - pair], amounts[2 * pair], amounts[2 * pair + 1]};
  }

  // Where position `i` comes from, which may lie outside the axis; -1 for the constant.
  int64_t source(const Axis& axis, int64_t i) const {
    if (i >= 0 && i < axis.size) return i;
    if (options.mode == PaddingMode::Zeros) return -1;
    if (options.mode == PaddingMode::Circular) return i < 0 ? i + axis.period() : i - axis.period();
    const int64_t edge = i < 0 ? 0 : axis.size - 1;
    return options.mode == PaddingMode::Reflect ? 2 * edge - i : edge;
  }
  Shape indices(const Shape& shape, size_t pair) const {
    const Axis axis = axis_of(shape, pair);
    Shape list(axis.padded());
    for (int64_t i = 0; i < axis.padded(); ++i) list[i] = source(axis, i - axis.before);
    return list;
  }

  Shape amounts;
  PadOptions options;
};

}  // namespace

Tensor pad(const Tensor& x, const std::vector<int64_t>& amounts, PadOptions options) {
  return call<Pad>({x}, amounts, options);
}

void detail::list_pad_ops(OpTable& table) { table.add<Pad>(1); }

}  // namespace stepgrad
