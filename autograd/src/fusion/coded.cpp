#include "autograd/coded.hpp"

#include "core/kernels/layout.hpp"
#include "core/kernels/quantize.hpp"

namespace stepgrad::detail {

Tensor Coded::tensor(const Tensor& codes, const Grid& grid) {
  return deferred_tensor(codes.shape(), order_of(codes),
                         std::make_shared<const Coded>(snapshot(codes), grid));
}

std::shared_ptr<const Coded> Coded::of(const Tensor& x) {
  return std::dynamic_pointer_cast<const Coded>(deferred_of(x));
}

Tensor Coded::compute() const {
  return kernels::to_order(kernels::dequantize(codes, grid), order_of(codes));
}

}  // namespace stepgrad::detail
