// Every kind of grid, for weights and for activations, and the values that trip up exporters.
#include "cases.hpp"

using namespace stepgrad;

namespace {

using X = const Tensor&;

// A grid whose codes span a range of about 4.
Grid random_grid(const Format& format, const Granularity& granularity, const std::string& offset,
                 const Shape& values) {
  const Shape shape = granularity.steps_shape(values);
  const float codes = format.highest() - format.lowest();
  Grid grid{format, granularity, (rand(shape) + 3.5) / codes};
  if (offset == "zero") grid.zero_points = round(format.lowest() + rand(shape) * codes);
  if (offset == "real") grid.offsets = rand(shape) - 1;
  return grid;
}

void write_grid(const Format& format, const Granularity& granularity, const std::string& offset) {
  const bool grouped = granularity.sharing == Sharing::Group;
  const std::string name =
      fmt::format("{}_{}_{}", to_string(format), static_cast<int>(granularity.sharing), offset);
  const Tensor images = randn({5, 6, 5, 5});
  const Tensor bias = randn({6}) * 0.3;
  const Tensor gamma = tensor<float>({1, -1, 0.5, 2, -0.3, 1});
  const Tensor kernel = randn({6, 6, 3, 3});
  const Tensor matrix = randn({6, 150});
  const auto network = [&](X x, const Forward& before, const Forward& weigh, const Forward& after,
                           bool convolves) {
    const Tensor y = convolves ? conv2d(before(x), weigh(kernel), bias, {.padding = 1})
                               : linear(flatten(before(x), 1), weigh(matrix), bias);
    return after(relu(batch_norm(y, bias, full({6}, 100), gamma, bias)));
  };

  for (const bool convolves : {true, false}) {
    const std::string product = name + (convolves ? "_conv" : "_linear");
    const Grid weights =
        random_grid(format, granularity, offset, (convolves ? kernel : matrix).shape());
    const Forward weigh = [&](X w) { return fake_quantize(w, weights); };
    const Forward bytes = [](X x) { return fake_quantize(x, grid_of("uint8", 0.0231F, 100)); };
    const Forward keep = [](X x) { return x; };
    const Forward quantized = [&](X x) { return network(x, bytes, weigh, bytes, convolves); };
    const Forward weight_only = [&](X x) { return network(x, keep, weigh, keep, convolves); };
    write_case(product + "_weight", quantized, images, {0.0231F});
    write_case(product + "_weight_only", weight_only, images);
    if (format.bits <= 4) {
      write_case(product + "_weight_nibbles", quantized, images, {0.0231F, {.int4 = true}});
      write_case(product + "_weight_only_nibbles", weight_only, images, {0, {.int4 = true}});
    }

    // Steps per group have the shape of the values, so only one group can span a free batch.
    // With offsets that is refused, which main.cpp has a case for.
    const Granularity along = grouped                       ? per_group(64, 0)
                              : granularity == per_tensor() ? granularity
                                                            : per_channel(1);
    if (grouped && offset == "real") continue;
    const Grid in = random_grid(format, along, offset, images.shape());
    const Grid out = random_grid(format, along, offset, convolves ? images.shape() : Shape{5, 6});
    // The steps of an 8-bit float are widest at the end of its range.
    const float widest = format.is_integer() ? 1 : format.highest() / 7;
    write_case(product + "_activation",
               [&](X x) {
                 return network(
                     x, [&](X v) { return fake_quantize(v, in); },
                     [](X w) { return fake_quantize(w, grid_of("int8", 0.02F)); },
                     [&](X v) { return fake_quantize(v, out); }, convolves);
               },
               images, {max(out.scales).item() * widest});
  }
}

Forward quantizer(const std::string& format, float step, float zero_point = 0) {
  return [grid = grid_of(format, step, zero_point)](X x) { return fake_quantize(x, grid); };
}

// Channels: no gain, a large one, two small negative ones, one next to nothing, and a zero row.
// The sums of the second lie many output steps apart, so an integer bias suits it only if it is 0.
void write_gammas(const std::string& name, const std::string& format, float second_beta) {
  const Tensor gamma = tensor<float>({0, 100, -0.01F, -0.01F, 1e-12F, 1});
  const Tensor beta = tensor<float>({0.5F, second_beta, 0.2F, 0, -0.7F, 0.3F});
  const Tensor weight = randn({6, 3, 3, 3}) * tensor<float>({1, 1, 1, 1, 1, 0}, {6, 1, 1, 1});
  const Grid grid = grid_of(format, 1 / parse_format(format).highest());
  if (min(cast(quantize(slice(weight, 0, 2, 4), grid), DType::Float32)).item() !=
      grid.format.lowest())
    throw Error("the channels with a negative gamma do not use the lowest code");
  const Forward forward = [&](X x) {
    const Tensor y =
        conv2d(quantizer("uint4", 0.3F, 7)(x), fake_quantize(weight, grid), {}, {.padding = 1});
    return quantizer("int8", 0.0071F)(batch_norm(y, zeros({6}), ones({6}), gamma, beta));
  };
  write_case(name, forward, randn({8, 3, 6, 6}), {0.0071F});
}

}  // namespace

