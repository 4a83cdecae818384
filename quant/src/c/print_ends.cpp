// The functions around @_run.
#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>

#include "c/float_stages.hpp"
#include "c/forms.hpp"
#include "c/places.hpp"
#include "c/printer.hpp"

namespace stepgrad::quant::c {

namespace {

// By FloatStage::Op; the functions are in kernels/encode.h and kernels/soft_float.h.
constexpr std::array kStageNames = {"add", "multiply", "divide", "relu", "at_least", "at_most"};

// Up to so many tables of 256 bytes serve @_encode_bytes; beyond them it computes.
constexpr int64_t kMostByteTables = 4;

// The index for element i, in C.
std::string turn_of(Cycle cycle, int64_t elements) {
  const std::string run = cycle.run == 1 ? "i" : fmt::format("i / {}", cycle.run);
  return cycle.run * cycle.count == elements ? run : fmt::format("{} % {}", run, cycle.count);
}

// A tensor of constants without what it repeats along each axis.
struct Constants {
  explicit Constants(const Tensor& all) : kept(all) {
    for (int axis = 0; axis < all.rank(); ++axis) {
      const std::vector<float> values = transpose(kept, 0, axis).to_vector();
      const size_t each = values.size() / kept.size(axis) * sizeof(float);
      // As bytes, which tell the zeros apart.
      std::vector<std::string_view> slices(kept.size(axis));
      for (size_t i = 0; i < slices.size(); ++i)
        slices[i] = {reinterpret_cast<const char*>(values.data()) + i * each, each};
      const auto [run, count] = cycle_of(slices).first;
      kept = slice(kept, axis, 0, run * count, run);
      if (count > 1)
        cycles.push_back({run * detail::extent(all.shape(), axis + 1, all.rank()), count});
    }
  }

  // Where element i of so many has its constant, in C.
  std::string index(int64_t elements) const {
    std::string text = cycles.empty() ? "0" : turn_of(cycles[0], elements);
    for (size_t i = 1; i < cycles.size(); ++i)
      text = fmt::format("({}) * {} + {}", text, cycles[i].count, turn_of(cycles[i], elements));
    return text;
  }

