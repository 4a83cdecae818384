#include "core/kernels/pooling.hpp"

#include "core/kernels/layout.hpp"
#include "support/checks.hpp"
#include "support/kernel_paths.hpp"
#include "support/references.hpp"

namespace stepgrad::testing {
namespace {

namespace kernels = detail::kernels;
using kernels::Pooling;

TEST_CASE("pooling matches plain loops over overlapping, clipped and dilated windows") {
  const kernels::Windows windows{
      {{0, 2, 3}, {1, 4, 3}, {3, 7, 4}}, {{0, 5, 3}, {2, 7, 3}, {1, 2, 1}, {6, 9, 2}}, 1, 2};
  for (const Shape& shape : {Shape{1, 1, 7, 9}, Shape{2, 16, 7, 9}, Shape{15, 37, 7, 9}}) {
    CAPTURE(shape[1]);
    const Shape pooled = {shape[0], shape[1], 3, 4};
    // Whole numbers tie often, and only the first of a tie may get the gradient.
    const Tensor x = round(Generator(1).normal(shape, -1, 2));
    const Tensor dy = Generator(2).normal(pooled);
    const auto in = x.to_vector();
    const auto upstream = dy.to_vector();
    std::vector<double> maxima(upstream.size());
    std::vector<double> averages(upstream.size());
    std::vector<double> max_dx(in.size());
    std::vector<double> average_dx(in.size());
    for (int64_t i = 0; i < dy.numel(); ++i) {
      const Shape at = coordinates(i, pooled);
      const kernels::Window& row = windows.rows[at[2]];
      const kernels::Window& column = windows.columns[at[3]];
      const auto divisor = static_cast<double>(row.divisor * column.divisor);
      int64_t winner = -1;
      for (int64_t h = row.begin; h < row.end; h += windows.row_step) {
        for (int64_t w = column.begin; w < column.end; w += windows.column_step) {
          const int64_t from = index_of({at[0], at[1], h, w}, shape);
          if (winner < 0 || in[from] > in[winner]) winner = from;
          averages[i] += in[from] / divisor;
          average_dx[from] += upstream[i] / divisor;
        }
      }
      maxima[i] = in[winner];
      max_dx[winner] += upstream[i];
    }
    const Tensor images = kernels::to_channels_last(x);
    const Tensor grad = kernels::to_channels_last(dy);
    const auto forward = [&](Pooling pooling) {
      const Tensor y = detail::empty_like(grad);
      kernels::pool(pooling, shape, detail::data(images), windows, detail::mutable_data(y));
      return y;
    };
    const auto gradient = [&](Pooling pooling, DType dtype = DType::Float32) {
      const Tensor dx = detail::empty_like(images, dtype);
      kernels::pool_gradient(pooling, shape, detail::data(images), windows, detail::data(grad),
                             kernels::Results::in(dx));
      return cast(dx, DType::Float32);
    };
    on_each_path([&] {
      CHECK(identical(forward(Pooling::Max), rounded(maxima, pooled)));
      CHECK(close(forward(Pooling::Average), rounded(averages, pooled)));
      CHECK(close(gradient(Pooling::Max), rounded(max_dx, shape)));
      CHECK(close(gradient(Pooling::Average), rounded(average_dx, shape)));
      CHECK(close(gradient(Pooling::Max, DType::BFloat16), rounded(max_dx, shape), 1.0 / 256));
    });
  }
}

}  // namespace
}  // namespace stepgrad::testing
