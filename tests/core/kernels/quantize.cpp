#include "core/kernels/quantize.hpp"

#include <cmath>

#include "support/checks.hpp"
#include "support/kernel_paths.hpp"
#include "support/references.hpp"

namespace stepgrad::testing {
namespace {

namespace kernels = detail::kernels;

// Steps for which some standard normal values are clipped at either end.
Grid random_grid(Format format, const Granularity& granularity, const Shape& values) {
  Generator random(7);
  const Shape steps = granularity.steps_shape(values);
  const float step = 3 / (format.highest() - format.lowest());
  Grid grid{format, granularity, random.uniform(steps, step / 2, step)};
  grid.offsets = random.uniform(steps, -0.2F, 0.2F);
  if (format.is_integer()) {
    grid.zero_points = random.uniform(steps, format.lowest(), format.highest());
  }
  return grid;
}

void check_grid(const Tensors& arrangements, Format format, const Granularity& granularity) {
  const Shape& shape = arrangements[0].shape();
  INFO(to_string(format), " ", to_string(granularity), " of ", to_string(shape));
  const Grid grid = random_grid(format, granularity, shape);
  const Tensor dy = Generator(3).normal(shape);
  const PlainQuantization plain(arrangements[0], grid, dy);
  const Grid settled = kernels::settle("test", grid, shape);
  on_each_path([&] {
    for (const Tensor& x : arrangements) {
      const Tensor codes = kernels::quantize(x, settled);
      CHECK(close(codes, cast(plain.codes, format.dtype()), 0));
      CHECK(close(kernels::dequantize(codes, settled), plain.values, 0));
      const auto gradients = kernels::quantize_gradients(x, settled, dy);
      CHECK(identical(gradients.input, plain.dx));
      CHECK(close(gradients.step, plain.step, 1e-4));
      CHECK(close(gradients.outside, plain.outside, 1e-4));
    }
  });
}

TEST_CASE("the quantization kernels match the formulas in each format") {
  const Tensor x = Generator(1).normal({5, 37});
  for (const Granularity& granularity : {per_tensor(), per_channel(0), per_group(16, 1)}) {
    for (const Encoding encoding : {Encoding::Signed, Encoding::Narrow, Encoding::Unsigned}) {
      for (int bits = 2; bits <= 8; ++bits) check_grid({x}, {encoding, bits}, granularity);
    }
    check_grid({x}, {Encoding::E4M3}, granularity);
    check_grid({x}, {Encoding::E5M2}, granularity);
  }
}

TEST_CASE("the quantization kernels match the formulas on each axis and in each memory order") {
  for (const Shape& shape : {Shape{3, 7, 5}, Shape{1, 19, 1}}) {
    const Tensors arrangements = in_each_order(Generator(1).normal(shape));
    check_grid(arrangements, {Encoding::Signed, 4}, per_tensor());
    for (const int axis : {0, 1, -1}) {
      for (const Granularity& sharing :
           {per_channel(axis), per_group(2, axis), per_group(64, axis)}) {
        check_grid(arrangements, {Encoding::Signed, 4}, sharing);
      }
    }
  }
}

TEST_CASE("the quantization kernels match the formulas across threads") {
  const Tensor x = Generator(1).normal({43, 784});
  for (const Granularity& granularity : {per_tensor(), per_channel(1), per_group(128, 1)}) {
    check_grid({x}, {Encoding::Unsigned, 8}, granularity);
  }
}

TEST_CASE("formats know their range and their name") {
  const auto range = [](const std::string& name) {
    const Format format = parse_format(name);
    CHECK(to_string(format) == name);
    return std::vector{format.lowest(), format.highest()};
  };
  CHECK(range("int2") == std::vector<float>{-2, 1});
  CHECK(range("int8") == std::vector<float>{-128, 127});
  CHECK(range("narrow4") == std::vector<float>{-7, 7});
  CHECK(range("uint4") == std::vector<float>{0, 15});
  CHECK(range("e4m3") == std::vector<float>{-448, 448});
  CHECK(range("e5m2") == std::vector<float>{-57344, 57344});
  CHECK(fails([] { parse_format("int9"); }, {"int9", "int2 to int8"}));
}

TEST_CASE("a grid that cannot serve is refused with the cause") {
  const auto refused = [](const Grid& grid, const std::string& cause) {
    return fails([&] { kernels::settle("test", grid, {3, 4}); }, {cause});
  };
  CHECK(refused({}, "no scales"));
  CHECK(refused({{Encoding::Signed, 1}, {}, ones({})}, "bit width 1"));
  CHECK(refused({{Encoding::E4M3, 4}, {}, ones({})}, "8 bits"));
  CHECK(refused({{}, {}, zeros({})}, "not positive"));
  CHECK(refused({{}, {}, full({}, NAN)}, "diverged"));
  CHECK(refused({{}, {}, ones({}), full({}, 128)}, "zero point 128"));
  CHECK(refused({{Encoding::E4M3}, {}, ones({}), ones({})}, "zero point 1"));
  CHECK(refused({{}, per_channel(0), ones({4})}, "needs [3]"));
  CHECK(refused({{}, per_channel(), ones({3})}, "need an axis"));
  CHECK(refused({{}, per_channel(2), ones({3})}, "no axis 2"));
  CHECK(fails([] { per_group(0); }, {"group size 0"}));
}

}  // namespace
}  // namespace stepgrad::testing
