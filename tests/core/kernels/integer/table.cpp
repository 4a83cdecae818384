// Every row of the table of integer kernels against the reference, and that against the formula.
#include "core/kernels/integer_conv.hpp"
#include "core/kernels/layout.hpp"
#include "support/checks.hpp"
#include "support/references.hpp"

namespace stepgrad::testing {
namespace {

using namespace detail;
using namespace detail::kernels;

TEST_SUITE_BEGIN("integer_kernels");

constexpr int64_t kImages = 3;

// Half of the numbers lie at the ends of the range, where narrow sums saturate.
Tensor extremes(const Shape& shape, float lowest, float highest, DType dtype) {
  const float margin = (highest - lowest) / 2;
  const Tensor wide = default_generator().uniform(shape, lowest - margin, highest + margin);
  return kernels::cast(clamp(round(wide), lowest, highest), dtype);
}

struct Case {
  Case(const IntegerConvSpec& wanted, float largest_level)
      : spec(wanted),
        codes(extremes({kImages, spec.geometry.in_channels, spec.given().h, spec.given().w},
                       spec.input.lowest(), spec.input.highest(), spec.input.dtype())),
        levels(extremes(spec.geometry.weight_shape(), -largest_level, largest_level,
                        largest_level > 127 ? DType::Int16 : DType::Int8)),
        residual(randn(spec.geometry.output_shape(kImages))) {}

  Tensor run(const IntegerKernel& kernel, const Epilogue& epilogue) const {
    const Order order = innermost(1, 4);
    const Tensor sums = empty(residual.shape(), DType::Float32, order);
    const Tensor out = empty(epilogue.result_shape(sums.shape()), epilogue.result_dtype(), order);
    kernel.pack(spec, levels)
        ->run({bytes(to_channels_last(codes)), kImages, mutable_data(sums), data(residual),
               mutable_bytes(out)},
              epilogue);
    return epilogue.does_nothing() ? sums : out;
  }

  IntegerConvSpec spec;
  Tensor codes;
  Tensor levels;
  Tensor residual;
};

void for_each_case(const std::function<void(const Case&)>& check) {
  manual_seed(0);
  const std::vector<std::pair<ConvGeometry, Pair>> shapes = {
      {{1, 9, 1, 6, 3, 1, 1, 1, 1}, 1},
      {{19, 19, 19, 8, 3, 2, 1, 1, 1}, 1},
      {{5, 18, 1, {6, 7}, {3, 2}, 1, {1, 3}, {1, 0}, {1, 2}}, 1},
      {{12, 6, 3, 4, 1}, 1},
      {{8, 3, 1, {5, 7}, 2}, {2, 3}}};
  struct Coding {
    const char* input;
    int zero_point;
    float largest_level;
  };
  for (const auto& shape : shapes) {
    const ConvGeometry& geometry = shape.first;
    for (const Coding& coding :
         {Coding{"uint8", 0, 127}, {"int8", -7, 255}, {"uint4", 3, 7}, {"narrow2", 0, 1}}) {
      INFO(geometry.in_channels, " channels of ", std::string(coding.input));
      check({{geometry, parse_format(coding.input), coding.zero_point, shape.second},
             coding.largest_level});
    }
  }
}

TEST_CASE("the reference kernel is last, and sums the products of levels") {
  REQUIRE(integer_kernels().back() == &kReferenceKernel);
  for_each_case([](const Case& test) {
    const ConvGeometry& g = test.spec.geometry;
    const Pair spacing = test.spec.spacing;
    const auto codes = kernels::cast(test.codes, DType::Float64).to_vector<double>();
    const auto levels = kernels::cast(test.levels, DType::Float64).to_vector<double>();
    std::vector<double> sums(test.residual.numel());
    for_each_product(g, kImages, [&](int64_t input, int64_t weight, int64_t output) {
      const Shape at = coordinates(input, g.input_shape(kImages));
      if (at[2] % spacing.h != 0 || at[3] % spacing.w != 0) return;
      const int64_t code =
          index_of({at[0], at[1], at[2] / spacing.h, at[3] / spacing.w}, test.codes.shape());
      sums[output] += (codes[code] - test.spec.zero_point) * levels[weight];
    });
    CHECK(close(test.run(kReferenceKernel, {}), rounded(sums, test.residual.shape()), 0));
  });
}

TEST_CASE("each kernel that suits gives the reference's result, with any epilogue") {
  int compared = 0;
  for_each_case([&](const Case& test) {
    const int64_t channels = test.spec.geometry.out_channels;
    const Epilogue scaled{(randn({channels}) / 1000).to_vector(), randn({channels}).to_vector()};
    Epilogue whole = scaled;
    whole.low = 0;
    whole.pool = true;
    whole.lattice = {0.11F, 0, 2, -2, 253, Encoding::Unsigned};
    for (const IntegerKernel* kernel : integer_kernels().first(integer_kernels().size() - 1)) {
      if (!kernel->suits(test.spec)) continue;
      INFO(std::string(kernel->name));
      for (const Epilogue& epilogue : {Epilogue(), scaled, whole})
        CHECK(close(test.run(*kernel, epilogue), test.run(kReferenceKernel, epilogue), 0));
      ++compared;
    }
  });
  CHECK(compared > 20);
}

TEST_SUITE_END();

}  // namespace
}  // namespace stepgrad::testing
