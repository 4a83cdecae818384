#include "autograd/value_type.hpp"

#include "autograd/coded.hpp"
#include "core/fail.hpp"

namespace stepgrad::detail {

ValueType::ValueType(const Tensor& x) {
  if (!x.defined()) return;
  *this = {x.dtype(), x.shape()};
  if (const auto codes = Coded::of(x)) coded = codes->kind();
}

const ValueType& ValueType::checked() const {
  if (!defined_) fail("Tensor", "the handle is undefined, so it has no shape or values");
  return *this;
}

}  // namespace stepgrad::detail
