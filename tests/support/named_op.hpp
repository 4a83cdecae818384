#pragma once

#include "autograd/graph.hpp"

namespace stepgrad::testing {

/// The op that a model file would name so, for `inputs` operands.
inline std::shared_ptr<const detail::Op> named_op(const std::string& name,
                                                  const detail::Attributes& attributes,
                                                  size_t inputs = 1) {
  return detail::make_op({name, "", attributes, std::vector<int>(inputs)});
}

// The averages on integer totals, which have no functions.

inline Tensor integer_mean(const Tensor& x, const Shape& axes, bool keepdim = false) {
  return detail::apply(named_op("integer_mean", {{"axes", axes}, {"keepdim", int64_t{keepdim}}}),
                       {x});
}

inline Tensor integer_adaptive_avg_pool2d(const Tensor& x, Pair output) {
  return detail::apply(
      named_op("integer_adaptive_avg_pool2d", {{"output", Shape{output.h, output.w}}}), {x});
}

/// With a stride of 2 and a padding of 1.
inline Tensor integer_avg_pool2d(const Tensor& x, int64_t kernel, bool count_include_pad) {
  const detail::Attributes attributes = {{"kernel", Shape{kernel, kernel}},
                                         {"stride", Shape{2, 2}},
                                         {"padding", Shape{1, 1}},
                                         {"ceil_mode", int64_t{0}},
                                         {"count_include_pad", int64_t{count_include_pad}}};
  return detail::apply(named_op("integer_avg_pool2d", attributes), {x});
}

}  // namespace stepgrad::testing
