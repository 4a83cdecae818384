#include "core/kernels/layout.hpp"
#include "core/tensor_impl.hpp"
#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

TEST_CASE("NHWC images reach the kernels, and results leave them, without a copy") {
  const Tensor nhwc = randn({2, 5, 4, 3});
  const Tensor x = permute(nhwc, {0, 3, 1, 2});
  CHECK(detail::data(detail::kernels::to_channels_last(x)) == detail::data(nhwc));

  nn::Conv2d conv(3, 7, 3);
  const Tensor y = conv(x);
  CHECK(identical(y, conv(tensor(x.to_vector(), x.shape()))));
  CHECK(permute(y, {0, 2, 3, 1}).read<float>().data() == detail::data(y));
}

}  // namespace
}  // namespace stepgrad::testing
