#include "core/kernels/reduce.hpp"

#include <cmath>

#include "support/checks.hpp"
#include "support/kernel_paths.hpp"
#include "support/references.hpp"

namespace stepgrad::testing {
namespace {

namespace kernels = detail::kernels;
using kernels::Reduction;

void check_reductions(const Tensors& arrangements, const std::vector<int>& axes) {
  const Shape& shape = arrangements[0].shape();
  Shape kept = shape;
  for (const int axis : axes) kept[axis] = 1;
  INFO(to_string(shape), " to ", to_string(kept));
  std::vector<double> sums(detail::numel(kept));
  std::vector<double> minima(sums.size(), INFINITY);
  std::vector<double> maxima(sums.size(), -INFINITY);
  int64_t index = 0;
  for (const double value : arrangements[0].to_vector()) {
    const int64_t to = index_of(coordinates(index++, shape), kept);
    sums[to] += value;
    if (value < minima[to] || std::isnan(value)) minima[to] = value;
    if (value > maxima[to] || std::isnan(value)) maxima[to] = value;
  }
  on_each_path([&] {
    for (const Tensor& x : arrangements) {
      CHECK(close(kernels::reduce(Reduction::Sum, x, axes), rounded(sums, kept)));
      CHECK(close(kernels::reduce(Reduction::Min, x, axes), rounded(minima, kept), 0));
      CHECK(close(kernels::reduce(Reduction::Max, x, axes), rounded(maxima, kept), 0));
    }
  });
}

TEST_CASE("reductions match plain loops over any axes and memory order") {
  // Values of one sign show whether the zeros that fill a vector's tail are counted.
  const Tensor positive = Generator(1).uniform({3, 5, 19}, 1, 2);
  const Tensor with_nan = clone(positive);
  with_nan.write<float>()[37] = NAN;
  for (const Tensor& x : {positive, -positive, with_nan, Generator(2).uniform({4, 1, 7})}) {
    for (const std::vector<int>& axes :
         {std::vector<int>{}, {0}, {1}, {2}, {0, 1}, {0, 2}, {1, 2}, {0, 1, 2}}) {
      check_reductions(in_each_order(x), axes);
    }
  }
}

TEST_CASE("long reductions match plain loops") {
  const Tensors arrangements = in_each_order(Generator(1).uniform({2503, 19}));
  for (const std::vector<int>& axes : {std::vector<int>{0}, {1}, {0, 1}}) {
    check_reductions(arrangements, axes);
  }
}

TEST_CASE("a long sum stays accurate and does not depend on the thread count") {
  const Tensor x = full({3000001}, 0.1);
  Tensors sums;
  on_each_thread_count([&] { sums.push_back(kernels::sum_to(x, {})); });
  CHECK(close(sums[0], full({}, 300000.1), 5e-5));
  CHECK(identical(sums[0], sums[1]));
}

TEST_CASE("a sum has the documented order in any layout, on any CPU and beside any other rows") {
  const auto in_order = [](std::vector<float> terms) {
    do {
      std::vector<float> blocks;
      for (size_t first = 0; first < terms.size(); first += 1024) {
        std::vector<float> strands(16);
        for (size_t t = first; t < std::min(first + 1024, terms.size()); ++t)
          strands[t % 16] += terms[t];
        for (const size_t half : {8, 4, 2, 1}) {
          for (size_t i = 0; i < half; ++i) strands[i] += strands[i + half];
        }
        blocks.push_back(strands[0]);
      }
      terms = blocks;
    } while (terms.size() > 1);
    return terms[0];
  };
  for (const Shape& shape : {Shape{3, 5, 2}, Shape{7, 19, 9}, Shape{50, 3, 47}}) {
    const Tensor x = Generator(1).normal(shape);
    std::vector<float> expected(shape[1]);
    for (int64_t i = 0; i < shape[1]; ++i)
      expected[i] = in_order(slice(x, 1, i, i + 1).to_vector());
    on_each_path([&] {
      for (const Tensor& arranged : in_each_order(x))
        CHECK(identical(sum(arranged, {2, 0}), tensor(expected)));
    });
  }
}

TEST_CASE("the sum of nothing is zero") {
  CHECK(identical(kernels::sum_to(zeros({0, 3}), {3}), zeros({3})));
  CHECK(identical(kernels::sum_to(zeros({3, 0}), {3, 1}), zeros({3, 1})));
  CHECK(identical(kernels::sum_to(zeros({2, 0, 3}), {0, 1}), zeros({0, 1})));
}

TEST_CASE("argmax finds the first maximum or NaN") {
  on_each_path([] {
    for (const Tensor& x : in_each_order(tensor({1, 7, 7, 5, NAN, 9, -3, -2, -4}, {3, 3}))) {
      CHECK(identical(kernels::argmax(x, 1), tensor<int64_t>({1, 1, 1}, {3, 1})));
      CHECK(identical(kernels::argmax(x, 0), tensor<int64_t>({1, 1, 1}, {1, 3})));
    }
    for (const Tensor& x : in_each_order(tensor({4, 0, 2, 1, 3, 5}, {2, 3}))) {
      CHECK(identical(kernels::argmax(x, 1), tensor<int64_t>({0, 2}, {2, 1})));
      CHECK(identical(kernels::argmax(x, 0), tensor<int64_t>({0, 1, 1}, {1, 3})));
    }
  });
}

}  // namespace
}  // namespace stepgrad::testing
