// A model's numbers as C99. Names from the model appear in identifiers only, never in comments.
#include <algorithm>
#include <array>
#include <set>

#include <stepgrad/core/files.hpp>

#include "c/text.hpp"
#include "core/kernels/layout.hpp"
#include "core/unique_names.hpp"
#include "model/model_content.hpp"
#include "model/packing.hpp"
#include "plan/users_grids.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

// @ stands for the prefix.
constexpr std::string_view kPreamble = R"(/* Written by stepgrad. A pointer to nothing is null. */
#ifndef @_H
#define @_H

#include <stdint.h>

/* code = clamp(round((x - offset) / step) + zero_point, lowest, highest), with ties to even. */
typedef struct {
  const char *format;
  int32_t bits, lowest, highest;
  int32_t axis, group_size; /* -1 and 0 per tensor; group_size is 0 per channel too */
  int32_t count;            /* of the steps, and of the zero points and offsets if there are any */
  const float *steps;
  const int16_t *zero_points;
  const float *offsets;
} @_grid;

/* Row-major. Code i is bits i * b to (i + 1) * b - 1, from the lowest bit of the first byte on,
   in two's complement if lowest < 0. */
typedef struct {
  const @_grid *grid;
  int32_t rank;
  const int32_t *shape;
  const uint8_t *codes;
} @_weight;

/* y = (float)sum * multipliers[c] + shifts[c], with the exact sum of products of codes less their
   zero points. A linear layer is a 1x1 convolution. Pairs are {height, width}. */
typedef struct {
  const @_grid *input;
  const @_weight *weight;
  int32_t transposed, in_channels, out_channels, groups;
  int32_t in_size[2], out_size[2], kernel[2], stride[2], dilation[2], pad_before[2], pad_after[2];
  const float *multipliers, *shifts;
} @_product;

typedef struct {
  int32_t rank;
  const int32_t *shape;
  const float *values;
} @_constant;
)";

std::string pair_literal(Pair pair) { return fmt::format("{{{}, {}}}", pair.h, pair.w); }

class HeaderWriter {
 public:
  HeaderWriter(const Plan& plan, std::string prefix) : plan_(plan), prefix_(std::move(prefix)) {}

