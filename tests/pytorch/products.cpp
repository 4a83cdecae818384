#include "cases.hpp"

namespace stepgrad {
namespace {

constexpr Padding kSame = Padding::same();

TEST_CASE("matmul") {
  TORCH_OP("r(3,17) @ r(17,5)", matmul(a, b));
  TORCH_OP("r(1,1) @ r(1,1)", matmul(a, b));
  TORCH_OP("r(19) @ r(19)", matmul(a, b));
  TORCH_OP("r(3) @ r(2,3,7)", matmul(a, b));
  TORCH_OP("r(2,3,7) @ r(7)", matmul(a, b));
  TORCH_OP("r(2,3,7) @ r(7,1)", matmul(a, b));
  TORCH_OP("r(2,3,7) @ r(2,7,2)", matmul(a, b));
  TORCH_OP("r(2,1,2,5) @ r(3,5,2)", matmul(a, b));
  TORCH_OP("r(3,0) @ r(0,2)", matmul(a, b));
}

TEST_CASE("linear") {
  TORCH_OP("F.linear(r(3,17), r(5,17), r(5))", linear(a, b, c));
  TORCH_OP("F.linear(r(1,1), r(19,1))", linear(a, b));
  TORCH_OP("F.linear(r(7), r(3,7), r(3))", linear(a, b, c));
  TORCH_OP("F.linear(r(2,3,7), r(1,7), r(1))", linear(a, b, c));
  TORCH_OP("F.linear(r(2,3,2,5), r(3,5), r(3))", linear(a, b, c));
  TORCH_OP("F.linear(r(0,3), r(2,3), r(2))", linear(a, b, c));
  TORCH_OP("F.linear(r(3,17, grad=False), r(5,17, grad=False), r(5))", linear(a, b, c));
}

TEST_CASE("conv2d") {
  TORCH_OP("F.conv2d(r(2,3,5,4), r(2,3,3,3), r(2))", conv2d(a, b, c));
  TORCH_OP("F.conv2d(r(1,1,5,4), r(1,1,3,2), None, 1, 1)", conv2d(a, b, {}, {1, 1}));
  TORCH_OP("F.conv2d(r(1,17,2,1), r(19,17,1,1), r(19))", conv2d(a, b, c));
  TORCH_OP("F.conv2d(r(2,3,5,4), r(2,3,1,1), None, 2)", conv2d(a, b, {}, {2}));
  TORCH_OP("F.conv2d(r(2,3,5,4), r(2,3,2,3), r(2), (2,3), (0,2))",
           conv2d(a, b, c, {{2, 3}, {0, 2}}));
  TORCH_OP("F.conv2d(r(1,2,7,6), r(2,2,3,2), r(2), 2, 1, (2,3))", conv2d(a, b, c, {2, 1, {2, 3}}));
  TORCH_OP("F.conv2d(r(1,2,2,2), r(2,2,2,1), r(2), 1, 3)", conv2d(a, b, c, {1, 3}));
  TORCH_OP("F.conv2d(r(1,2,1,1), r(2,2,3,3), r(2), 1, 1)", conv2d(a, b, c, {1, 1}));
  TORCH_OP("F.conv2d(r(0,2,3,3), r(2,2,3,3), r(2))", conv2d(a, b, c));
  TORCH_OP("F.conv2d(r(2,3,5,4, grad=False), r(2,3,3,3), r(2))", conv2d(a, b, c));
  TORCH_OP("F.conv2d(r(2,3,5,4), r(2,3,3,3, grad=False), r(2))", conv2d(a, b, c));
}

TEST_CASE("conv2d in groups") {
  TORCH_OP("F.conv2d(r(1,4,3,4), r(6,2,2,2), r(6), groups=2)", conv2d(a, b, c, {.groups = 2}));
  TORCH_OP("F.conv2d(r(2,3,5,4), r(3,1,3,3), r(3), 1, 1, 1, 3)", conv2d(a, b, c, {1, 1, 1, 3}));
  TORCH_OP("F.conv2d(r(1,17,3,3), r(17,1,3,3), None, 2, 1, 1, 17)",
           conv2d(a, b, {}, {2, 1, 1, 17}));
  TORCH_OP("F.conv2d(r(2,3,5,4), r(6,1,2,2), r(6), 2, 1, 2, 3)", conv2d(a, b, c, {2, 1, 2, 3}));
}

TEST_CASE("conv2d with same and uneven padding") {
  TORCH_OP("F.conv2d(r(1,2,5,4), r(2,2,3,3), r(2), 1, 'same')", conv2d(a, b, c, {1, kSame}));
  TORCH_OP("F.conv2d(r(1,2,5,4), r(2,2,4,2), r(2), 1, 'same', (1,3))",
           conv2d(a, b, c, {1, kSame, {1, 3}}));
  // PyTorch has neither strides with "same" nor uneven padding, so these spell out the amounts.
  TORCH_OP("F.conv2d(F.pad(r(1,2,5,4), (0,1,1,1)), r(2,2,3,3), r(2), 2)",
           conv2d(a, b, c, {2, kSame}));
  TORCH_OP("F.conv2d(F.pad(r(1,2,5,4), (0,2,3,1)), r(2,2,3,3), r(2))",
           conv2d(a, b, c, {.padding = Padding::uneven({3, 0}, {1, 2})}));
}

TEST_CASE("conv1d") {
  TORCH_OP("F.conv1d(r(2,3,7), r(2,3,3), r(2))", conv1d(a, b, c));
  TORCH_OP("F.conv1d(r(1,1,37), r(1,1,4), None, 3, 2, 2)", conv1d(a, b, {}, {3, 2, 2}));
  TORCH_OP("F.conv1d(r(2,3,7), r(6,1,4), r(6), 1, 'same', 1, 3)",
           conv1d(a, b, c, {1, kSame, 1, 3}));
  TORCH_OP("F.conv1d(F.pad(r(2,3,7), (2,0)), r(2,3,3))",
           conv1d(a, b, {}, {1, Padding::uneven(2, 0)}));
}

TEST_CASE("conv_transpose2d") {
  TORCH_OP("conv_transpose2d(r(2,3,2,3), r(3,2,3,2), r(2))", conv_transpose2d(a, b, c));
  TORCH_OP("conv_transpose2d(r(1,1,1,1), r(1,17,2,2), None, 2)", conv_transpose2d(a, b, {}, {2}));
  TORCH_OP("conv_transpose2d(r(1,2,3,2), r(2,2,3,3), r(2), 2, 1, 1)",
           conv_transpose2d(a, b, c, {2, 1, 1}));
  TORCH_OP("conv_transpose2d(r(1,2,3,2), r(2,2,1,2), r(2), (2,3), (0,1), (1,2))",
           conv_transpose2d(a, b, c, {{2, 3}, {0, 1}, {1, 2}}));
  TORCH_OP("conv_transpose2d(r(1,4,2,2), r(4,3,2,2), r(6), 2, 0, 0, 2)",
           conv_transpose2d(a, b, c, {2, 0, 0, 2}));
  TORCH_OP("conv_transpose2d(r(2,3,2,3), r(3,1,3,3), r(3), 2, 1, 1, 3)",
           conv_transpose2d(a, b, c, {2, 1, 1, 3}));
  TORCH_OP("conv_transpose2d(r(1,2,3,2), r(2,2,2,2), r(2), 2, 1, 0, 1, 3)",
           conv_transpose2d(a, b, c, {.stride = 2, .padding = 1, .dilation = 3}));
  TORCH_OP("conv_transpose2d(r(1,2,3,2), r(2,2,2,2), r(2), 1, 0, 1, 1, 2)",
           conv_transpose2d(a, b, c, {.output_padding = 1, .dilation = 2}));
  TORCH_OP("conv_transpose2d(r(1,2,5,4), r(2,2,2,2), r(2), 2, (3,2), 1)",
           conv_transpose2d(a, b, c, {2, {3, 2}, 1}));
}

}  // namespace
}  // namespace stepgrad
