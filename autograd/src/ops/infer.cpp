// What ops share to check their arguments and to infer the types of their results.
#include "autograd/op.hpp"
#include "core/kernels/elementwise.hpp"

namespace stepgrad::detail {

ValueType Op::moved(const Types& inputs, Shape shape) const {
  ValueType result(inputs[0].dtype(), std::move(shape));
  if (inputs[0].has_plain_codes() && traits(inputs).moves_codes) result.coded = inputs[0].coded;
  return result;
}

ValueType ElementwiseOp::infer(const Types& inputs) const {
  expect_floats(name(), inputs);
  Shape shape;
  for (const ValueType& x : inputs) shape = kernels::broadcast_shape(name(), shape, x.shape());
  return {DType::Float32, std::move(shape)};
}

void expect_float(std::string_view op, const ValueType& x) {
  if (!x.defined()) fail(op, "an operand is undefined");
  if (x.dtype() != DType::Float32) {
    fail(op, "an operand of shape {} holds {}; cast it to float32", to_string(x.shape()),
         to_string(x.dtype()));
  }
}

void expect_floats(std::string_view op, const Types& operands) {
  for (const ValueType& x : operands) expect_float(op, x);
}

void expect_rank(std::string_view op, std::string_view role, const ValueType& x, int rank,
                 std::string_view layout) {
  expect_float(op, x);
  if (x.rank() != rank) fail(op, "{} has shape {}, not {}", role, to_string(x.shape()), layout);
}

void expect_optional(std::string_view op, std::string_view role, const ValueType& x,
                     const Shape& shape) {
  if (!x.defined()) return;
  expect_float(op, x);
  if (x.shape() != shape) {
    fail(op, "{} has shape {}, not {}", role, to_string(x.shape()), to_string(shape));
  }
}

void expect_pair(std::string_view op, std::string_view role, Pair value, int64_t least) {
  constexpr int64_t kMost = int64_t{1} << 24;
  for (const int64_t number : {value.h, value.w}) {
    if (number < least || number > kMost) {
      fail(op, "the {} {} is outside {} to {}", role, number, least, kMost);
    }
  }
}

void expect_probability(std::string_view op, float p) {
  if (!(p >= 0 && p <= 1)) fail(op, "the probability {} is outside 0 to 1", p);
}

}  // namespace stepgrad::detail
