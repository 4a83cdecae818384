// Each node runs once on example tensors, through the same op as in training. The patterns then
// read what that op decided (the integer plan, the folded multipliers, the lattice) and plan the
// same kernel calls on the arena. That is why the engine's results equal the layers' bit for bit.
#include "engine/lowering.hpp"

#include <algorithm>
#include <set>

#include "autograd/product_op.hpp"
#include "core/kernels/layout.hpp"
#include "engine/forms.hpp"
#include "model/packing.hpp"

namespace stepgrad::quant {

using namespace detail;
using Frame = Program::Frame;

namespace {

// The mean of each channel of channels-last codes, adding their values in the op's own order.
template <class Code>
void average_codes(const kernels::Lattice& lattice, const Shape& shape, const Code* codes,
                   float* means) {
  const int64_t channels = shape[1];
  const int64_t pixels = shape[2] * shape[3];
  for (int64_t image = 0; image < shape[0]; ++image, means += channels) {
    std::fill_n(means, channels, 0.0F);
    for (int64_t pixel = 0; pixel < pixels; ++pixel, codes += channels) {
      for (int64_t c = 0; c < channels; ++c) {
        means[c] +=
            (static_cast<float>(codes[c]) - lattice.zero_point) * lattice.step + lattice.offset;
      }
    }
    for (int64_t c = 0; c < channels; ++c) means[c] /= static_cast<float>(pixels);
  }
}

class Lowering {
 public:
  Lowering(const Analysis& analysis, int64_t batch, Products& products)
      : analysis_(analysis),
        products_(products),
        examples_(analysis.start(batch)),
        emit_(program_, examples_) {}

  Program run() {
    const Graph& graph = analysis_.graph;
    for (const int input : graph.inputs)
      emit_.forms[input].block = {program_.add_external(), examples_[input]};
    for (index_ = 0; index_ < std::ssize(graph.nodes); ++index_) {
      if (!analysis_.varies(node().output)) continue;
      examples_[node().output] = analysis_.run(index_, examples_);
      const auto pattern = kPatterns.find(node().op);
      if (pattern == kPatterns.end() || !(this->*pattern->second)()) anything();
    }
    for (const int output : graph.outputs) deliver(output);
    program_.finish();
    return std::move(program_);
  }

 private:
  // A pattern plans the current node and returns true, or declines.
  static const std::map<std::string, bool (Lowering::*)()> kPatterns;

  const Graph::Node& node() const { return analysis_.graph.nodes[index_]; }
  int input(size_t which = 0) const { return node().inputs[which]; }
  Tensor operand(size_t which) const {
    return input(which) == Graph::kAbsent ? Tensor() : examples_[input(which)];
  }
  const Tensor& result() const { return examples_[node().output]; }
  Form& form() { return emit_.forms[node().output]; }
  bool only_first_varies() const { return analysis_.only_first_varies(index_); }
  // Whether a value was computed in the arena; what follows an op outside it stays outside too.
  bool planned(int value) const { return analysis_.varies(value) && !outside_.contains(value); }

  // The chain behind a value if `next` may join it, else a new one over the value in that order.
  Pending chain_for(int value, Stage next, const Order& order) {
    const Form& from = emit_.forms[value];
    // Folding a BatchNorm changes the rounding, so it happens however many others read the value.
    const bool joins =
        from.pending && from.pending->last < next && from.pending->order == order &&
        (next == Stage::Norm || (!from.block && analysis_.only_consumer(value) == index_));
    if (joins) return *from.pending;
    return {emit_.arranged(emit_.block_of(value), examples_[value].shape(), order), order,
            node().layer};
  }
  Order natural_order(int value) const {
    const std::optional<Pending>& pending = emit_.forms[value].pending;
    return pending && std::ssize(pending->order) == examples_[value].rank()
               ? pending->order
               : order_of(examples_[value]);
  }