  Tensor kept;
  std::vector<Cycle> cycles;  // Of the axes along which they vary, over all elements.
};

// A function and its second argument for each stage, such as "add(x, numbers[i])".
std::vector<std::string> calls_of(const std::vector<FloatStage>& stages, const std::string& name,
                                  Source& source) {
  std::vector<std::string> calls;
  for (const auto& [op, by] : stages) {
    const Constants constants(by);
    const std::string array =
        source.array(fmt::format("{}_stage{}", name, calls.size() + 1), constants.kept.to_vector());
    calls.push_back(fmt::format("{}(x, {}[{}])", kStageNames.at(static_cast<size_t>(op)), array,
                                constants.index(by.numel())));
  }
  return calls;
}

// Statements that take `x`, which is element i, through them; `family` is "input" or "float".
std::string statements(const std::vector<std::string>& calls, std::string_view family) {
  std::string text;
  for (const std::string& call : calls) text += fmt::format("  x = {}_{};\n", family, call);
  return text;
}

std::vector<FloatStage> normalizing_stages(const detail::Normalizer& normalizer,
                                           const Shape& input) {
  Shape along(input.size(), 1);
  if (normalizer.axis()) along[*normalizer.axis()] = input[*normalizer.axis()];
  using enum FloatStage::Op;
  return {{Divide, full(input, normalizer.divisor())},
          {Add, spread(tensor(normalizer.means(), along) * -1, input)},
          {Divide, spread(tensor(normalizer.deviations(), along), input)}};
}

// The shortest cycle within which all the stages' constants come round.
Cycle shared_cycle(const std::vector<FloatStage>& stages) {
  int64_t run = 0;
  int64_t period = 1;
  for (const FloatStage& stage : stages) {
    for (const Cycle& cycle : Constants(stage.by).cycles) {
      run = std::gcd(run, cycle.run);
      period = std::lcm(period, cycle.run * cycle.count);
    }
  }
  return run == 0 ? Cycle() : Cycle{run, period / run};
}

// The body of a function that gives the code of `byte`, which is element i. `before` are the calls
// of the program's own stages, and `grid` is the last arguments of a function that rounds.
std::string byte_code(const Program& program, const std::vector<FloatStage>& normalization,
                      const std::vector<std::string>& before, const std::string& grid,
                      Source& source) {
  const Shape& input = normalization[0].by.shape();
  std::vector<FloatStage> stages = normalization;
  stages.insert(stages.end(), program.before.begin(), program.before.end());
  if (!stays_finite(stages, input, 255))
    detail::fail("export_c",
                 "the scaling of the model's input lets bytes overflow; mend it or the record");
  const Cycle cycle = shared_cycle(stages);
  if (cycle.count > kMostByteTables) {
    return fmt::format("  uint32_t x = float_of(byte);\n{}{}  return emulated_code(x, {});",
                       statements(calls_of(normalization, "byte", source), "float"),
                       statements(before, "float"), grid);
  }
  for (FloatStage& stage : stages)
    stage.by = slice(reshape(stage.by, {-1, 1}), 0, 0, cycle.run * cycle.count, cycle.run);
  const std::vector<uint8_t> tables =
      codes_of(program.rounding, through(stages, arange(256)).to_vector());
  const std::string turn = turn_of(cycle, detail::numel(input));
  if (counts_up(tables)) return "  (void)i;\n  return byte;";
  return fmt::format("  return {}[{} * 256 + byte];", source.array("byte_codes", tables), turn);
}

// The bits of the float that `sum` stands for, in C.
std::string start_of(const Decoding& decoding, Source& source) {
  if (!decoding.table.empty()) {
    return fmt::format("{}[sum & {}]", source.array("code_values", decoding.table),
                       decoding.table.size() - 1);
  }
  if (!decoding.pair) return "float_of(sum)";
  const auto value = [](const char* code, const Lattice& coding) {
    return fmt::format("float_multiply(float_of(({}) - {}), {})", code, zero_code(coding),
                       bits_literal(coding.step));
  };
  return fmt::format("float_{}({},\n      {})", decoding.pair->multiplies ? "multiply" : "add",
                     value("sum >> 8", decoding.pair->first.coding),
                     value("sum & 255", decoding.pair->second.coding));
}

}  // namespace

std::vector<uint8_t> encoded(const Program& program, const Tensor& inputs) {
  return codes_of(program.rounding, through(program.before, inputs).to_vector());
}

void print_encoding(const Program& program, const Shape& input, const detail::Normalizer& bytes,
                    Source& source) {
  source.use("encode");
  const Lattice& lattice = *program.rounding.lattice;
  const int zero = zero_code(lattice);
  const auto [low, high] = end_codes(program.rounding);
  const std::string grid =
      fmt::format("{}, {}, {}, {}", bits_literal(lattice.step), low - zero, high - zero, zero);
  const std::vector<std::string> calls = calls_of(program.before, "input", source);
  const std::string of_byte =
      byte_code(program, normalizing_stages(bytes, input), calls, grid, source);
  source.add(fmt::format(R"(
static uint8_t code_at(const float* input, uint32_t i) {{
  float x = input[i];
{}  return input_code(x, {});
}}

INLINE uint8_t code_of_byte(uint8_t byte, uint32_t i) {{
{}
}}

void @_encode(const float* input, uint8_t* codes) {{
  for (uint32_t i = 0; i < @_input_size; ++i) codes[i] = code_at(input, i);
}}

void @_encode_bytes(const uint8_t* input, uint8_t* codes) {{
  for (uint32_t i = 0; i < @_input_size; ++i) codes[i] = code_of_byte(input[i], i);
}}
)",
                         statements(calls, "input"), grid, of_byte));
}

void print_decoding(const Program& program, Source& source) {
  source.use("soft_float");
  const std::string start = start_of(program.decoding, source);
  const std::string stages = statements(calls_of(program.after, "output", source), "float");
  source.add(fmt::format(R"(
/* The bits of an output. The largest sum need not have the largest. */
APART uint32_t output_at(const int32_t* sums, uint32_t i) {{
  const int32_t sum = sums[i];
  uint32_t x = {};
{}  return x;
}}

void @_decode(const int32_t* sums, float* output) {{
  for (uint32_t i = 0; i < @_output_size; ++i) {{
    const uint32_t bits = output_at(sums, i);
    memcpy(output + i, &bits, sizeof bits);
  }}
}}

int @_classify(const int32_t* sums) {{
  uint32_t best = 0;
  int32_t largest = INT32_MIN;
  for (uint32_t i = 0; i < @_output_size; ++i) {{
    const int32_t rank = float_rank(output_at(sums, i));
    if (rank > largest) {{
      largest = rank;
      best = i;
    }}
  }}
  return (int)best;
}}
)",
                         start, stages));
}

}  // namespace stepgrad::quant::c
