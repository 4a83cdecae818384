#include <stepgrad/autograd/conv.hpp>
#include <stepgrad/autograd/math.hpp>

#include "autograd/op_table.hpp"
#include "autograd/product_op.hpp"
#include "core/kernels/elementwise.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad {

using namespace detail;

namespace {

Tensor flipped(const Tensor& x) { return kernels::permute(x, innermost(x.rank() - 2, x.rank())); }

struct Linear final : ProductOp {
  Linear() : ProductOp("linear") {}

  Sizes sizes(const ValueType& x, const ValueType& weight) const override {
    expect_float(name(), x);
    expect_rank(name(), "weight", weight, 2, "[out, in]");
    if (x.rank() == 0 || x.size(-1) != weight.size(1)) {
      refuse("input {} has {} features, weight {} expects {}", to_string(x.shape()),
             x.rank() == 0 ? 0 : x.size(-1), to_string(weight.shape()), weight.size(1));
    }
    Shape output = x.shape();
    output.back() = weight.size(0);
    return {
        {weight.size(1), weight.size(0)}, extent(output, 0, x.rank() - 1), output, x.rank() - 1};
  }

  static Tensor rows(const Sizes& sizes, const Tensor& x) {
    return kernels::reshape(x, {sizes.images, x.size(-1)});
  }
  Tensor float_sums(const Sizes& sizes, const Tensor& x, const Tensor& weight) const override {
    return kernels::reshape(kernels::matmul(rows(sizes, x), flipped(weight)), sizes.output);
  }
  Tensor input_gradient(const Sizes& sizes, const Tensor& grad,
                        const Tensor& weight) const override {
    Shape input = sizes.output;
    input.back() = weight.size(1);
    return kernels::reshape(kernels::matmul(rows(sizes, grad), weight), input);
  }
  Tensor weight_gradient(const Sizes& sizes, const Tensor& x, const Tensor& grad) const override {
    return kernels::matmul(flipped(rows(sizes, grad)), rows(sizes, x));
  }
};

// Of operands with at least two axes each.
struct Matmul final : Op {
  Matmul() : Op("matmul") {}

  ValueType infer(const Types& in) const override {
    const ValueType& a = in[0];
    const ValueType& b = in[1];
    expect_floats(name(), in);
    if (a.rank() < 2 || b.rank() < 2 || a.size(-1) != b.size(-2)) {
      refuse("shapes {} and {} do not multiply", to_string(a.shape()), to_string(b.shape()));
    }
    for (int axis = -3; axis >= -std::min(a.rank(), b.rank()); --axis) {
      if (a.size(axis) != b.size(axis) && a.size(axis) != 1 && b.size(axis) != 1) {
        refuse("the batches of {} and {} do not broadcast", to_string(a.shape()),
               to_string(b.shape()));
      }
    }
    const auto batches = [](const ValueType& x) {
      return Shape(x.shape().begin(), x.shape().end() - 2);
    };
    Shape shape = kernels::broadcast_shape(name(), batches(a), batches(b));
    shape.insert(shape.end(), {a.size(-2), b.size(-1)});
    return {DType::Float32, shape};
  }
  Traits traits(const Types& in) const override {
    Shape rows = infer(in).shape();
    rows.pop_back();
    const Pair matrix = {in[1].size(-2), in[1].size(-1)};
    return {.mixes_samples = false,
            .multiply_accumulates = Traits::count(rows) * Traits::count({matrix.h, matrix.w}),
            .operations = Traits::count(rows) *
                          Traits::count({Traits::lanes(matrix.h), Traits::lanes(matrix.w)})};
  }

  Tensor forward(Context& context, const Tensors& in) const override {
    context.save({context.needs(1) ? in[0] : Tensor(), context.needs(0) ? in[1] : Tensor()});
    return product(in[0], in[1]);
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    return {context.needs(0) ? product(grad, flipped(context.saved(1))) : Tensor(),
            context.needs(1) ? product(flipped(context.saved(0)), grad) : Tensor()};
  }

  static Tensor product(const Tensor& a, const Tensor& b) {
    const auto at_rank = [rank = std::max(a.rank(), b.rank())](const Tensor& x) {
      Shape shape = x.shape();
      shape.insert(shape.begin(), rank - x.rank(), 1);
      return kernels::reshape(x, shape);
    };
    return kernels::matmul(at_rank(a), at_rank(b));
  }
};

}  // namespace

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return call<Linear>({x, weight, bias});
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  expect_floats("matmul", {a, b});
  if (a.rank() > 0 && b.rank() > 0 && a.size(-1) != b.size(b.rank() == 1 ? 0 : -2)) {
    fail("matmul", "shapes {} and {} do not multiply", to_string(a.shape()), to_string(b.shape()));
  }
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), -1);
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);
  return call<Matmul>({a, b});
}

void detail::list_matmul_ops(OpTable& table) {
  table.add<Linear>(3);
  table.add<Matmul>(2);
}

}  // namespace stepgrad
