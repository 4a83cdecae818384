#include <cmath>

#include "autograd/onnx_ops.hpp"
#include "cases.hpp"

namespace stepgrad {
namespace {

TEST_CASE("arithmetic broadcasts") {
  TORCH_OP("r(2,3,7) + r(2,3,7)", a + b);
  TORCH_OP("r(2,1,7) + r(3,1)", a + b);
  TORCH_OP("r() + r(37)", a + b);
  TORCH_OP("r(0,3) + r(3)", a + b);
  TORCH_OP("r(2,3,7) - r(3,1)", a - b);
  TORCH_OP("r(1,3,1,5) - r(2,1,2,1)", a - b);
  TORCH_OP("r(2,3,7) * r(2,3,7)", a * b);
  TORCH_OP("r(2,3,2,5) * r(3,1,1)", a * b);
  TORCH_OP("r(1) * r()", a * b);
  TORCH_OP("(x := r(2,3,7)) * x + x", a * a + a);
  TORCH_OP("r(2,3,7) / u(7)", a / b);
  TORCH_OP("r(3,1) / u(2,3,7)", a / b);
  TORCH_OP("2 + r(37) * 3 - 0.5", 2 + a * 3 - 0.5);
  TORCH_OP("1 - 2 / u(37)", 1 - 2 / a);
  TORCH_OP("-r(2,3,7) / 4", -a / 4);
  TORCH_OP("given([[1.], [0], [-2], [inf]]) / given([[0., 1, -3, inf]] * 4, False)", a / b);
}

TEST_CASE("powers") {
  TORCH_OP("u(2,3,7) ** r(3,1)", pow(a, b));
  TORCH_OP("r(37) ** 2", pow(a, 2));
  TORCH_OP("r(37) ** 3", pow(a, 3));
  TORCH_OP("r(37) ** 7", pow(a, 7));
  TORCH_OP("r(37) ** -2", pow(a, -2));
  TORCH_OP("u(37) ** -0.5", pow(a, -0.5));
  TORCH_OP("2 ** r(37)", pow(2, a));
  TORCH_OP("edges(inf) ** 0", pow(a, 0));
  TORCH_OP("edges(inf) ** 1", pow(a, 1));
  TORCH_OP("edges(inf, -inf, nan) ** 2", pow(a, 2));
  TORCH_OP("edges(inf) ** 0.5", pow(a, 0.5));
  TORCH_OP("given([0., 0, 0, 0, 0, 1, -2, -2]) ** given([0., 1, 2.5, 0.5, -1, 9, 3, 0.5])",
           pow(a, b));
}

TEST_CASE("minimum, maximum, where and clamp") {
  TORCH_OP("minimum(r(2,3,7), r(3,1))", minimum(a, b));
  TORCH_OP("maximum(r(2,3,7), r(3,1))", maximum(a, b));
  TORCH_OP("minimum(ties(37), ties(37))", minimum(a, b));
  TORCH_OP("maximum(ties(37), ties(37))", maximum(a, b));
  TORCH_OP("minimum(given([nan, 1, inf, -inf]), given([1, nan, inf, 0]))", minimum(a, b));
  TORCH_OP("maximum(given([nan, 1, inf, -inf]), given([1, nan, inf, 0]))", maximum(a, b));
  TORCH_OP("maximum(given([0., -1]), given([-1., 0])).sqrt()", sqrt(maximum(a, b)));
  TORCH_OP("where(r(2,1,7) > 0, r(3,7), r(2,3,1))", where(a > 0, b, c));
  TORCH_OP("where(ties(37) == 0, 2, r(37))", where(a == 0, 2, b));
  TORCH_OP("r(2,3,7).clamp(-0.5, 1)", clamp(a, -0.5, 1));
  TORCH_OP("edges(inf, -inf, nan).clamp(-1, 2.5)", clamp(a, -1, 2.5));
  TORCH_OP("edges(inf, -inf).clamp(0, inf)", clamp(a, 0, INFINITY));
}

TEST_CASE("comparisons") {
  TORCH_OP("ties(2,3,7) == ties(3,1)", a == b);
  TORCH_OP("ties(2,3,7) != ties(3,1)", a != b);
  TORCH_OP("ties(2,3,7) < ties(3,1)", a < b);
  TORCH_OP("ties(2,3,7) <= ties(3,1)", a <= b);
  TORCH_OP("ties(2,3,7) > ties(3,1)", a > b);
  TORCH_OP("ties(2,3,7) >= ties(3,1)", a >= b);
  TORCH_OP("edges(inf, -inf, nan) >= 0", a >= 0);
  TORCH_OP("edges(inf, -inf, nan) != 1.5", a != 1.5);
  TORCH_OP("labels(3, 37) == labels(3, 37, dtype=uint8)", a == b);
  TORCH_OP("given([2**40, 2**50 + 1]) > given([2**40 - 1, 2**50])", a > b);
}

TEST_CASE("functions") {
  TORCH_OP("r(2,3,7).exp()", exp(a));
  TORCH_OP("u(2,3,7).log()", log(a));
  TORCH_OP("u(2,3,7).sqrt()", sqrt(a));
  TORCH_OP("r(2,3,7).abs()", abs(a));
  TORCH_OP("r(2,3,7).sign()", sign(a));
  TORCH_OP("r(2,3,7, scale=3).floor()", floor(a));
  TORCH_OP("r(2,3,7, scale=3).round()", round(a));
}

TEST_CASE("functions at their edges") {
  TORCH_OP("edges(inf, -inf, nan).exp()", exp(a));
  TORCH_OP("edges(inf, -inf, nan).log()", log(a));
  TORCH_OP("given([1e-40, 1e-44, 3e38], False).log()", log(a));
  TORCH_OP("edges(inf, -inf, nan).sqrt()", sqrt(a));
  TORCH_OP("edges(inf, -inf, nan).abs()", abs(a));
  TORCH_OP("edges(inf, -inf, nan).sign()", sign(a));
  TORCH_OP("edges(inf, -inf, nan).floor()", floor(a));
  TORCH_OP("edges(inf, -inf, nan).round()", round(a));
}

TEST_CASE("erf and ceil") {
  TORCH_OP("r(2,3,7).erf()", detail::erf(a));
  TORCH_OP("r(37, scale=0.01).erf()", detail::erf(a));
  TORCH_OP("edges(inf, -inf, nan).erf()", detail::erf(a));
  TORCH_OP("edges(inf, -inf, nan).ceil()", detail::ceil(a));
}

}  // namespace
}  // namespace stepgrad
