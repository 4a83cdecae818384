#include <array>
#include <thread>

#include "autograd/integer_product.hpp"
#include "support/checks.hpp"
#include "support/kernel_paths.hpp"
#include "support/references.hpp"

namespace stepgrad::testing {
namespace {

using detail::kernels::ConvGeometry;

TEST_SUITE_BEGIN("integer_products");

struct Coding {
  std::string format;
  float zero_point = 0;
};

// Codes with a step of 1, so that a product of two such operands is the bare sum.
struct Codes {
  Codes(const Tensor& codes, const Coding& coding) {
    const Format format = parse_format(coding.format);
    const Tensor zero_point = coding.zero_point != 0 ? full({}, coding.zero_point) : Tensor();
    values = dequantize(cast(codes, format.dtype()), {format, {}, ones({}), zero_point});
    levels = cast(codes - coding.zero_point, DType::Int64).to_vector<int64_t>();
  }

  Tensor values;
  std::vector<int64_t> levels;
};

// Half of the codes lie at the ends of the range, where narrow sums saturate.
Codes random_codes(const Shape& shape, const Coding& coding) {
  const Format format = parse_format(coding.format);
  const float margin = (format.highest() - format.lowest()) / 2;
  const Tensor wide =
      default_generator().uniform(shape, format.lowest() - margin, format.highest() + margin);
  return {clamp(round(wide), format.lowest(), format.highest()), coding};
}

Tensor exact_sums(const ConvGeometry& g, int64_t images, const Codes& x, const Codes& w,
                  bool transposed = false) {
  const Shape shape = transposed ? g.input_shape(images) : g.output_shape(images);
  std::vector<int64_t> sums(detail::numel(shape));
  for_each_product(g, images, [&](int64_t input, int64_t weight, int64_t output) {
    sums[transposed ? input : output] += x.levels[transposed ? output : input] * w.levels[weight];
  });
  return tensor(std::vector<float>(sums.begin(), sums.end()), shape);
}

void check_conv(const ConvGeometry& g, const Codes& x, const Codes& w) {
  REQUIRE(detail::sums_exactly({g, 1, g.output_shape(1), 1}, x.values, w.values));
  const Tensor expected = exact_sums(g, x.values.size(0), x, w);
  const Conv2dOptions options{g.stride, Padding::uneven(g.pad_begin, g.pad_end), g.dilation,
                              g.groups};
  on_each_thread_count([&] { CHECK(close(conv2d(x.values, w.values, {}, options), expected, 0)); });
}

// For the input and the weight.
const std::vector<std::array<Coding, 2>> kCodings = {
    {{{"uint8"}, {"int8"}}},           {{{"uint8", 131}, {"int8"}}}, {{{"int8"}, {"narrow8"}}},
    {{{"int8", -128}, {"int8", 127}}}, {{{"uint7"}, {"int8"}}},      {{{"uint8", 255}, {"int7"}}},
    {{{"narrow8", 5}, {"uint8"}}},     {{{"uint4", 3}, {"int4"}}},   {{{"int2"}, {"uint2", 1}}},
    {{{"uint8", 7}, {"uint8", 255}}},  {{{"uint6"}, {"int6"}}},      {{{"uint5"}, {"int8"}}},
};

void for_each_coding(const std::function<void(const Coding&, const Coding&)>& body) {
  manual_seed(1);
  for (const auto& pair : kCodings) {
    INFO(pair[0].format, " - ", pair[0].zero_point, " times ", pair[1].format);
    body(pair[0], pair[1]);
  }
}

TEST_CASE("integer convolutions are exact") {
  // Channels in and out, groups, input, kernel, stride, dilation, padding before and after.
  const std::vector<ConvGeometry> geometries = {
      {1, 19, 1, {7, 6}, 3, 1, 1, 1, 1},
      {17, 33, 1, {5, 4}, 3, 1, 1, 1, 1},
      {32, 16, 1, 6, 1, 2},
      {5, 3, 1, {11, 8}, {3, 2}, {2, 3}, {2, 1}, {0, 1}, {2, 0}},
      {6, 9, 3, {6, 5}, 3, 1, 1, 1, 1},
      {32, 32, 2, 4, 3},
      {19, 19, 19, 8, 3, 2, 1, 1, 1},
      {32, 32, 32, 5, 3, 1, 2, 2, 2},
      {4, 8, 4, 5, 3},
      {3, 4, 1, 4, 2, 1, 1, 3, 3},
      {16, 16, 1, 2, 5, 3, 1, 2, 2},
      {8, 6, 2, 1, 1},
      {8, 6, 1, 1, 1, 2},
      {8, 6, 1, 1, 3, 1, 1, 1, 1},
  };
  for (size_t which = 0; which < geometries.size(); ++which) {
    CAPTURE(which);
    const ConvGeometry& g = geometries[which];
    for_each_coding([&](const Coding& input, const Coding& weight) {
      const Codes x = random_codes(g.input_shape(3), input);
      check_conv(g, x, random_codes(g.weight_shape(), weight));
    });
  }
}

TEST_CASE("integer convolutions are exact on empty batches and on those that threads share") {
  const ConvGeometry g{8, 5, 1, 32, {1, 3}, {2, 1}, 1, {0, 1}, {0, 1}};
  for (const int64_t images : {0, 17}) {
    check_conv(g, random_codes(g.input_shape(images), {"uint8", 100}),
               random_codes(g.weight_shape(), {"uint8", 3}));
  }
}

TEST_CASE("transposed integer convolutions are exact") {
  const std::vector<ConvGeometry> geometries = {
      {3, 5, 1, {8, 7}, 3, 2, 1, 1, 1},
      {6, 4, 2, {9, 7}, {2, 3}, {3, 1}, {2, 1}, {1, 2}, {1, 2}},
      {17, 17, 17, 6, 4, 2, 1, 1, 1},
      {4, 3, 1, 2, 1, 2},
      {4, 3, 1, 1, 1},
  };
  for (const ConvGeometry& g : geometries) {
    CAPTURE(g.input.h);
    const Pair unreached = {(g.padded().h - g.reach().h) % g.stride.h,
                            (g.padded().w - g.reach().w) % g.stride.w};
    const ConvTranspose2dOptions options{g.stride, g.pad_begin, unreached,
                                         g.groups, false,       g.dilation};
    for_each_coding([&](const Coding& input, const Coding& weight) {
      const Codes x = random_codes(g.output_shape(2), input);
      const Codes w = random_codes(g.weight_shape(), weight);
      REQUIRE(detail::sums_exactly({g, 2, g.input_shape(2), 1, true}, x.values, w.values));
      CHECK(close(conv_transpose2d(x.values, w.values, {}, options), exact_sums(g, 2, x, w, true),
                  0));
    });
  }
}

TEST_CASE("integer linear layers are exact at any rank") {
  for (const Shape& shape : {Shape{37}, Shape{5, 37}, Shape{2, 3, 37}, Shape{2, 1, 3, 37}}) {
    for_each_coding([&](const Coding& input, const Coding& weight) {
      const Codes x = random_codes(shape, input);
      const Codes w = random_codes({19, 37}, weight);
      Shape output = shape;
      output.back() = 19;
      const Tensor expected = exact_sums({37, 19}, x.values.numel() / 37, x, w);
      CHECK(close(linear(x.values, w.values), reshape(expected, output), 0));
    });
  }
}

TEST_CASE("sums far beyond 2^24 are rounded only once") {
  manual_seed(2);
  const auto near = [](const Shape& shape, float low) { return floor(rand(shape) * 16) + low; };
  for (const ConvGeometry& g :
       {ConvGeometry{1500, 3}, ConvGeometry{33025, 3}, ConvGeometry{256, 3, 1, 3, 3, 1, 1, 1, 1}}) {
    CAPTURE(g.in_channels);
    const Tensor bright = near(g.input_shape(2), 240);
    check_conv(g, {bright, {"uint8"}}, {near(g.weight_shape(), 112), {"int8"}});
    check_conv(g, {bright, {"uint8", 250}}, {near(g.weight_shape(), -128), {"int8"}});
    check_conv(g, {bright, {"uint8", 1}}, {near(g.weight_shape(), 240), {"uint8"}});
    check_conv(g, {255 - bright, {"uint8", 255}}, {near(g.weight_shape(), 0), {"uint8", 255}});
  }
}

TEST_CASE("long sums of few bits do not overflow 16 bits") {
  for (const int bits : {2, 4, 5, 6, 7}) {
    CAPTURE(bits);
    const float top = static_cast<float>((1 << bits) - 1);
    const float lowest = -static_cast<float>(1 << (bits - 1));
    const Codes x(full({5, 12000}, top), {"uint" + std::to_string(bits)});
    for (const float level : {lowest, -lowest - 1}) {
      const Codes w(full({3, 12000}, level), {"int" + std::to_string(bits)});
      CHECK(identical(linear(x.values, w.values), full({5, 3}, 12000 * top * level)));
    }
  }
}

TEST_CASE("two products of 200 and 100 add up to 40000") {
  const Codes x(full({1, 2}, 200), {"uint8"});
  const Codes w(full({1, 2}, 100), {"int8"});
  CHECK(linear(x.values, w.values).item() == 40000);
}

TEST_CASE("padding stands for a real zero, not for code 0") {
  const Codes x(full({1, 1, 3, 3}, 129), {"uint8", 128});
  const Codes w(ones({1, 1, 3, 3}), {"int8"});
  CHECK(identical(conv2d(x.values, w.values, {}, {.padding = 1}),
                  tensor({4, 6, 4, 6, 9, 6, 4, 6, 4}, {1, 1, 3, 3})));
}

TEST_CASE("coded operands give the float product's values and gradients on any grid") {
  manual_seed(3);
  const auto grid_for = [](const Tensor& values, Format format, const Granularity& granularity) {
    const Shape steps = granularity.steps_shape(values.shape());
    return Grid{format, granularity, rand(steps) * 0.1 + 0.1,
                format.is_integer() ? rand(steps) * 5 : Tensor()};
  };
  const Tensor x = randn({2, 6, 5, 5});
  const Tensor w = randn({6, 3, 3, 3});
  const Format int5{Encoding::Signed, 5};
  const Grid plain = grid_for(x, int5, per_tensor());
  const Grid shifted{int5, {}, full({}, 0.1), {}, full({}, 0.33)};
  for (const Grid& input : {plain, shifted, grid_for(x, int5, per_channel(1))}) {
    for (const Grid& weight :
         {grid_for(w, int5, per_channel(0)), grid_for(w, int5, per_channel(1)),
          grid_for(w, int5, per_group(2, 1)), grid_for(w, {Encoding::E4M3}, per_tensor())}) {
      for (const bool transposed : {false, true}) {
        INFO(to_string(weight.granularity), ", transposed ", transposed);
        const auto run = [&](bool coded) {
          const Tensors leaves = {clone(x).set_requires_grad(), clone(w).set_requires_grad(),
                                  arange(6).set_requires_grad()};
          Tensor a = fake_quantize(leaves[0], input);
          const Tensor b = fake_quantize(leaves[1], weight);
          if (!coded) a = a * 1;
          const Tensor y = transposed
                               ? conv_transpose2d(a, b, leaves[2], {.stride = 2, .groups = 2})
                               : conv2d(a, b, leaves[2], {.padding = 1, .groups = 2});
          backward(y, Generator(1).normal(y.shape()));
          return Tensors{y, leaves[0].grad(), leaves[1].grad(), leaves[2].grad()};
        };
        const Tensors actual = run(true);
        const Tensors expected = run(false);
        for (size_t i = 0; i < actual.size(); ++i) CHECK(close(actual[i], expected[i]));
      }
    }
  }
}

TEST_CASE("a sum too deep for 32 bits falls back to floats") {
  const Codes x(full({1, 40000}, 255), {"uint8"});
  CHECK(close(linear(x.values, x.values), full({1, 1}, 255.0 * 255 * 40000), 1e-3));
}

TEST_CASE("two threads may run one packed convolution at once") {
  const ConvGeometry g{8, 8, 1, 6, 3, 1, 1, 1, 1};
  const Codes x = random_codes(g.input_shape(1), {"uint8", 9});
  const Codes w = random_codes(g.weight_shape(), {"int8"});
  const auto product =
      detail::pack_weight({g, 1, g.output_shape(1), 1}, detail::Coded::of(x.values)->grid,
                          *detail::Coded::of(w.values));
  const Tensor codes = permute(detail::Coded::of(x.values)->codes, {0, 2, 3, 1});
  const Tensor expected = permute(exact_sums(g, 1, x, w), {0, 2, 3, 1});
  const auto run = [&] {
    for (int i = 0; i < 10; ++i) {
      const Tensor sums = zeros(expected.shape());
      product->run({codes.read_bytes().data(), 1, sums.write<float>().data()}, {});
      CHECK(close(sums, expected, 0));
    }
  };
  std::thread other(run);
  run();
  other.join();
}

TEST_SUITE_END();

}  // namespace
}  // namespace stepgrad::testing
