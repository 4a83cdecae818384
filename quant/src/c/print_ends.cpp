// The functions around @_run.
#include <stepgrad/autograd/math.hpp>

#include "c/float_ends.hpp"
#include "c/forms.hpp"
#include "c/places.hpp"
#include "c/printer.hpp"

namespace stepgrad::quant::c {

namespace {

// By FloatStage::Op; the functions are in kernels/encode.h and kernels/soft_float.h.
constexpr std::array kStageNames = {"add", "multiply", "divide", "relu", "at_least", "at_most"};

// The index for element i, in C.
std::string turn_of(Cycle cycle, int64_t elements) {
  if (cycle.count == 1) return "0";
  const std::string run = cycle.run == 1 ? "i" : fmt::format("i / {}", cycle.run);
  return cycle.run * cycle.count == elements ? run : fmt::format("{} % {}", run, cycle.count);
}

// Statements that take `x`, which is element i, through the stages.
std::string statements(const std::vector<FloatStage>& stages, std::string_view family,
                       Source& source) {
  std::string text;
  for (size_t index = 0; index < stages.size(); ++index) {
    const auto& [op, by] = stages[index];
    std::vector<uint32_t> bits;
    for (const float x : by.to_vector()) bits.push_back(std::bit_cast<uint32_t>(x));
    const auto [cycle, round] = cycle_of(bits);
    const std::string constants = source.array(fmt::format("{}_stage{}", family, index + 1), round);
    text +=
        fmt::format("  x = {}_{}(x, {}[{}]);\n", family, kStageNames.at(static_cast<size_t>(op)),
                    constants, turn_of(cycle, by.numel()));
  }
  return text;
}

// The body of a loop that gives byte i its code. Elements that are normalized and scaled alike
// share a table.
std::string byte_lookup(const Program& program, const Shape& input, const detail::Normalizer& bytes,
                        Source& source) {
  std::vector<std::vector<float>> numbers(detail::numel(input));
  Tensors parts = {bytes(full(input, 0)), bytes(full(input, 255))};
  for (const FloatStage& stage : program.before) parts.push_back(stage.by);
  for (const Tensor& part : parts) {
    const std::vector<float> values = part.to_vector();
    for (size_t i = 0; i < values.size(); ++i) numbers[i].push_back(values[i]);
  }
  const Cycle cycle = cycle_of(numbers).first;
  std::vector<uint8_t> tables(cycle.count * 256);
  for (int byte = 0; byte < 256; ++byte) {
    const std::vector<uint8_t> codes = encoded(program, bytes(full(input, byte)));
    for (int64_t turn = 0; turn < cycle.count; ++turn)
      tables[turn * 256 + byte] = codes[turn * cycle.run];
  }
  if (counts_up(tables)) return "input[i]";
  return fmt::format("{}[{} * 256 + input[i]]", source.array("byte_codes", tables),
                     turn_of(cycle, std::ssize(numbers)));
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
  const std::vector<uint8_t> ends = codes_of(program.rounding, std::vector{-INFINITY, INFINITY});
  const std::string stages = statements(program.before, "input", source);
  const std::string lookup = byte_lookup(program, input, bytes, source);
  source.add(fmt::format(R"(
static uint8_t code_at(const float* input, uint32_t i) {{
  float x = input[i];
{}  return input_code(x, {}, {}, {}, {});
}}

void @_encode(const float* input, uint8_t* codes) {{
  for (uint32_t i = 0; i < @_input_size; ++i) codes[i] = code_at(input, i);
}}

void @_encode_bytes(const uint8_t* input, uint8_t* codes) {{
  for (uint32_t i = 0; i < @_input_size; ++i) codes[i] = {};
}}
)",
                         stages, bits_literal(lattice.step), ends[0] - zero, ends[1] - zero, zero,
                         lookup));
}

void print_decoding(const Program& program, Source& source) {
  source.use("soft_float");
  const std::string start = start_of(program.decoding, source);
  const std::string stages = statements(program.after, "float", source);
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
