// Every row of the table of integer kernels against the reference, and that against the formula.
#include <set>

#include "core/kernels/integer_conv.hpp"
#include "core/kernels/layout.hpp"
#include "support/checks.hpp"
#include "support/kernel_paths.hpp"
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
    const auto packed = kernel.pack(spec, levels);
    const DType dtype = epilogue.does_nothing() ? packed->sums_dtype() : epilogue.result_dtype();
    const Tensor out = empty(epilogue.result_shape(residual.shape()), dtype, order);
    const float* added = epilogue.last == Stage::Add ? data(residual) : nullptr;
    packed->run({bytes(to_channels_last(codes)), kImages, Results::in(out), added}, epilogue);
    return kernels::cast(out, DType::Float32);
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
      {{19, 70, 1, {6, 14}, 3, 1, 1, 1, 1}, 1},
      {{64, 16, 1, {9, 10}, {2, 3}, {2, 1}, {3, 1}, 1, {0, 1}}, 1},
      {{6, 6, 6, {5, 7}, 2}, {2, 3}},
      {{3, 40, 1, 20, 7, 2, 1, 3, 3}, 1},
      {{36, 83, 1, {4, 18}, 1}, 1},
      {{8, 64, 1, {7, 11}, 1, 2}, 1},
      {{5, 48, 1, {2, 22}, 1}, 1},
      {{32, 32, 32, {6, 10}, 3, 1, 1, 1, 1}, 1},
      {{7, 130, 1, {2, 6}, {1, 7}, 1, 1, {0, 3}, {0, 3}}, 1},
      {{3, 3, 3, {26, 30}, 5, 1, 1, 2, 2}, 1},
      {{40, 40, 40, {6, 8}, {2, 7}, {1, 2}, {2, 1}, {1, 3}, {1, 2}}, 1},
      {{17, 17, 17, 6, 3, 1, 2, 2, 2}, 1},
      {{8, 3, 1, {5, 7}, 2}, {2, 3}}};
  struct Coding {
    const char* input;
    int zero_point;
    float largest_level;
  };
  for (const auto& shape : shapes) {
    const ConvGeometry& geometry = shape.first;
    for (const Coding& coding : {Coding{"uint8", 0, 127},
                                 {"int8", -7, 255},
                                 {"uint4", 3, 7},
                                 {"int4", 7, 18},
                                 {"uint8", 200, 31},
                                 {"narrow2", 0, 1}}) {
      INFO(geometry.in_channels, " channels of ", std::string(coding.input));
      check({{geometry, parse_format(coding.input), coding.zero_point, shape.second,
              static_cast<int>(coding.largest_level)},
             coding.largest_level});
    }
  }
}

