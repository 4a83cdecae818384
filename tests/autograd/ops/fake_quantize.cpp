#include <cmath>

#include "support/checks.hpp"
#include "support/kernel_paths.hpp"
#include "support/references.hpp"

namespace stepgrad::testing {
namespace {

constexpr Format kInt8{Encoding::Signed, 8};
constexpr Format kInt4{Encoding::Signed, 4};
constexpr Format kUInt4{Encoding::Unsigned, 4};

// Fills whole vectors and a tail with `value`, and takes each way to its code.
void check_code(float value, Format format, float step, float zero_point, float code) {
  INFO(value, " in ", to_string(format));
  const Tensor x = full({1, 19, 2, 2}, value);
  on_each_path([&] {
    for (const Granularity& granularity : {per_tensor(), per_channel(0), per_group(17, 1)}) {
      // The last two are deferred, so that a single step runs as the last stage of their chain.
      for (const Tensor& input :
           {x, max_pool2d(x, 2), linear(full({1, 1}, value), ones({19, 1}), zeros({19}))}) {
        const Shape steps = granularity.steps_shape(input.shape());
        const Grid grid{format, granularity, full(steps, step), full(steps, zero_point)};
        const Tensor expected = full(input.shape(), (code - zero_point) * step);
        CHECK(identical(quantize(input, grid), full(input.shape(), code, format.dtype())));
        CHECK(close(fake_quantize(input, grid), expected, 0));
        const NoFusion unfused;
        CHECK(close(dequantize(quantize(input, grid), grid), expected, 0));
      }
    }
  });
}

TEST_CASE("ties round to even") {
  check_code(0.5F, kInt8, 1, 0, 0);
  check_code(1.5F, kInt8, 1, 0, 2);
  check_code(2.5F, kInt8, 1, 0, 2);
  check_code(-2.5F, kInt8, 1, 0, -2);
}

TEST_CASE("the zero point is added after rounding") { check_code(0.5F, kInt8, 1, 1, 1); }

TEST_CASE("values are divided by the step, not multiplied by its inverse") {
  check_code(1.55F, kInt8, 0.1F, 0, 15);
}

TEST_CASE("integer codes saturate") {
  check_code(INFINITY, kInt8, 1, 0, 127);
  check_code(1e30F, kInt8, 1, 0, 127);
  check_code(-INFINITY, kInt8, 1, 0, -128);
  check_code(-1000, {Encoding::Narrow, 8}, 1, 0, -127);
  check_code(100, kUInt4, 1, 0, 15);
  check_code(-100, kUInt4, 1, 3, 0);
  check_code(1000, {Encoding::Unsigned, 8}, 1, 3, 255);
}

TEST_CASE("8-bit floats saturate") {
  check_code(464, {Encoding::E4M3}, 1, 0, 448);
  check_code(465, {Encoding::E4M3}, 1, 0, 448);
  check_code(-1000, {Encoding::E4M3}, 1, 0, -448);
  check_code(INFINITY, {Encoding::E5M2}, 1, 0, 57344);
}

TEST_CASE("quantizing to 8-bit floats agrees with casting, on every half-precision value") {
  const Tensor patterns = cast(arange(65536) - 32768, DType::Int16);
  const Tensor x = cast(from_bytes(patterns.read_bytes(), {65536}, DType::Float16), DType::Float32);
  for (const Format format : {Format{Encoding::E4M3}, Format{Encoding::E5M2}}) {
    const Tensor expected = cast(x, format.dtype());
    on_each_path([&] { CHECK(close(quantize(x, {format, {}, ones({})}), expected, 0)); });
  }
}

TEST_CASE("784 values in groups of 128 have 7 steps, the last for 16 values") {
  CHECK(per_group(128, 1).steps_shape({1, 784}) == Shape{1, 7});
  const Tensor steps = tensor({1, 1, 1, 1, 1, 1, 2}, {1, 7});
  CHECK(identical(quantize(full({1, 784}, 6), {kInt4, per_group(128, 1), steps}),
                  concat({full({1, 768}, 6, DType::Int8), full({1, 16}, 3, DType::Int8)}, 1)));
}

TEST_CASE("a clipped value passes no gradient, and gives the step its bound") {
  on_each_path([] {
    for (const Granularity& granularity : {per_tensor(), per_channel(0)}) {
      const Tensor x = full({1, 19}, 10).set_requires_grad();
      const Tensor step = ones({1}).set_requires_grad();
      backward(sum(fake_quantize(x, {kInt4, granularity, step})));
      CHECK(identical(x.grad(), zeros({1, 19})));
      CHECK(step.grad().item() == 7 * 19);
    }
  });
}

TEST_CASE("the bounds count as inside, and what rounds to them from beyond does not") {
  for (const Granularity& granularity : {per_tensor(), per_channel(0)}) {
    const Tensor x = tensor({-8.25F, -8, 7, 7.25F}, {1, 4}).set_requires_grad();
    backward(sum(fake_quantize(x, {kInt4, granularity, ones({1})})));
    CHECK(identical(x.grad(), tensor({0, 1, 1, 0}, {1, 4})));
  }
}

enum class OffsetKind : uint8_t { None, Real, ZeroPoint };

TEST_CASE("the gradients of fake_quantize are those of LSQ+ for each kind of offset") {
  using enum OffsetKind;
  const Shape shape = {3, 19, 5, 2};
  Generator random(1);
  const Tensor dy = random.normal(shape);
  for (const Granularity& granularity : {per_tensor(), per_channel(1), per_group(4, 1)}) {
    for (const OffsetKind kind : {None, Real, ZeroPoint}) {
      INFO(to_string(granularity), ", offset ", static_cast<int>(kind));
      const Shape steps = granularity.steps_shape(shape);
      const auto leaf = [&](float low, float high) {
        return random.uniform(steps, low, high).set_requires_grad();
      };
      const Tensor x = random.normal(shape).set_requires_grad();
      const Grid grid{kind == ZeroPoint ? kUInt4 : kInt4, granularity, leaf(0.1F, 0.2F),
                      kind == ZeroPoint ? leaf(2, 9) : Tensor(),
                      kind == Real ? leaf(-0.5F, 0.5F) : Tensor()};
      const Tensor g = random.uniform(steps, 0.01F, 0.02F);
      const PlainQuantization plain(x, grid, dy);
      on_each_path([&] {
        for (const Tensor& part : {x, grid.scales, grid.zero_points, grid.offsets}) {
          if (part.defined()) part.set_grad({});
        }
        const Tensor y = fake_quantize(x, grid, {.gradient_scale = g});
        backward(y, dy);
        CHECK(close(y, plain.values, 0));
        CHECK(identical(x.grad(), plain.dx));
        CHECK(close(grid.scales.grad(), g * plain.step, 1e-4));
        if (kind == Real) CHECK(close(grid.offsets.grad(), g * plain.outside, 1e-4));
        if (kind == ZeroPoint) {
          CHECK(close(grid.zero_points.grad(), -g * grid.scales * plain.outside, 1e-4));
        }
      });
    }
  }
}

TEST_CASE("pass_through gives all of the gradient to the input and none to the grid") {
  const Tensor x = tensor({-100, 0.4F, 100}).set_requires_grad();
  const Tensor step = ones({}).set_requires_grad();
  const Tensor y = fake_quantize(relu(x), {kInt4, {}, step}, {.pass_through = true});
  backward(y, tensor({1, 2, 3}));
  CHECK(identical(y, tensor({0, 0, 7})));
  CHECK(identical(x.grad(), tensor({0, 2, 3})));
  CHECK_FALSE(step.grad().defined());
}

TEST_CASE("a quantized value keeps the grid and codes that it was made with") {
  const Grid grid{kInt4, {}, ones({})};
  const Tensor codes = tensor<int8_t>({3});
  const Tensor y = dequantize(codes, grid);
  grid.scales.write<float>()[0] = 2;
  codes.write<int8_t>()[0] = 5;
  CHECK(y.item() == 3);
}

TEST_CASE("a quantized value that was written to no longer counts as its codes") {
  const Grid grid{kInt4, {}, ones({})};
  const Tensor x = fake_quantize(ones({1, 2}), grid);
  x.write<float>()[0] = 0.5F;
  CHECK(linear(x, fake_quantize(ones({1, 2}), grid)).item() == 1.5F);
}

TEST_CASE("scalars and empty tensors can be quantized") {
  for (const Shape& shape : {Shape{}, Shape{0, 3}, Shape{3, 0}}) {
    const Tensor x = full(shape, 2.25).set_requires_grad();
    const Tensor y = fake_quantize(x, {kInt4, {}, ones({})});
    backward(y, ones(shape));
    CHECK(identical(y, full(shape, 2)));
    CHECK(identical(x.grad(), ones(shape)));
  }
}

TEST_CASE("what cannot be quantized is refused") {
  const Grid grid{kInt4, {}, ones({})};
  const Grid rows{kInt4, per_channel(0), ones({2})};
  on_each_path([&] {
    CHECK(fails([&] { fake_quantize(tensor({1, NAN}), grid); }, {"NaN"}));
    CHECK(fails([&] { fake_quantize(tensor({1, NAN}), rows); }, {"NaN"}));
  });
  CHECK(fails([&] { quantize(ones({2}, DType::Int8), grid); }, {"quantize", "int8"}));
  CHECK(fails([&] { dequantize(ones({2}), grid); }, {"dequantize", "int8", "float32"}));
  CHECK(fails([&] { dequantize(tensor<int8_t>({8}), grid); }, {"-8 to 7"}));
  CHECK(fails([&] { dequantize(tensor<int8_t>({-9}), grid); }, {"-8 to 7"}));
  CHECK(fails(
      [&] {
        fake_quantize(ones({2}), rows, {.gradient_scale = ones({2, 1})});
      },
      {"gradient_scale", "[2, 1]", "[2]"}));
}

}  // namespace
}  // namespace stepgrad::testing