void write_formats() {
  for (const char* name : {"int2", "int4", "int7", "int8", "narrow3", "narrow8", "uint2", "uint4",
                           "uint5", "uint8", "e4m3", "e5m2"}) {
    const Format format = parse_format(name);
    for (const Granularity& granularity : {per_tensor(), per_channel(0), per_group(4, 1)}) {
      write_grid(format, granularity, "none");
      write_grid(format, granularity, "real");
      if (format.is_integer()) write_grid(format, granularity, "zero");
    }
  }
}

void write_corners() {
  const auto row = [](const std::vector<float>& values) { return unsqueeze(tensor(values), 0); };
  const float infinity = std::numeric_limits<float>::infinity();
  write_case("clipped", quantizer("uint4", 1), row({100}));
  write_case("ties", quantizer("int8", 1), row({0.5, 1.5, 2.5, -2.5}));
  write_case("tie_with_zero_point", quantizer("uint8", 1, 1), row({0.5}));
  write_case("true_division", quantizer("uint8", 0.1F), full({1, 37}, 1.55F));
  write_case("infinite", quantizer("int8", 1), row({infinity, 1e30F, -infinity}));
  write_case("e4m3", quantizer("e4m3", 1), row({464, 465, -1000}));

  const Forward unit = quantizer("int8", 1);
  const Forward shifted = quantizer("uint8", 1, 128);
  write_case(
      "padding",
      [&](X x) {
        return shifted(conv2d(shifted(x), unit(ones({1, 1, 3, 3})), {}, {.padding = 1}));
      },
      ones({1, 1, 3, 3}));
  write_case(
      "full_range",
      [&](X x) {
        return linear(quantizer("uint8", 1)(x),
                      unit(tensor<float>({127, 127, -128, -128}, {2, 2})));
      },
      row({255, 255}));
  write_case(
      "same_grid", [&](X x) { return unit(flatten(relu(unit(x)), 1)); }, randn({4, 3, 2}) * 50);
  write_case(
      "two_grids", [&](X x) { return quantizer("uint8", 0.1F)(quantizer("uint8", 1)(x)); },
      row({1.4F, 2.6F}));

  write_gammas("gammas_int4", "int4", 0);
  write_gammas("gammas_int8", "int8", 0);
  write_gammas("coarse_bias", "int4", 0.1F);

  const Tensor filters = randn({256, 1, 3, 3});
  const Tensor shifts = randn({256});
  const Tensor gains = rand({256}) + 0.5;
  const Forward two_bits = quantizer("uint2", 0.83F);
  write_case(
      "few_sums",
      [&](X x) {
        const Tensor y = conv2d(two_bits(x), quantizer("int2", 0.61F)(filters));
        return two_bits(batch_norm(y, shifts, gains, gains, gains));
      },
      randn({4, 1, 12, 12}));
}
