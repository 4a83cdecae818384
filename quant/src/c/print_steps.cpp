// Each step becomes its arrays, a constant that describes it, and a function that hands that to a
// kernel. The fields are in the order of the structs in kernels/.
#include <fmt/ranges.h>

#include <array>

#include "c/forms.hpp"
#include "c/printer.hpp"

namespace stepgrad::quant::c {

using detail::kernels::ConvGeometry;

namespace {

// Numbers with commas between them.
template <class... Numbers>
std::string list(Numbers... numbers) {
  return fmt::format("{}", fmt::join(std::array{static_cast<int64_t>(numbers)...}, ", "));
}

template <class... Numbers>
std::string braced(Numbers... numbers) {
  return "{" + list(numbers...) + "}";
}

// Windows that are one and the same but for a shift by `stride`.
struct Run {
  size_t first = 0;
  size_t repeats = 0;
  int64_t stride = 0;
};

Run longest_run(const Pooling::Axis& axis) {
  Run longest;
  Run run;
  for (size_t i = 1; i < axis.windows.size(); ++i) {
    const int64_t shift = axis.windows[i].begin - axis.windows[i - 1].begin;
    if (axis.windows[i].end - axis.windows[i - 1].end != shift ||
        axis.kinds[i] != axis.kinds[i - 1]) {
      run = {i};
    } else {
      run = shift == run.stride ? Run{run.first, run.repeats + 1, shift} : Run{i - 1, 1, shift};
    }
    if (run.repeats > longest.repeats) longest = run;
  }
  return longest;
}

class StepPrinter {
 public:
  StepPrinter(const Program& program, const Memory& memory, size_t index, std::string name,
              Source& source)
      : program_(program),
        memory_(memory),
        index_(index),
        name_(std::move(name)),
        source_(source) {}

  // These define the step's constant, and return what runs.

  std::string operator()(const Convolution& conv) {
    if (conv.is_depthwise)
      return depthwise(conv, std::get<DepthwiseLayout>(memory_.layouts[index_]));
    return product(conv, std::get<ProductLayout>(memory_.layouts[index_]));
  }

  std::string operator()(const Pooling& pooling) {
    describe("pooling", {{"input", image(pooling.input)},
                         {"rows", windows("_rows", pooling.rows)},
                         {"columns", windows("_columns", pooling.columns)},
                         {"channels", list(pooling.channels)},
                         {"averages, zero", list(pooling.averages, zero_code(pooling.coding))},
                         {"falls", source_.array(name_ + "_falls", pooling.falls)},
                         {"output_slot", list(slot(step_.output))},
                         {"requantize", requantizer(step_.requantizer)}});
    return pooling.averages ? "average" : "max_pool";
  }

  std::string operator()(const Join& join) {
    const auto operand = [&](const Join::Operand& x, int buffer) {
      return fmt::format("{{{}, {}}}",
                         list(slot(buffer), code_bits(x.coding), zero_code(x.coding), x.weight),
                         bits_literal(x.coding.step));
    };
    describe("join", {{"count", list(program_.buffers[step_.output].elements)},
                      {"first", operand(join.first, step_.inputs[0])},
                      {"second", operand(join.second, step_.inputs[1])},
                      {"repeats", braced(join.repeats.run, join.repeats.count)},
                      {"multiplies", list(join.multiplies)},
                      {"table", source_.array(name_ + "_pairs", join.table)},
                      {"output_slot", list(slot(step_.output))},
                      {"requantize", requantizer(step_.requantizer)}});
    return "join";
  }

  std::string operator()(const Copy& copy) {
    const auto loop = [&](int depth) {
      const auto& [count, pitch, offsets] = copy.loops.at(depth);
      return fmt::format("{{{}, {}}}", list(count, pitch),
                         source_.array(fmt::format("{}_offsets{}", name_, depth), offsets));
    };
    const int input = step_.inputs[0];
    describe("copying",
             {{"slot, bits, first", list(slot(input), program_.buffers[input].bits, copy.first)},
              {"outer", loop(0)},
              {"middle", loop(1)},
              {"inner", loop(2)},
              {"filling", list(copy.filling)},
              {"tables", source_.array(name_ + "_tables", copy.tables)},
              {"table_of", braced(copy.table_of.run, copy.table_of.count)},
              {"output_slot, start, run, pitch",
               list(slot(step_.output), copy.start, copy.run, copy.pitch)}});
    return copy.tables.empty() ? "copy" : "activation";
  }