  bool is_integer(const ProductOp::Sizes& sizes) const {
    return IntegerProduct::applies(sizes.geometry, operand(0), operand(1), sizes.transposed);
  }
  KernelInfo describe_product(const ProductOp::Sizes& sizes) const {
    const auto format_of = [](const std::shared_ptr<const Coded>& coded) {
      return coded ? to_string(coded->grid.format) : "float32";
    };
    const auto weight = Coded::of(operand(1));
    const Pair positions = sizes.geometry.output();
    return {node().layer,
            (is_integer(sizes) ? "integer " : "float ") + node().op,
            !is_integer(sizes),
            format_of(Coded::of(operand(0))) + " x " + format_of(weight),
            packed_size(operand(1).numel(), weight ? weight->grid.format.bits : 32),
            sizes.images * positions.h * positions.w * operand(1).numel()};
  }
  ProductOp::Sizes product_sizes() const {
    return static_cast<const ProductOp&>(*analysis_.ops[index_])
        .sizes({operand(0), operand(1), operand(2)});
  }

  // The weight of a linear layer with its columns in the order of a channels-last image.
  Tensor columns_as_in(const Tensor& image) const {
    const Shape one(image.shape().begin() + 1, image.shape().end());
    const Tensor columns = kernels::to_order(
        kernels::reshape(arange(numel(one), DType::Int64), one), innermost(0, image.rank() - 1));
    const auto weight = Coded::of(operand(1));
    return Coded::tensor(
        kernels::take(weight->codes, 1,
                      {data<int64_t>(columns), static_cast<size_t>(columns.numel())}),
        weight->grid);
  }

  // Whether a BatchNorm's multipliers and shifts are the same in every run.
  bool is_fixed_norm(int index) const {
    return analysis_.only_first_varies(index) &&
           std::get<int64_t>(analysis_.graph.nodes[index].attributes.at("batch_statistics")) == 0;
  }

  bool product() {
    const ProductOp::Sizes sizes = product_sizes();
    if (!only_first_varies() || !emit_.forms[input()].fixed_grid || !is_integer(sizes))
      return false;
    // One plan serves all batch sizes, so the size of an image must not depend on them.
    const Shape& shape = analysis_.graph.values[input()].shape;
    if (node().op != "linear" && (shape[2] < 0 || shape[3] < 0)) return false;
    // Any BatchNorm folds into the sums, and one that is not fixed finds them only in a tensor.
    for (const int reader : analysis_.consumers[node().output]) {
      if (analysis_.graph.nodes[reader].op == "batch_norm" && !is_fixed_norm(reader)) return false;
    }
    const Order order = innermost(sizes.channel_axis, result().rank());
    Block codes = emit_.block_of(input());
    const Tensor& image = codes.layout;
    const bool flattened = result().rank() == 2 && image.rank() > 2 &&
                           image.size(0) == sizes.images &&
                           has_order(image, innermost(1, image.rank()));
    auto& plan = products_[{index_, flattened}];
    if (!plan)
      plan = IntegerProduct::plan(sizes.geometry, operand(0),
                                  flattened ? columns_as_in(image) : operand(1), sizes.transposed);
    if (!flattened) codes = emit_.arranged(codes, operand(0).shape(), order);

    const Block sums = emit_.add_block(empty(sizes.output, DType::Float32, order));
    program_.add_step(
        {describe_product(sizes),
         {codes.buffer, sums.buffer},
         [plan, images = sizes.images, from = codes.buffer, to = sums.buffer](Frame& frame) {
           plan->conv->run(frame.at<std::byte>(from), images, frame.at(to));
         }});
    Pending chain(sums, order, node().layer);
    chain.over_sums = true;
    chain.scale = plan->scale;
    chain.shift = operand(2);
    form().pending = chain.then(Stage::Affine, "scale");
    return true;
  }

