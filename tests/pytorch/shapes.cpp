#include "autograd/onnx_ops.hpp"
#include "cases.hpp"

namespace stepgrad {
namespace {

TEST_CASE("reshaping") {
  TORCH_OP("r(2,3,7).reshape(7,6)", reshape(a, {7, 6}));
  TORCH_OP("r(2,3,2,5).reshape(2,-1,5)", reshape(a, {2, -1, 5}));
  TORCH_OP("r(1).reshape(())", reshape(a, {}));
  TORCH_OP("r(2,3,2,5).flatten()", flatten(a));
  TORCH_OP("r(2,3,2,5).flatten(1)", flatten(a, 1));
  TORCH_OP("r(2,3,2,5).flatten(1,-2)", flatten(a, 1, -2));
  TORCH_OP("r().flatten()", flatten(a));
  TORCH_OP("r(2,3,7).unsqueeze(1)", unsqueeze(a, 1));
  TORCH_OP("r(2,3,7).unsqueeze(-1)", unsqueeze(a, -1));
  TORCH_OP("r(2,1,7).squeeze(-2)", squeeze(a, -2));
  TORCH_OP("r(2,3,2,5).permute(2,0,-1,1)", permute(a, {2, 0, -1, 1}));
  TORCH_OP("r(2,3,7).transpose(0,-1)", transpose(a, 0, -1));
  TORCH_OP("r(2,3,7).transpose(1,2).reshape(-1)", reshape(transpose(a, 1, 2), {-1}));
}

TEST_CASE("slice and concat") {
  TORCH_OP("r(2,3,7)[:,1:]", slice(a, 1, 1));
  TORCH_OP("r(2,3,7)[...,1:-1:2]", slice(a, -1, 1, -1, 2));
  TORCH_OP("r(2,3,7)[-1:99]", slice(a, 0, -1, 99));
  TORCH_OP("r(37)[-99::50]", slice(a, 0, -99, INT64_MAX, 50));
  TORCH_OP("r(2,3,7)[:,2:1]", slice(a, 1, 2, 1));
  TORCH_OP("labels(9, 3,7)[:,2:5]", slice(a, 1, 2, 5));
  TORCH_OP("cat([r(2,3,7), r(1,3,7)])", concat({a, b}));
  TORCH_OP("cat([r(2,3,7), r(2,1,7), r(2,0,7), r(2,2,7)], 1)", concat({a, b, c, d}, 1));
  TORCH_OP("cat([x := r(2,3,7), r(2,3,1, grad=False), x], -1)", concat({a, b, a}, -1));
  TORCH_OP("cat([labels(9, 3), labels(9, 2)])", concat({a, b}));
}

TEST_CASE("expand and gather") {
  TORCH_OP("r(2,1,7).expand(-1,3,7)", expand(a, {-1, 3, 7}));
  TORCH_OP("r(2,3,1,1).expand(2,2,3,2,5)", expand(a, {2, 2, 3, 2, 5}));
  TORCH_OP("r().expand(2,3)", expand(a, {2, 3}));
  TORCH_OP("r(1,3).expand(0,3)", expand(a, {0, 3}));
  TORCH_OP("labels(9, 3,1).expand(3,2)", expand(a, {3, 2}));
  TORCH_OP("r(1,1,7).expand(len(r(3,2, grad=False)),2,7)", detail::expand_batch(a, b, {2, -1}));
  TORCH_OP("F.embedding(weight=r(5,7), input=labels(5, 2,6))", detail::gather(a, 0, b));
  TORCH_OP("r(2,3,2,5)[:,given([2,-3,2,1])]", detail::gather(a, 1, b));
  TORCH_OP("r(2,3,7)[...,labels(7, 2,2, dtype=int32)]", detail::gather(a, -1, b));
  TORCH_OP("r(2,3,7)[:,given(-1)]", detail::gather(a, 1, b));
}

TEST_CASE("interpolate") {
  using enum InterpolationMode;
  TORCH_OP("F.interpolate(r(2,3,2,5), (4,15))", interpolate(a, {4, 15}));
  TORCH_OP("F.interpolate(r(2,3,7), 3)", interpolate(a, {3}));
  TORCH_OP("F.interpolate(r(1,2,2,3,2), (3,4,5))", interpolate(a, {3, 4, 5}));
  TORCH_OP("F.interpolate(labels(9, 1,2,2,3, dtype=uint8), (5,4))", interpolate(a, {5, 4}));
  // At these sizes PyTorch picks other positions than ONNX would.
  TORCH_OP("F.interpolate(r(1,1,14,2), (16,82))", interpolate(a, {16, 82}));
  TORCH_OP("F.interpolate(r(2,3,7), 16, mode='linear')", interpolate(a, {16}, {Linear}));
  TORCH_OP("F.interpolate(r(2,3,7), 1, mode='linear')", interpolate(a, {1}, {Linear}));
  TORCH_OP("F.interpolate(r(2,3,7), 4, mode='linear', align_corners=True)",
           interpolate(a, {4}, {Linear, true}));
  TORCH_OP("F.interpolate(r(2,3,2,5), (4,3), mode='bilinear')", interpolate(a, {4, 3}, {Linear}));
  TORCH_OP("F.interpolate(r(1,17,1,3), (2,6), mode='bilinear', align_corners=True)",
           interpolate(a, {2, 6}, {Linear, true}));
  TORCH_OP("F.interpolate(r(1,2,2,3,2), (3,4,5), mode='trilinear')",
           interpolate(a, {3, 4, 5}, {Linear}));
}

TEST_CASE("pad") {
  TORCH_OP("F.pad(r(2,3,7), (1,2))", pad(a, {1, 2}));
  TORCH_OP("F.pad(r(2,3,7), (0,1,2,0,1,0), value=-2)", pad(a, {0, 1, 2, 0, 1, 0}, {.value = -2}));
  TORCH_OP("F.pad(r(2,3,7), (-2,1,1,-1))", pad(a, {-2, 1, 1, -1}));
  TORCH_OP("F.pad(r(1,2,3,4), (3,1,0,2), 'reflect')", pad(a, {3, 1, 0, 2}, {PaddingMode::Reflect}));
  TORCH_OP("F.pad(r(2,3,7), (-2,3), 'reflect')", pad(a, {-2, 3}, {PaddingMode::Reflect}));
  TORCH_OP("F.pad(r(1,2,3,4), (5,1,0,2), 'replicate')",
           pad(a, {5, 1, 0, 2}, {PaddingMode::Replicate}));
  TORCH_OP("F.pad(r(2,3,7), (2,-3), 'replicate')", pad(a, {2, -3}, {PaddingMode::Replicate}));
  TORCH_OP("F.pad(r(1,2,3,4), (4,1,0,2), 'circular')",
           pad(a, {4, 1, 0, 2}, {PaddingMode::Circular}));
  TORCH_OP("F.pad(r(2,3,7), (-2,3), 'circular')", pad(a, {-2, 3}, {PaddingMode::Circular}));
  TORCH_OP("F.pad(labels(9, 3,2), (1,1), value=7)", pad(a, {1, 1}, {.value = 7}));
}

TEST_CASE("casts") {
  TORCH_OP("r(2,3,7).clone()", clone(a));
  TORCH_OP("r(2,3,7, scale=30).long()", cast(a, DType::Int64));
  TORCH_OP("r(2,3,7, scale=30).char()", cast(a, DType::Int8));
  TORCH_OP("edges(nan).bool()", cast(a, DType::Bool));
  TORCH_OP("edges(inf, nan, 65519, 65520, 2049, 6e-8, grad=False).half()", cast(a, DType::Float16));
  TORCH_OP("edges(inf, nan, 257, 259, 3.4e38, grad=False).bfloat16()", cast(a, DType::BFloat16));
  TORCH_OP("r(2,3,7, grad=False).double()", cast(a, DType::Float64));
  TORCH_OP("labels(256, 2,3,7, dtype=uint8).float()", cast(a, DType::Float32));
  TORCH_OP("(x := r(37)) * x.detach()", a * detach(a));
}

}  // namespace
}  // namespace stepgrad