  // The line of @_run that calls the step.
  std::string call() const { return call_; }

 private:
  int slot(int buffer) const { return memory_.slots[buffer]; }

  std::string address(int buffer) const {
    if (buffer == kInput) return "codes";
    return buffer == program_.output ? "(uint8_t*)sums"
                                     : fmt::format("bytes + {}", memory_.offsets[buffer]);
  }

  // The kernel's file, its struct and its function have the same name.
  void describe(const std::string& kernel, const std::vector<Source::Field>& fields) {
    source_.use(kernel);
    std::string parameters = "const uint8_t* in";
    std::string passed = source_.record(kernel, name_ + "_" + kernel, fields) + ", in";
    std::string arguments = address(step_.inputs[0]);
    const auto add = [&](const char* type, const char* name, const std::string& argument) {
      parameters += fmt::format(", {} {}", type, name);
      passed += fmt::format(", {}", name);
      arguments += ", " + argument;
    };
    if (step_.inputs.size() > 1) add("const uint8_t*", "other", address(step_.inputs[1]));
    add("uint8_t*", "out", address(step_.output));
    if (std::holds_alternative<Convolution>(step_.work))
      add("word*", "scratch", fmt::format("(word*)arena + {}", memory_.scratch[index_] / 4));
    source_.add(fmt::format("\nAPART void {}({}) {{\n  run_{}({});\n}}\n", name_, parameters,
                            kernel, passed));
    call_ = fmt::format("  {}({});\n", name_, arguments);
  }

  std::string image(const Image& at) const {
    return braced(slot(step_.inputs[0]), at.first, at.row_pitch, at.column_pitch, at.channel_pitch);
  }

  static std::string sliding(const Convolution& conv, int64_t Pair::*axis) {
    const ConvGeometry& g = conv.spec.geometry;
    return braced(conv.spec.given().*axis, g.output().*axis, g.kernel.*axis, g.stride.*axis,
                  g.dilation.*axis, conv.spec.spacing.*axis, g.pad_begin.*axis);
  }

  std::string windows(const char* suffix, const Pooling::Axis& axis) {
    const auto [regular, repeats, stride] = longest_run(axis);
    std::vector<std::string> spans;
    for (size_t i = 0; i < axis.windows.size(); i += i == regular ? repeats + 1 : 1)
      spans.push_back(braced(axis.windows[i].begin, axis.windows[i].end, axis.kinds[i]));
    return fmt::format(
        "{{{}, {}}}",
        list(axis.windows.size(), axis.step, axis.divisors.size(), regular, repeats, stride),
        source_.array("span", name_ + suffix, spans, 12));
  }

  std::string requantizer(const std::optional<Requantizer>& form) {
    if (!form) return "NULL";
    std::vector<std::string> lines;
    lines.reserve(form->lines.size());
    for (const auto [slope, intercept] : form->lines)
      lines.push_back(fmt::format("{{{}, {}}}", slope, Source::integer(intercept)));
    return source_.record(
        "requantizer", name_ + "_requantizer",
        {{"wide, lift, shift, guard", list(form->wide, form->lift, form->shift, form->guard)},
         {"low, high", list(form->low, form->high)},
         {"lines", source_.array("line", name_ + "_lines", lines, 8)},
         {"floats", source_.array(name_ + "_floats", form->floats)},
         {"step, zero", bits_literal(form->lattice.step) + ", " + list(zero_code(form->lattice))},
         {"table", source_.array(name_ + "_table", form->table)}});
  }