  bool batch_norm() {
    if (!planned(input()) || !is_fixed_norm(index_)) return false;
    const auto fused = std::dynamic_pointer_cast<const Fused>(deferred_of(result()));
    Pending chain = chain_for(input(), Stage::Norm, fused->order);
    chain.scale = fused->scale;
    chain.shift = fused->shift;
    form().pending = chain.then(Stage::Norm, "batch_norm");
    return true;
  }

  bool add() {
    if (!planned(input(0)) || !planned(input(1)) || operand(0).shape() != operand(1).shape())
      return false;
    const auto open = [&](int value) {
      return emit_.forms[value].pending && emit_.forms[value].pending->last < Stage::Add;
    };
    const size_t side = !open(input(0)) && open(input(1)) ? 1 : 0;
    const Order order = natural_order(input(side));
    Pending chain = chain_for(input(side), Stage::Add, order);
    chain.residual = emit_.arranged(emit_.block_of(input(1 - side)), result().shape(), order);
    form().pending = chain.then(Stage::Add, "add");
    return true;
  }

  bool relu() {
    if (!planned(input())) return false;
    Pending chain = chain_for(input(), Stage::Clamp, natural_order(input()));
    chain.stages.low = 0;
    if (node().op == "relu6") chain.stages.high = 6;
    form().pending = chain.then(Stage::Clamp, node().op);
    return true;
  }

  bool max_pool() {
    if (!planned(input()) || !deferred_of(result())) return false;
    Pending chain = chain_for(input(), Stage::Pool, innermost(1, 4));
    chain.stages.pool = true;
    form().pending = chain.then(Stage::Pool, "max_pool");
    return true;
  }

  bool global_average() {
    if (!planned(input()) || !Coded::of(operand(0)) || extent(result().shape(), 2, 4) != 1)
      return false;
    const Shape shape = operand(0).shape();
    const Block codes = emit_.arranged(emit_.block_of(input()), shape, innermost(1, 4));
    const Block means = emit_.add_block(empty(result().shape()));
    program_.add_step(
        {{node().layer, "average"},
         {codes.buffer, means.buffer},
         [shape, lattice = *codes.lattice, from = codes.buffer, to = means.buffer](Frame& frame) {
           if (lattice.encoding == Encoding::Unsigned) {
             average_codes(lattice, shape, frame.at<uint8_t>(from), frame.at(to));
           } else {
             average_codes(lattice, shape, frame.at<int8_t>(from), frame.at(to));
           }
         }});
    form().block = means;
    return true;
  }

  // Quantizing ignores where elements lie, so it also joins a chain from before a reshape.
  bool quantize() {
    const auto coded = Coded::of(result());
    if (!only_first_varies() || !coded->has_one_step() || !coded->grid.format.is_integer())
      return false;
    const kernels::Lattice lattice = kernels::Lattices(coded->grid)[0];
    int source = input();
    if (const auto before = reshaped_from_.find(source); before != reshaped_from_.end())
      source = before->second;
    const Form& from = emit_.forms[source];
    const bool joins =
        from.pending && !from.block && analysis_.only_consumer(source) != Analysis::kNone;
    const Block block = joins ? from.pending->source : emit_.block_of(source);
    // Codes that are on this very grid already stay as they are.
    if (!joins && block.lattice == lattice && lattice.offset == 0) {
      form().block = block;
      return true;
    }
    Pending chain = joins ? *from.pending : Pending(block, order_of(block.layout), node().layer);
    chain.stages.lattice = lattice;
    form().block = emit_.run(chain.then(Stage::Quantize, "quantize"));
    return true;
  }

  bool reshape() {
    if (!planned(input())) return false;
    const int reader = analysis_.only_consumer(node().output);
    if (reader != Analysis::kNone && is_simple_quantize(reader)) {
      reshaped_from_[node().output] = input();
      return true;
    }
    const Block block = emit_.block_of(input());
    if (block.lattice && !Coded::of(result())) return false;
    form().block = block;
    return true;
  }

