#include "core/kernels/pooling.hpp"

#include "core/kernels/layout.hpp"
#include "support/checks.hpp"
#include "support/kernel_paths.hpp"
#include "support/references.hpp"

namespace stepgrad::testing {
namespace {

namespace kernels = detail::kernels;

constexpr float kStep = 0.0371F;

const std::vector<kernels::Lattice> kLattices = {
    {.step = kStep, .zero_point = 201, .encoding = Encoding::Unsigned},
    {.step = kStep, .zero_point = -7, .encoding = Encoding::Signed}};

Tensor any_codes(const kernels::Lattice& lattice, const Shape& shape) {
  const Format format{lattice.encoding};
  return cast(floor(Generator(1).uniform(shape, format.lowest(), format.highest() + 1)),
              format.dtype());
}

float average(double total, int64_t count) {
  return static_cast<float>(total) / static_cast<float>(count) * kStep;
}

TEST_CASE("pooling on codes matches plain loops") {
  const kernels::Windows windows{{{0, 2, 3}, {1, 4, 3}, {3, 7, 4}},
                                 {{0, 5, 5}, {1, 2, 1}, {6, 9, 7}}};
  for (const kernels::Lattice& lattice : kLattices) {
    for (const int64_t channels : {1, 7, 37, 530}) {
      CAPTURE(channels);
      const Shape shape = {2, channels, 7, 9};
      const Shape pooled = {2, channels, 3, 3};
      const Tensor codes = any_codes(lattice, shape);
      const Tensor numbers = cast(codes, DType::Float32);
      const auto in = numbers.to_vector();
      std::vector<float> maxima(detail::numel(pooled), -128);
      std::vector<float> means(maxima.size());
      for (int64_t i = 0; i < std::ssize(means); ++i) {
        const Shape at = coordinates(i, pooled);
        const kernels::Window& row = windows.rows[at[2]];
        const kernels::Window& column = windows.columns[at[3]];
        double total = 0;
        for (int64_t h = row.begin; h < row.end; ++h) {
          for (int64_t w = column.begin; w < column.end; ++w) {
            const float code = in[((at[0] * channels + at[1]) * 7 + h) * 9 + w];
            maxima[i] = std::max(maxima[i], code);
            total += code - lattice.zero_point;
          }
        }
        means[i] = average(total, row.divisor * column.divisor);
      }
      const Tensor dy = Generator(2).normal(pooled);
      const Tensor images = kernels::to_channels_last(codes);
      const kernels::Numbers as_codes(detail::bytes(images), lattice);
      const auto gradient = [&](const kernels::Numbers& x) {
        Tensor dx = zeros(shape);
        kernels::pool_gradient(kernels::Pooling::Max, shape, x, windows, detail::data(dy),
                               detail::mutable_data(dx));
        return dx;
      };
      on_each_path([&] {
        const Tensor greatest = detail::empty(pooled, codes.dtype(), detail::innermost(1, 4));
        kernels::max_pool_codes(shape, as_codes, windows, detail::mutable_bytes(greatest));
        CHECK(identical(greatest, cast(tensor(maxima, pooled), codes.dtype())));
        CHECK(identical(kernels::average_codes(lattice, codes, windows), tensor(means, pooled)));
        CHECK(identical(gradient(as_codes),
                        gradient(detail::data(kernels::to_channels_last(numbers)))));
      });
    }
  }
}

TEST_CASE("codes are averaged over any axes in any order of memory") {
  const Shape shape = {3, 5, 4, 7};
  for (const kernels::Lattice& lattice : kLattices) {
    const Tensor codes = any_codes(lattice, shape);
    const auto in = cast(codes, DType::Float32).to_vector();
    for (const std::vector<int>& axes :
         std::vector<std::vector<int>>{{3, 2}, {1}, {0, 3}, {0, 1, 2, 3}}) {
      Shape kept = shape;
      for (const int axis : axes) kept[axis] = 1;
      std::vector<double> totals(detail::numel(kept));
      for (int64_t i = 0; i < codes.numel(); ++i)
        totals[index_of(coordinates(i, shape), kept)] += in[i] - lattice.zero_point;
      for (double& total : totals) total = average(total, codes.numel() / std::ssize(totals));
      for (const Tensor& arranged : in_each_order(codes))
        CHECK(identical(kernels::average_codes(lattice, arranged, axes), rounded(totals, kept)));
    }
  }
}

TEST_CASE("a total of codes beyond 32 bits is exact") {
  const int64_t count = 9'000'001;
  const kernels::Lattice lattice{.step = kStep, .encoding = Encoding::Unsigned};
  const Tensor mean =
      kernels::average_codes(lattice, full({count}, 255, DType::UInt8), std::vector{0});
  CHECK(mean.item() == average(255.0 * count, count));
}

}  // namespace
}  // namespace stepgrad::testing