  std::string write() {
    text_ = c::with_prefix(kPreamble, prefix_);
    for (const char* name : {"H", "grid", "weight", "product", "constant"}) claim(name);
    const std::string largest = claim("largest_input");
    text_ += "\n/* The elements of one sample. */\n";
    for (const int id : graph_.inputs) define(claim("input_size"), sample_size(id));
    for (const int id : graph_.outputs) define(claim("output_size"), sample_size(id));

    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Graph::Node& node = graph_.nodes[index];
      if (!analysis_.varies(node.output) || folded_.contains(index)) continue;
      if (has_grid(index)) {
        entries_[node.output] = grid(layer_or_op(node), plan_.grid_of(index));
      } else if (!integer_product(index)) {
        for (const int input : node.inputs) constant(input);
      }
    }
    for (const int output : graph_.outputs) constant(output);
    // What follows comes last, so that it takes no name from what is above.
    for (const auto& [op, write_extra] : kExtras) {
      for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
        if (graph_.nodes[index].op == op) (this->*write_extra)(index);
      }
    }
    folded_constants();
    op_counts();

    text_ += "\n/* The most codes that an integer product reads for one sample. */\n";
    define(largest, largest_input_);
    return text_ + "\n#endif\n";
  }

 private:
  bool has_grid(int node) const { return plan_.inferred.traits[node].has_grid; }
  int64_t sample_size(int id) const {
    return plan_.inferred.types[id].numel() / (analysis_.varies(id) ? plan_.batch : 1);
  }

  // An identifier that nothing else has.
  std::string claim(const std::string& name) {
    return identifiers_.claim(fmt::format("{}_{}", prefix_, c::as_word(name)));
  }

  void define(const std::string& identifier, int64_t value) {
    text_ += fmt::format("#define {} {}\n", identifier, value);
  }

  // These write a definition and return a pointer to it.

  std::string array(const std::string& name, std::string_view type, const Tensor& values) {
    if (!values.defined() || values.numel() == 0) return "0";
    std::string identifier = claim(name);
    std::vector<std::string> items;
    for (const double value : kernels::cast(values, DType::Float64).read<double>())
      items.push_back(type == "float" ? c::float_literal(value)
                                      : std::to_string(static_cast<int64_t>(value)));
    text_ += c::array_definition(type, identifier, items);
    return identifier;
  }

  std::string record(const std::string& name, std::string_view type, const std::string& fields) {
    const std::string identifier = claim(name);
    text_ +=
        fmt::format("\nstatic const {}_{} {} = {{\n  {}\n}};\n", prefix_, type, identifier, fields);
    return "&" + identifier;
  }

  std::string grid(const std::string& name, const Grid& settled) {
    const auto& [format, granularity, scales, zeros, shifts] = settled;
    const std::string steps = array(name + "_steps", "float", scales);
    const std::string zero_points = array(name + "_zero_points", "int16_t", zeros);
    const std::string offsets = array(name + "_offsets", "float", shifts);
    return record(
        name, "grid",
        fmt::format("\"{}\", {}, {}, {}, {}, {}, {},\n  {}, {}, {}", to_string(format), format.bits,
                    format.lowest(), format.highest(), granularity.axis.value_or(-1),
                    granularity.group_size, scales.numel(), steps, zero_points, offsets));
  }

  // A weight is named for the stored tensor that it is the quantized form of.
  const std::string& constant_name(int id) const {
    const int node = analysis_.producer[id];
    const bool stored = node != kNone && has_grid(node);
    return graph_.values[stored ? graph_.nodes[node].inputs[0] : id].name;
  }

  // A constant's elements and, if they are codes, their grid.
  struct Elements {
    std::string values;
    std::string grid = {};
  };

  Elements elements(const std::string& name, const Tensor& value) {
    const auto coded = Coded::of(value);
    if (!coded) return {array(name + "_values", "float", value)};
    const Tensor packed = pack(coded->codes, coded->grid.format.bits);
    return {array(name + "_codes", "uint8_t", packed), grid(name + "_grid", coded->grid)};
  }

  // Written once, however many nodes read it; nothing for a value that is no constant. `same` is
  // one that has been written, with the same elements in another shape.
  std::string constant(int id, int same = kNone) {
    if (id == kNone || analysis_.varies(id)) return {};
    if (entries_.contains(id)) return entries_[id];
    const std::string& name = constant_name(id);
    const Tensor& value = plan_.constants[id];
    const std::string shape = array(name + "_shape", "int32_t", tensor(value.shape()));
    const Elements own = same == kNone ? elements(name, value) : elements_.at(same);
    elements_[id] = own;
    const std::string fields = fmt::format("{}, {}, {}", value.rank(), shape, own.values);
    return entries_[id] = own.grid.empty() ? record(name, "constant", fields)
                                           : record(name, "weight", own.grid + ", " + fields);
  }

  // A 1-D convolution reads its weight with one more axis; this writes it under its own name too.
  void stored_weight(int index) {
    const Graph::Node& node = graph_.nodes[index];
    if (analysis_.varies(node.output) || !elements_.contains(node.output)) return;
    const auto before = Coded::of(plan_.constants[node.inputs[0]]);
    const auto after = Coded::of(plan_.constants[node.output]);
    const bool same_grid = before && after && before->grid.granularity == after->grid.granularity;
    constant(node.inputs[0], same_grid || (!before && !after) ? node.output : kNone);
  }

  // What a BatchNorm that has not folded needs besides its constants.
  void epsilon(int index) {
    const Graph::Node& node = graph_.nodes[index];
    if (!analysis_.varies(node.output) || folded_.contains(index)) return;
    const double eps = std::get<double>(node.attributes.at("eps"));
    text_ +=
        fmt::format("\n#define {} {}\n", claim(layer_or_op(node) + "_eps"), c::float_literal(eps));
  }

  // The ops that add something of their own.
  static constexpr std::array kExtras = {std::pair{"unsqueeze", &HeaderWriter::stored_weight},
                                         std::pair{"batch_norm", &HeaderWriter::epsilon}};

  // An integer product's bias and BatchNorms are in its multipliers and shifts. They also keep
  // their own names, for code that was written against a header which had the product in float.
  void folded_constants() {
    for (const auto& [index, operands] : plan_.products) {
      if (!operands.input) continue;
      const Graph::Node& node = graph_.nodes[index];
      constant(node.inputs[2]);
      // Code for a header in which a 1-D convolution's multipliers lack its BatchNorm would apply
      // that twice, so it must not compile.
      if (is_conv1d(node)) continue;
      for (const Operands::Fold& fold : operands.folds) {
        for (const int input : graph_.nodes[fold.node].inputs) constant(input);
      }
    }
  }

  bool is_conv1d(const Graph::Node& product) const {
    const int weight = analysis_.producer[product.inputs[1]];
    return product.op == "conv2d" && weight != kNone && graph_.nodes[weight].op == "unsqueeze";
  }

  // The order of the layers is left to the user's code, which can check its beliefs by these.
  // Quantizers and reshapes are left out, since their number is up to the tracing.
  void op_counts() {
    std::map<std::string, int64_t> counts;
    int64_t all = 0;
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Graph::Node& node = graph_.nodes[index];
      if (!analysis_.varies(node.output) || has_grid(index) ||
          plan_.inferred.traits[index].only_reshapes)
        continue;
      ++counts[node.op];
      ++all;
    }
    text_ += "\n/* The ops on each input, less quantizers and reshapes: all, and by kind. */\n";
    define(claim("ops"), all);
    for (const auto& [op, count] : counts) define(claim("ops_" + op), count);
  }

  void product(const std::string& name, const Graph::Node& node, const ProductSizes& sizes,
               const Grid& input, Epilogue scaling) {
    const int x = node.inputs[0];
    if (!entries_.contains(x)) entries_[x] = grid(name + "_input", input);
    largest_input_ = std::max(largest_input_, sample_size(x));
    const std::string weight = constant(node.inputs[1]);
    scaling.shift.resize(scaling.scale.size());
    const std::string multipliers = array(name + "_multipliers", "float", tensor(scaling.scale));
    const std::string shifts = array(name + "_shifts", "float", tensor(scaling.shift));

    const kernels::ConvGeometry& g = sizes.geometry;
    std::pair in(g.in_channels, g.input);
    std::pair out(g.out_channels, g.output());
    if (sizes.transposed) std::swap(in, out);
    record(name, "product",
           fmt::format("{}, {},\n  {:d}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {},\n  {}, {}",
                       entries_[x], weight, sizes.transposed, in.first, out.first, g.groups,
                       pair_literal(in.second), pair_literal(out.second), pair_literal(g.kernel),
                       pair_literal(g.stride), pair_literal(g.dilation), pair_literal(g.pad_begin),
                       pair_literal(g.pad_end), multipliers, shifts));
  }

  // Writes the node if it is an integer product with constant weights.
  bool integer_product(int index) {
    const Graph::Node& node = graph_.nodes[index];
    if (!plan_.products.contains(index)) return false;
    const auto& [sizes, exact, input, scaling, folds] = plan_.products.at(index);
    if (!input) return false;
    if (!keeps_its_grid(plan_, node.inputs[0])) {
      const PathScope scope(analysis_.paths[index]);
      fail(node.op,
           "it reads codes from a registered op whose grid depends on the input, which no header "
           "can hold; give that op a fixed grid");
    }

    for (const Operands::Fold& fold : folds) {
      product(layer_or_op(graph_.nodes[fold.named]), node, sizes, *input, fold.scaling);
      folded_.insert(fold.node);
    }
    if (!folded_.contains(analysis_.only_consumer(node.output)))
      product(layer_or_op(node), node, sizes, *input, scaling);
    return true;
  }

  const Plan& plan_;
  const Analysis& analysis_ = plan_.analysis;
  const Graph& graph_ = analysis_.graph;
  std::string prefix_;
  std::string text_;
  UniqueNames identifiers_{"_"};
  std::map<int, std::string> entries_;  // By value: its constant, its weight or its grid.
  std::map<int, Elements> elements_;    // By value.
  std::set<int> folded_;                // BatchNorm nodes.
  int64_t largest_input_ = 0;
};

}  // namespace

void Model::export_header(const std::filesystem::path& path, const HeaderOptions& options) const {
  c::check_prefix("export_header", options.prefix);
  write_file(path, HeaderWriter(*content_->plan(), options.prefix).write());
}

}  // namespace stepgrad::quant
