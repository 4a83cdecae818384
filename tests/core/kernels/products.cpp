#include "core/kernels/conv.hpp"
#include "core/kernels/depthwise.hpp"
#include "core/kernels/layout.hpp"
#include "kernels/winograd.hpp"
#include "support/checks.hpp"
#include "support/kernel_paths.hpp"
#include "support/references.hpp"

namespace stepgrad::testing {
namespace {

using namespace detail;
using kernels::ConvGeometry;

void check_passes(const ConvGeometry& g, int64_t images) {
  Generator random(g.in_channels, images);
  const Tensor x = random.normal(g.input_shape(images));
  const Tensor w = random.normal(g.weight_shape());
  const Tensor dy = random.normal(g.output_shape(images));
  std::vector<double> y(dy.numel());
  std::vector<double> dx(x.numel());
  std::vector<double> dw(w.numel());
  for_each_product(g, images,
                   [&, xs = data(x), ws = data(w), dys = data(dy)](auto i, auto k, auto o) {
                     y[o] += xs[i] * ws[k];
                     dx[i] += dys[o] * ws[k];
                     dw[k] += dys[o] * xs[i];
                   });
  on_each_path([&] {
    for (const Order& order : {row_major(4), innermost(1, 4), innermost(0, 4)}) {
      const Tensor input = kernels::to_order(x, order);
      const Tensor weight = kernels::to_order(w, order);
      const Tensor grad = kernels::to_order(dy, order);
      CHECK(close(kernels::conv_forward(g, input, weight), rounded(y, dy.shape())));
      // Winograd rounds a few times more coarsely than a direct sum.
      CHECK(close(kernels::conv_input_gradient(g, grad, weight), rounded(dx, x.shape()), 3e-5));
      CHECK(close(kernels::conv_weight_gradient(g, input, grad), rounded(dw, w.shape())));
    }
    if (images == 0 || !kernels::depthwise::suits(g)) return;
    const Tensor input = kernels::to_channels_last(x);
    const Tensor both = empty_like(input);
    CHECK(close(
        kernels::depthwise::gradients(g, images, data(input), data(kernels::to_channels_last(dy)),
                                      data(kernels::depthwise::taps_of(w)), mutable_data(both)),
        rounded(dw, w.shape())));
    CHECK(close(both, rounded(dx, x.shape())));
  });
}

TEST_CASE("the three passes of a convolution match plain loops") {
  // Channels in and out, groups, input, kernel, stride, dilation, padding before and after.
  const std::vector<ConvGeometry> geometries = {
      {1, 1, 1, 1, 1},
      {1, 19, 1, {9, 7}, 3, 1, 1, 1, 1},
      {17, 33, 1, {9, 10}, 3, 1, 1, 1, 1},
      {16, 32, 1, 8, 1, 2},
      {4, 6, 1, 16, 1, 2},
      {6, 4, 2, {7, 9}, 1, {3, 2}, 1, {1, 0}, {2, 1}},
      {5, 3, 1, {11, 8}, {3, 2}, {2, 3}, {2, 1}, {0, 1}, {2, 0}},
      {6, 9, 3, {6, 5}, 3, 1, 1, 1, 1},
      {19, 19, 19, 8, 3, 2, 1, 1, 1},
      {32, 32, 32, 7, 3, 1, 2, 2, 2},
      {4, 8, 4, 5, 3},
      {3, 4, 1, 4, 2, 1, 1, 3, 3},
      {16, 16, 1, 2, 5, 3, 1, 2, 2},
  };
  for (size_t which = 0; which < geometries.size(); ++which) {
    for (const int64_t images : {0, 1, 3}) {
      INFO("geometry ", which, " with ", images, " images");
      check_passes(geometries[which], images);
    }
  }
}

TEST_CASE("the kernels for one input per output match plain loops") {
  for (const ConvGeometry& g :
       std::vector<ConvGeometry>{{1, 8, 1, 3, 3},
                                 {1, 35, 1, {9, 12}, 3, {2, 3}, 1, {0, 3}, {2, 1}},
                                 {32, 32, 32, 1, 3, 1, 1, 1, 1},
                                 {21, 21, 21, {10, 7}, 3, 1, 1, {2, 0}, {0, 1}},
                                 {16, 16, 16, 10, 3, 4},
                                 {3, 3, 3, {9, 8}, 5, 2, 1, 2, 2},
                                 {40, 40, 40, {6, 11}, {1, 7}, {1, 2}, 1, {0, 3}, {0, 3}},
                                 {17, 17, 17, {7, 9}, {3, 2}, {2, 3}, {2, 4}, {7, 0}, {1, 9}},
                                 {5, 5, 5, 4, 1, 2, 1, 1, 1}}) {
    INFO(g.in_channels, " to ", g.out_channels, " channels");
    REQUIRE(kernels::depthwise::suits(g));
    check_passes(g, 2);
    check_passes(g, 37);
  }
}

TEST_CASE("threads share a single depthwise image, whose bands may be all padding") {
  for (const ConvGeometry& g :
       std::vector<ConvGeometry>{{40, 40, 40, {15, 16}, 3, 1, 1, 1, 1},
                                 {67, 67, 67, {27, 20}, 3, 2, 1, {0, 1}, {2, 1}},
                                 {1, 64, 1, {2, 20}, 3, 1, 1, {12, 0}, 0},
                                 {1, 64, 1, {2, 20}, 3, 1, 1, 0, {12, 0}}}) {
    INFO(g.in_channels, " channels of height ", g.input.h);
    REQUIRE(kernels::depthwise::suits(g));
    check_passes(g, 1);
  }
}

TEST_CASE("a weight's gradient comes from codes as from their values") {
  const kernels::Lattice lattice{.step = 0.5F, .zero_point = -3};
  for (const ConvGeometry& g :
       {ConvGeometry{19, 19, 19, {6, 5}, 3, 2, 1, 1, 1}, ConvGeometry{1, 9, 1, 7, 3, 1, 1, 1, 1}}) {
    Generator random(g.in_channels);
    const Tensor codes = kernels::cast(random.uniform(g.input_shape(3), -16, 15), DType::Int8);
    const Tensor dy = random.normal(g.output_shape(3));
    std::vector<double> dw(numel(g.weight_shape()));
    for_each_product(g, 3, [&, xs = data<int8_t>(codes), dys = data(dy)](auto i, auto k, auto o) {
      dw[k] += dys[o] * (xs[i] + 3) * 0.5;
    });
    on_each_path([&] {
      const Tensor found =
          kernels::depthwise::gradients(g, 3, {bytes(kernels::to_channels_last(codes)), lattice},
                                        data(kernels::to_channels_last(dy)), nullptr, {});
      CHECK(close(found, rounded(dw, g.weight_shape())));
    });
  }
}

TEST_CASE("Winograd's gradients match plain loops as closely as direct ones must") {
  for (const auto& [g, images] : std::vector<std::pair<ConvGeometry, int64_t>>{
           {{16, 16, 1, 8, 3, 1, 1, 1, 1}, 33},
           {{32, 16, 1, {7, 14}, 3, 1, 1, 1, 1}, 17},
           {{16, 48, 1, {9, 5}, 3, 1, 1, {0, 3}, {1, 2}}, 35},
           {{64, 32, 1, 6, 3}, 129}}) {
    const std::string weight = to_string(g.weight_shape());
    CAPTURE(weight);
    REQUIRE(kernels::winograd::suits(g, images));
    check_passes(g, images);
  }
}

TEST_CASE("matmul matches plain loops for operands in any memory order") {
  const std::vector<std::vector<Shape>> cases = {
      {{1, 1}, {1, 1}, {1, 1}},          {{1, 19}, {19, 1}, {1, 1}},
      {{7, 1}, {1, 5}, {7, 5}},          {{1, 19}, {19, 5}, {1, 5}},
      {{5, 19}, {19, 1}, {5, 1}},        {{67, 131}, {131, 35}, {67, 35}},
      {{3, 0}, {0, 2}, {3, 2}},          {{3, 4, 5}, {3, 5, 2}, {3, 4, 2}},
      {{1, 4, 5}, {3, 5, 2}, {3, 4, 2}}, {{3, 1, 5}, {1, 5, 2}, {3, 1, 2}},
      {{3, 4, 1}, {3, 1, 2}, {3, 4, 2}}, {{2, 1, 3, 5}, {1, 4, 5, 2}, {2, 4, 3, 2}},
  };
  for (const auto& shapes : cases) {
    INFO(to_string(shapes[0]), " times ", to_string(shapes[1]));
    const Tensor a = Generator(1).normal(shapes[0]);
    const Tensor b = Generator(2).normal(shapes[1]);
    const auto left = a.to_vector();
    const auto right = b.to_vector();
    std::vector<double> product(numel(shapes[2]));
    for (int64_t i = 0; i < std::ssize(product); ++i) {
      Shape in_a = coordinates(i, shapes[2]);
      Shape in_b = in_a;
      for (int64_t k = 0; k < a.size(-1); ++k) {
        in_a.back() = in_b[in_b.size() - 2] = k;
        product[i] += left[index_of(in_a, shapes[0])] * right[index_of(in_b, shapes[1])];
      }
    }
    on_each_thread_count([&] {
      for (const Tensor& first : in_each_order(a)) {
        for (const Tensor& second : in_each_order(b)) {
          CHECK(close(kernels::matmul(first, second), rounded(product, shapes[2])));
        }
      }
    });
  }
}

}  // namespace
}  // namespace stepgrad::testing
