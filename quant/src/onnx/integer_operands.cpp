// Our products add a float bias to the sum, but a runtime's integer kernel adds an int32.
#include "onnx/integer_operands.hpp"

#include <algorithm>
#include <cmath>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>

#include "core/kernels/quantize.hpp"

namespace stepgrad::quant::onnx {
namespace {

// Half of int32 is for the bias, and half for the sum.
constexpr double kLargestBias = 0x1p30;
// A channel with neither gain nor bias still needs a unit that can be divided by.
constexpr double kSmallestUnit = 1e-24;

// A channel's result is (sum + bias) * unit, and its sums are multiples of `spacing`.
struct Line {
  double unit;
  double bias;
  double spacing;
};

// A line with a whole bias that gives every sum the same output code as `exact`, if one is near.
// It need only cross each boundary between two codes between the same two sums. At low widths a
// layer has few distinct sums, so one that changes its code would do so all over the image.
std::optional<Line> with_same_codes(const Line& exact, const Grid& output) {
  const detail::kernels::Lattice lattice = detail::kernels::Lattices(output)[0];
  const double step = lattice.step;
  const auto lowest = static_cast<int>(lattice.lowest_level);
  const auto highest = static_cast<int>(lattice.highest_level);
  const double units_per_step = step / exact.unit;
  for (const int nudge : {0, 1, -1, 2, -2}) {
    const double bias = std::nearbyint(exact.bias) + nudge;
    double least = units_per_step / 2;
    double most = units_per_step * 2;
    for (int code = lowest; code < highest && least < most; ++code) {
      const double boundary = code + 0.5;
      const double below =
          std::floor((boundary * units_per_step - exact.bias) / exact.spacing) * exact.spacing;
      const double a = (below + bias) / boundary;
      const double b = (below + exact.spacing + bias) / boundary;
      least = std::max(least, std::min(a, b));
      most = std::min(most, std::max(a, b));
    }
    if (least < most) return Line{step / ((least + most) / 2), bias, exact.spacing};
  }
  return std::nullopt;
}

// The same with `exact.spacing` or any smaller one, each of which offers other whole biases.
std::optional<Line> with_any_spacing(const Line& exact, const Grid& output) {
  for (auto spacing = static_cast<int>(exact.spacing); spacing >= 1; --spacing) {
    const double ratio = spacing / exact.spacing;
    const Line same{exact.unit / ratio, exact.bias * ratio, static_cast<double>(spacing)};
    if (const std::optional<Line> line = with_same_codes(same, output)) return line;
  }
  return std::nullopt;
}

// Failing that, the nearest whole bias that keeps the code of the sum 0. That is the commonest sum
// by far, as a ReLU leaves whole windows blank.
Line with_same_code_at_zero(const Line& exact, const Grid& output) {
  const auto code = [&](double bias) {
    return std::nearbyint(bias * exact.unit / output.scales.item());
  };
  const double nearest = std::nearbyint(exact.bias);
  const double other = nearest + (nearest < exact.bias ? 1 : -1);
  const bool moves = code(nearest) != code(exact.bias) && code(other) == code(exact.bias);
  return moves ? Line{exact.unit, other, exact.spacing} : exact;
}

}  // namespace

std::optional<IntegerOperands> integer_weight(const detail::Coded& weight, const Tensor& gain,
                                              float half) {
  const Grid& grid = weight.grid;
  if (!weight.kind().is_linear() ||
      (!weight.kind().has_one_step() && grid.granularity != per_channel(0)))
    return std::nullopt;
  Tensor codes = cast(flatten(weight.codes, 1), DType::Float32);
  if (grid.zero_points.defined()) codes = codes - reshape(grid.zero_points, {-1, 1});
  if (min(codes).item() < -half || max(codes).item() >= half) return std::nullopt;

  const Tensor scales = grid.scales * (gain.defined() ? gain : ones({codes.size(0)}));
  // Some runtimes refuse a negative scale, so the codes take the sign if their negatives fit.
  const Tensor signs = where(min(codes, 1) > -half, where(scales < 0, -1, 1), 1);
  return IntegerOperands{codes * unsqueeze(signs, 1), scales * signs};
}

IntegerOperands with_bias(const IntegerOperands& weight, float input_step, const Tensor& bias,
                          const std::optional<Grid>& output) {
  const std::vector<float> peaks = maximum(max(abs(weight.codes), 1), 1).to_vector();
  const std::vector<float> shifts = bias.to_vector();
  std::vector<float> scales = weight.scales.to_vector();
  std::vector<float> factors;
  std::vector<int32_t> biases;
  for (size_t c = 0; c < scales.size(); ++c) {
    // Larger codes with a smaller scale make the unit of the bias finer. A bias that would then
    // overflow dwarfs the sum, so the codes may shrink instead.
    const double coarse = static_cast<double>(input_step) * scales[c];
    if (!std::isfinite(coarse) || !std::isfinite(shifts[c])) return weight;
    const double factor = std::max(std::floor(kSafeWeight / peaks[c]), 1.0F);
    const double least = std::max(std::abs(shifts[c]) / kLargestBias, kSmallestUnit);
    const bool fits = std::abs(coarse) / factor >= least;
    const double unit = fits ? coarse / factor : least;
    Line line{unit, shifts[c] / unit, factor};
    if (output && fits && line.bias != std::nearbyint(line.bias)) {
      line = with_any_spacing(line, *output).value_or(with_same_code_at_zero(line, *output));
      if (std::abs((line.bias - std::nearbyint(line.bias)) * unit) >= output->scales.item())
        return weight;
    }
    factors.push_back(static_cast<float>(coarse / unit * (line.spacing / factor)));
    scales[c] = static_cast<float>(line.unit / input_step);
    biases.push_back(static_cast<int32_t>(std::nearbyint(line.bias)));
  }
  return {round(weight.codes * unsqueeze(tensor(factors), 1)), tensor(scales), tensor(biases)};
}

}  // namespace stepgrad::quant::onnx
