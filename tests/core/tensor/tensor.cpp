#include <sstream>

#include "core/tensor_impl.hpp"
#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

TEST_CASE("a tensor knows its shape, dtype and values") {
  const Tensor x = tensor<int32_t>({1, 2, 3, 4, 5, 6}, {2, 3});
  CHECK(x.shape() == Shape{2, 3});
  CHECK(x.size(-1) == 3);
  CHECK(x.numel() == 6);
  CHECK(x.dtype() == DType::Int32);
  CHECK(x.to_vector<int32_t>() == std::vector{1, 2, 3, 4, 5, 6});
  CHECK(full({}, 2.5).item() == 2.5F);
  CHECK(zeros({2, 0}).to_vector().empty());
  CHECK(arange(3).to_vector() == std::vector<float>{0, 1, 2});
  CHECK(ones({2}, DType::Bool).to_vector<bool>() == std::vector{true, true});
}

TEST_CASE("misuse of a tensor names the cause") {
  const Tensor x = zeros({2, 3});
  CHECK(fails([] { Tensor().shape(); }, {"undefined"}));
  CHECK(fails([] { zeros({2, -1}); }, {"[2, -1]", "negative"}));
  CHECK(fails([] { zeros({1 << 30, 1 << 30, 1 << 30}); }, {"too large"}));
  CHECK(fails([] { tensor({1, 2, 3}, {2, 2}); }, {"4 values", "3 are given"}));
  CHECK(fails([&] { x.size(2); }, {"rank 2", "axis 2"}));
  CHECK(fails([&] { x.item(); }, {"[2, 3]"}));
  CHECK(fails([&] { x.read<int8_t>(); }, {"float32", "int8"}));
  CHECK(fails([&] { x.write<double>(); }, {"float32", "float64"}));
  CHECK(fails([&] { x.copy_from(zeros({3, 2})); }, {"[3, 2]", "[2, 3]"}));
  CHECK(fails([&] { x.set_grad(zeros({3})); }, {"[3]", "[2, 3]"}));
  CHECK(fails([] { zeros({1}, DType::Int8).set_requires_grad(); }, {"int8"}));
}

TEST_CASE("handles and views share their elements") {
  const Tensor x = zeros({2, 3});
  const Tensors handles = {x};
  const Tensor flat = reshape(x, {6});
  const Tensor turned = transpose(x, 0, 1);
  CHECK(handles[0].is(x));
  CHECK_FALSE(flat.is(x));
  handles[0].write<float>()[1] = 1;
  flat.write<float>()[5] = 2;
  turned.write<float>()[1] = 3;
  CHECK(identical(x, tensor({0, 1, 0, 3, 0, 2}, {2, 3})));
  CHECK(identical(turned, tensor({0, 3, 1, 0, 0, 2}, {3, 2})));
}

TEST_CASE("a reader keeps what it saw, through writes and beyond the tensor's life") {
  Tensor x = tensor({1, 2});
  const auto before = x.read<float>();
  x.write<float>()[0] = 7;
  CHECK(x.read<float>()[0] == 7);
  x = {};
  const Tensor successor = full({2}, 9);
  CHECK(before[0] == 1);
  CHECK(before[1] == 2);
}

TEST_CASE("a copy made while a writer is open does not follow it") {
  const Tensor x = tensor({1, 2});
  const auto writer = x.write<float>();
  writer[0] = 3;
  const Tensor copy = clone(x);
  writer[1] = 4;
  CHECK(identical(copy, tensor({3, 2})));
  CHECK(identical(x, tensor({3, 4})));
}

TEST_CASE("a write to a clone, or to its source, leaves the other alone") {
  const Tensor x = tensor({1, 2});
  const Tensor first = clone(x);
  const Tensor second = clone(x);
  first.write<float>()[0] = 5;
  x.write<float>()[1] = 6;
  CHECK(identical(first, tensor({5, 2})));
  CHECK(identical(second, tensor({1, 2})));
  CHECK(identical(x, tensor({1, 6})));
}

TEST_CASE("copy_from converts, and may read a view of its target") {
  const Tensor x = zeros({2, 2});
  x.copy_from(tensor<int8_t>({1, -2, 3, 4}, {2, 2}));
  x.copy_from(transpose(x, 0, 1));
  CHECK(identical(x, tensor({1, 3, -2, 4}, {2, 2})));
}

TEST_CASE("NHWC data becomes an image without a copy") {
  const Tensor nhwc = zeros({2, 4, 5, 3});
  const Tensor image = permute(nhwc, {0, 3, 1, 2});
  CHECK(detail::bytes(image) == detail::bytes(nhwc));
  CHECK(detail::has_order(image, detail::innermost(1, 4)));
}

TEST_CASE("tensors print aligned, with their dtype and shape") {
  CHECK(to_string(Tensor()) == "undefined");
  CHECK(to_string(full({}, 1.5)) == "1.5 float32 []");
  CHECK(to_string(zeros({0})) == "[] float32 [0]");
  CHECK(to_string(tensor<bool>({true, false})) == "[ true, false] bool [2]");
  CHECK(to_string(tensor<int64_t>({INT64_MAX})) == "[9223372036854775807] int64 [1]");
  CHECK(to_string(transpose(tensor({1, -20, 3, 4}, {2, 2}), 0, 1)) ==
        "[[  1,   3],\n [-20,   4]] float32 [2, 2]");
  CHECK(to_string(ones({2, 1, 1})) == "[[[1]],\n\n [[1]]] float32 [2, 1, 1]");
  std::ostringstream stream;
  stream << arange(1000);
  CHECK(stream.str() == "[  0,   1,   2, ..., 997, 998, 999] float32 [1000]");
}

}  // namespace
}  // namespace stepgrad::testing
