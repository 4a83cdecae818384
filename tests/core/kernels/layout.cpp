#include "core/kernels/layout.hpp"

#include "support/checks.hpp"
#include "support/kernel_paths.hpp"
#include "support/references.hpp"

namespace stepgrad::testing {
namespace {

using namespace detail;

Tensor counting(const Shape& shape, DType dtype = DType::Float32) {
  std::vector<float> values(numel(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 251);
  return kernels::cast(tensor(values, shape), dtype);
}

TEST_CASE("to_order puts each element of any width where its strides say") {
  const Shape shape = {7, 41, 131};
  const Order order = {2, 0, 1};
  const Shape strides = {41, 1, 7 * 41};
  std::vector<float> memory(numel(shape));
  for (int64_t i = 0; i < std::ssize(memory); ++i) {
    const Shape at = coordinates(i, shape);
    memory[at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2]] = i % 251;
  }
  for (const DType dtype : {DType::UInt8, DType::Int16, DType::Float32, DType::Int64}) {
    on_each_thread_count([&] {
      const Tensor arranged = kernels::to_order(counting(shape, dtype), order);
      CHECK(order_of(arranged) == order);
      const std::span raw(bytes(arranged), memory.size() * size_of(dtype));
      CHECK(identical(kernels::cast(from_bytes(raw, shape, dtype), DType::Float32),
                      tensor(memory, shape)));
      CHECK(identical(arranged, counting(shape, dtype)));
    });
  }
}

TEST_CASE("the bytes of colour images come to lie pixel by pixel") {
  for (const int64_t width : {1, 3, 7, 20, 45, 9001}) {
    const Shape shape = {2, 3, 2, width};
    std::vector<uint8_t> memory(numel(shape));
    for (int64_t i = 0; i < std::ssize(memory); ++i) {
      const Shape at = coordinates(i, shape);
      memory[((at[0] * 2 + at[2]) * width + at[3]) * 3 + at[1]] = i % 251;
    }
    on_each_path([&] {
      const Tensor arranged = kernels::to_channels_last(counting(shape, DType::UInt8));
      CHECK(std::equal(memory.begin(), memory.end(), data<uint8_t>(arranged)));
    });
  }
}

TEST_CASE("reshape keeps the row-major sequence from any memory order") {
  for (const Tensor& x : in_each_order(counting({2, 1, 3, 4}))) {
    for (const Shape& shape : {Shape{24}, {2, 3, 4}, {1, 2, 3, 1, 4, 1}, {6, 4}, {4, 3, 2}}) {
      const Tensor reshaped = kernels::reshape(x, shape);
      CHECK(identical(reshaped, counting(shape)));
      CHECK(has_order(reshaped, order_of(reshaped)));
    }
  }
}

TEST_CASE("take gathers slices, and its gradient scatters them") {
  const std::vector<int64_t> indices = {-1, 2, 3, 4, 4, 0, -1, 1};
  for (const Shape& shape : {Shape{5, 6, 7}, Shape{31, 29, 37}}) {
    for (int axis = 0; axis < 3; ++axis) {
      Shape taken_shape = shape;
      taken_shape[axis] = std::ssize(indices);
      const auto source = counting(shape).to_vector();
      const auto upstream = counting(taken_shape).to_vector();
      std::vector<double> taken(upstream.size(), -9);
      std::vector<double> scattered(source.size());
      for (int64_t i = 0; i < std::ssize(taken); ++i) {
        Shape at = coordinates(i, taken_shape);
        at[axis] = indices[at[axis]];
        if (at[axis] < 0) continue;
        taken[i] = source[index_of(at, shape)];
        scattered[index_of(at, shape)] += upstream[i];
      }
      on_each_thread_count([&] {
        for (const Tensor& x : in_each_order(counting(shape))) {
          CHECK(identical(kernels::take(x, axis, indices, -9), rounded(taken, taken_shape)));
        }
        for (const Tensor& grad : in_each_order(counting(taken_shape))) {
          CHECK(identical(kernels::take_gradient(grad, axis, indices, shape[axis]),
                          rounded(scattered, shape)));
        }
      });
    }
  }
}

TEST_CASE("take copies runs that threads cut in two") {
  const Tensor x = counting({3, 20001});
  const auto all = arange(20001, DType::Int64).to_vector<int64_t>();
  on_each_thread_count([&] { CHECK(identical(kernels::take(x, 1, all), x)); });
}

TEST_CASE("concat joins parts that lie differently, and skips empty ones") {
  for (const Tensor& a : in_each_order(tensor({1, 2, 5, 6}, {2, 2}))) {
    for (const Tensor& b : in_each_order(tensor({3, 4, 7, 8}, {2, 2}))) {
      CHECK(identical(kernels::concat({a, zeros({2, 0}), b}, 1),
                      tensor({1, 2, 3, 4, 5, 6, 7, 8}, {2, 4})));
      CHECK(identical(kernels::concat({zeros({0, 2}), a, b}, 0),
                      tensor({1, 2, 5, 6, 3, 4, 7, 8}, {4, 2})));
    }
  }
}

}  // namespace
}  // namespace stepgrad::testing