TEST_CASE("the reference kernel is last, and sums the products of levels") {
  REQUIRE(integer_kernels().back() == &kReferenceKernel);
  for_each_case([](const Case& test) {
    const ConvGeometry& g = test.spec.geometry;
    const Pair spacing = test.spec.spacing;
    // The formula is slow, and large layers are for the other kernels' sake.
    if (test.levels.numel() * test.residual.numel() / g.out_channels > 100'000) return;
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
  std::set<const IntegerKernel*> compared;
  for_each_case([&](const Case& test) {
    const int64_t channels = test.spec.geometry.out_channels;
    Epilogue scaled{(randn({channels}) / 1000).to_vector(), randn({channels}).to_vector()};
    Epilogue whole = scaled;
    scaled.last = Stage::Add;
    whole.low = 0;
    whole.pool = true;
    whole.lattice = {0.11F, 0, 2, -2, 253, Encoding::Unsigned};
    // Products make these codes in their registers. Odd sums of the first channel are ties.
    Epilogue coded{whole.scale, whole.shift};
    coded.lattice = whole.lattice;
    coded.last = Stage::Quantize;
    coded.scale[0] = coded.lattice->step / 2;
    coded.shift[0] = 0;
    for (const Epilogue& epilogue : {Epilogue(), scaled, whole, coded}) {
      const Tensor expected = test.run(kReferenceKernel, epilogue);
      on_each_path([&] {
        for (const IntegerKernel* kernel : integer_kernels().first(integer_kernels().size() - 1)) {
          if (!kernel->suits(test.spec)) continue;
          INFO(std::string(kernel->name));
          CHECK(close(test.run(*kernel, epilogue), expected, 0));
          compared.insert(kernel);
        }
      });
    }
  });
  for (const IntegerKernel* kernel :
       {&kWinogradKernel, &kDenseKernel, &kFloatDepthwiseKernel, &kOneDnnKernel})
    CHECK(compared.contains(kernel));
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) CHECK(compared.contains(&kDepthwiseKernel));
#endif
}

// The images are all rows of six lowest or highest codes, the same in each channel. So some give
// each of Winograd's points its extremes, in all terms at once.
void check_extreme_rows(const char* input, int64_t channels, const std::vector<float>& taps) {
  constexpr int64_t kRows = 64;
  const Format format = parse_format(input);
  std::vector<float> rows;
  std::vector<double> sums;
  for (int64_t bits = 0; bits < kRows; ++bits) {
    for (int w = 0; w < 6; ++w) rows.push_back((bits >> w & 1) == 0 ? 0 : format.highest());
    for (const float* x = &rows[bits * 6]; x < &rows[bits * 6 + 4]; ++x)
      sums.push_back(static_cast<double>(channels) *
                     (x[0] * taps[0] + x[1] * taps[1] + x[2] * taps[2]));
  }
  const Tensor spread = ones({1, channels, 1, 1});
  const Tensor codes = to_channels_last(
      kernels::cast(kernels::reshape(tensor(rows), {kRows, 1, 1, 6}) * spread, DType::UInt8));
  const Tensor levels = kernels::cast(tensor(taps) * spread, DType::Int8);
  const IntegerConvSpec spec{{channels, 1, 1, {1, 6}, {1, 3}},
                             format,
                             0,
                             1,
                             static_cast<int>(max(abs(tensor(taps))).item())};
  on_each_path([&] {
    const Tensor out = empty({kRows, 1, 1, 4});
    pack(spec, levels)->run({bytes(codes), kRows, Results::in(out)}, {});
    CHECK(close(out, rounded(sums, out.shape()), 0));
  });
}

TEST_CASE("no sum overflows where all its terms are as large as they can be") {
  for (const float level : {1.0F, 2.0F, 3.0F, 5.0F, 8.0F, 18.0F, 127.0F}) {
    for (const float sign : {1.0F, -1.0F}) {
      for (const char* input : {"uint4", "uint8"}) {
        INFO(sign * level, " times ", std::string(input));
        check_extreme_rows(input, 400, {sign * level, level, sign * level});
        check_extreme_rows(input, 400, {sign * level, -level, sign * level});
      }
    }
  }
  // On both sides of the most terms for which eight times the sum fits 32 bits.
  check_extreme_rows("uint8", 2762, {127, 127, 127});
  check_extreme_rows("uint8", 2764, {127, 127, 127});
}

TEST_CASE("sums are kept in 16 bits exactly as long as the weights prove that they fit") {
  // With levels from -3 to 12, the largest sum is 12 * 7 * positive + 3 * 8 * 10.
  const auto dtype_for = [](int64_t positive) {
    const Tensor levels =
        kernels::concat({full({1, positive, 1, 1}, 7), full({1, 10, 1, 1}, -8)}, 1);
    return pack({{positive + 10, 1}, parse_format("uint4"), 3}, kernels::cast(levels, DType::Int8))
        ->sums_dtype();
  };
  CHECK(dtype_for(387) == DType::Int16);
  CHECK(dtype_for(388) == DType::Float32);
}

TEST_SUITE_END();

}  // namespace
}  // namespace stepgrad::testing