  bool is_simple_quantize(int index) const {
    if (analysis_.graph.nodes[index].op != "fake_quantize" || !analysis_.only_first_varies(index))
      return false;
    const Grid grid = analysis_.grid_of(index);
    return grid.format.is_integer() && grid.granularity == per_tensor();
  }

  KernelInfo describe_op() const {
    const std::string& op = node().op;
    if (dynamic_cast<const ProductOp*>(analysis_.ops[index_].get()) != nullptr) {
      return describe_product(product_sizes());
    }
    const auto is_float = [](const Tensor& x) { return x.dtype() == DType::Float32; };
    const bool keeps_codes = Coded::of(result()) && op != "fake_quantize";
    if (is_built_in(op) &&
        (op == "quantize" || keeps_codes || (!is_float(operand(0)) && !is_float(result())))) {
      return {node().layer, op};
    }
    KernelInfo info{node().layer, "float " + op, true};
    if (op == "matmul") info.multiply_accumulates = result().numel() * operand(0).size(-1);
    return info;
  }

  // Any other node runs its op on tensors, as the layer would.
  void anything() {
    std::vector<std::pair<int, int64_t>> uses = {emit_.tensor_use(node().output)};
    for (const int value : node().inputs) {
      if (!analysis_.varies(value)) continue;
      emit_.need_tensor(value);
      uses.push_back(emit_.tensor_use(value));
    }
    const auto step = [&analysis = analysis_, index = index_, dtype = result().dtype(),
                       shape = result().shape()](Frame& frame) {
      const Graph::Node& entry = analysis.graph.nodes[index];
      const Tensor& y = frame.tensors[entry.output] = analysis.run(index, frame.tensors);
      if (y.dtype() == dtype && y.shape() == shape) return;
      fail(entry.op,
           "its result is {} {}, and was {} {} for other values; a graph needs fixed sizes",
           to_string(y.dtype()), to_string(y.shape()), to_string(dtype), to_string(shape));
    };
    program_.add_step({describe_op(), {}, step, uses});
    form().in_tensor = true;
    // A user's op may take its grid from the values.
    form().fixed_grid = !Coded::of(result()) || (is_built_in(node().op) && only_first_varies() &&
                                                 emit_.forms[input()].fixed_grid);
    outside_.insert(node().output);
  }

  void deliver(int output) {
    const Tensor& example = examples_[output];
    program_.output_shapes.push_back(example.shape());
    if (!analysis_.varies(output)) {
      program_.add_step({{},
                         {},
                         [output, example](Frame& frame) { frame.tensors[output] = example; },
                         {emit_.tensor_use(output)}});
    }
    const Block block = emit_.floats(emit_.block_of(output), "");
    emit_.arranged(block, example.shape(), row_major(example.rank()), program_.add_external());
  }

  const Analysis& analysis_;
  Products& products_;
  Program program_;
  Tensors examples_;
  Emitter emit_;
  std::set<int> outside_;
  std::map<int, int> reshaped_from_;
  int index_ = 0;
};

const std::map<std::string, bool (Lowering::*)()> Lowering::kPatterns = {
    {"conv2d", &Lowering::product},
    {"conv_transpose2d", &Lowering::product},
    {"linear", &Lowering::product},
    {"batch_norm", &Lowering::batch_norm},
    {"add", &Lowering::add},
    {"relu", &Lowering::relu},
    {"relu6", &Lowering::relu},
    {"max_pool2d", &Lowering::max_pool},
    {"adaptive_avg_pool2d", &Lowering::global_average},
    {"fake_quantize", &Lowering::quantize},
    {"flatten", &Lowering::reshape},
    {"reshape", &Lowering::reshape},
    {"squeeze", &Lowering::reshape},
    {"unsqueeze", &Lowering::reshape},
};

}  // namespace

Program lower(const Analysis& analysis, int64_t batch, Products& products) {
  const kernels::AnyValues arbitrary;
  const AlwaysFusing fusing;
  return Lowering(analysis, batch, products).run();
}

}  // namespace stepgrad::quant