  std::string product(const Convolution& conv, const ProductLayout& layout) {
    const ConvGeometry& g = conv.spec.geometry;
    std::optional<Requantizer> form = step_.requantizer;
    if (form) {
      form->lines = padded_to_fours(form->lines, conv);
      form->floats = padded_to_fours(form->floats, conv, 2);
    }
    std::vector<std::string> chunks;
    chunks.reserve(layout.chunks.size());
    for (const auto [steps, bias] : layout.chunks) chunks.push_back(braced(steps, bias));
    describe("product", {{"input", "{" + image(conv.input)},
                         {"rows", sliding(conv, &Pair::h)},
                         {"columns", sliding(conv, &Pair::w)},
                         {"inputs, zero, by_words",
                          list(g.in_channels / g.groups, zero_code(conv.coding), layout.by_words)},
                         {"pixels, steps", list(layout.pixels, layout.steps) + "}"},
                         {"groups, outputs", list(g.groups, g.out_channels / g.groups)},
                         {"highest, pools", list(highest_code(conv.coding), conv.pools)},
                         {"bits, slot", list(layout.bits, layout.slot)},
                         {"chunks", source_.array("lane_chunk", name_ + "_chunks", chunks, 4)},
                         {"weights", source_.array(name_ + "_weights", layout.weights)},
                         {"weight_zeros", source_.array(name_ + "_zeros", layout.weight_zeros)},
                         {"offsets", source_.array(name_ + "_offsets", layout.offsets)},
                         {"output_slot", list(slot(step_.output))},
                         {"requantize", requantizer(form)}});
    return conv.pools ? "product+max_pool" : "product";
  }

  std::string depthwise(const Convolution& conv, const DepthwiseLayout& layout) {
    const ConvGeometry& g = conv.spec.geometry;
    describe("depthwise",
             {{"input", image(conv.input)},
              {"rows", sliding(conv, &Pair::h)},
              {"columns", sliding(conv, &Pair::w)},
              {"channels, copies", list(g.in_channels, g.out_channels / g.in_channels)},
              {"zero, highest", list(zero_code(conv.coding), highest_code(conv.coding))},
              {"together, ring, width, bits",
               list(layout.together, layout.ring, layout.width, conv.bits)},
              {"weights", source_.array(name_ + "_weights", layout.weights)},
              {"weight_zeros", source_.array(name_ + "_zeros", layout.weight_zeros)},
              {"output_slot", list(slot(step_.output))},
              {"requantize", requantizer(step_.requantizer)}});
    return "depthwise";
  }

  const Program& program_;
  const Memory& memory_;
  size_t index_;
  const Step& step_ = program_.steps[index_];
  std::string name_;
  Source& source_;
  std::string call_;
};

std::string form_of(const Step& step) {
  if (step.requantizer) return name_of(*step.requantizer);
  const auto* join = std::get_if<Join>(&step.work);
  const auto* copy = std::get_if<Copy>(&step.work);
  return (join != nullptr && !join->table.empty()) || (copy != nullptr && !copy->tables.empty())
             ? "table"
             : "";
}

}  // namespace

std::vector<CStepInfo> print_steps(const Program& program, const Memory& memory, const Graph& graph,
                                   Source& source) {
  constexpr size_t kMostNameLength = 40;
  std::vector<CStepInfo> steps;
  std::string calls;
  for (size_t index = 0; index < program.steps.size(); ++index) {
    const Step& step = program.steps[index];
    const Graph::Node& node = graph.nodes[step.node];
    const std::string name = as_word(layer_or_op(node)).substr(0, kMostNameLength);
    StepPrinter printer(program, memory, index, fmt::format("step{}_{}", index + 1, name), source);
    std::string kernel = std::visit(printer, step.work);
    if (step.requantizer && !step.requantizer->table.empty()) kernel += "+activation";
    steps.push_back({node.layer, kernel, form_of(step), source.take_bytes()});
    calls += printer.call();
  }
  source.add(
      "\nvoid @_run(const uint8_t* codes, int32_t* sums, void* arena) {\n"
      "  uint8_t* const bytes = (uint8_t*)arena;\n  (void)bytes;\n" +
      calls + "}\n");
  return steps;
}

}  // namespace stepgrad::quant::c
