// Chooses a step for each node by what its op says of itself. Steps compute with the kernels and
// the Epilogue of training, and any other node calls its op, so a plan gives the layers' very bits.
#include <utility>

#include "plan/builder.hpp"
#include "plan/tables.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

class Planner {
 public:
  explicit Planner(Plan& plan) : plan_(plan), build_(plan) {}

  void run() {
    const Graph& graph = analysis_.graph;
    find_channels_last();
    for (const int input : graph.inputs)
      build_.forms[input].stored = build_.add_external(types_[input]);
    std::vector<bool> in_table(graph.nodes.size());
    for (const auto& entry : tables_) {
      for (const int member : entry.second.nodes) in_table[member] = true;
    }
    for (index_ = 0; index_ < std::ssize(graph.nodes); ++index_) {
      if (tables_.contains(index_)) look_up(tables_.at(index_));
      if (analysis_.varies(node().output) && !in_table[index_] && !lower()) fallback();
    }
    for (const int output : graph.outputs) {
      const Stored result = build_.add_external(types_[output]);
      const Stored x = is_lowered(output) ? build_.floats(build_.stored(output))
                                          : Stored{build_.tensor(output), result.layout};
      build_.arranged(x, result.layout, result.buffer);
    }
  }

 private:
  const Graph::Node& node() const { return analysis_.graph.nodes[index_]; }
  int input() const { return node().inputs[0]; }
  Builder::Forms& result() { return build_.forms[node().output]; }
  // A Call's result may be coded, or wait for a BatchNorm to fold into it, in ways that only its
  // tensor shows. So what follows a Call is one too, until there are codes on a known grid.
  bool is_lowered(int value) const {
    const bool is_codes = plan_.fixed_grid(value) != nullptr;
    return analysis_.varies(value) && (is_codes || !build_.forms[value].from_call);
  }

  // Marks the values on the way to a product that reads its channels from axis 1.
  void find_channels_last() {
    for (index_ = static_cast<int>(analysis_.ops.size()) - 1; index_ >= 0; --index_) {
      const auto product = plan_.products.find(index_);
      const bool wanted = product == plan_.products.end() ? result().channels_last
                                                          : product->second.sizes.channel_axis == 1;
      for (const int value : node().inputs) {
        if (value != kNone && wanted) build_.forms[value].channels_last = true;
      }
    }
  }

  // Like the functions that it calls, this plans the current node and returns true, or declines.
  bool lower() {
    const Traits& traits = plan_.inferred.traits[index_];
    if (plan_.products.contains(index_)) return product(plan_.products.at(index_));
    if (traits.stage == Stage::Quantize) return quantize();
    if (!is_lowered(input())) return false;
    if (traits.stage == Stage::Add) return add();
    if (traits.stage) return join(*traits.stage);
    if (traits.only_reshapes) return reshape();
    return traits.gates ? gate() : pool();
  }

  void fallback() {
    Step step{Call(), {}, {index_}};
    for (const int value : node().inputs) {
      if (analysis_.varies(value)) step.inputs.push_back(build_.tensor(value));
    }
    step.output = build_.tensor(node().output);
    result().from_call = true;
    plan_.steps.push_back(std::move(step));
  }

  bool product(const Operands& operands) {
    if (!operands.input || plan_.fixed_grid(input()) == nullptr) return false;
    // Any BatchNorm folds into the sums, and one that is not fixed finds them only in a tensor.
    for (const int reader : analysis_.consumers[node().output]) {
      if (plan_.inferred.traits[reader].stage == Stage::Norm && !plan_.is_fixed_norm(reader))
        return false;
    }
    const ProductSizes& sizes = operands.sizes;
    const Map scaled{{sizes.output, innermost(sizes.channel_axis, types_[input()].rank())},
                     operands.scaling};
    Step step{Product{scaled, {}, sums_apart(sizes, *operands.input)}, {}, {index_}};
    const Stored codes = build_.stored(input());
    const Shape& image = codes.layout.shape;
    if (sizes.output.size() == 2 && image.size() > 2 && image[0] == sizes.images &&
        lie_alike(codes.layout, channels_last_layout(image))) {
      std::get<Product>(step.work).image.assign(image.begin() + 1, image.end());
      step.inputs = {codes.buffer};
    } else {
      step.inputs = {build_.arranged(codes, {types_[input()].shape(), scaled.layout.order})};
    }
    // A BatchNorm folds in however many others read the result, so then they share the bare sums.
    if (!operands.folds.empty() && analysis_.only_consumer(node().output) == kNone) {
      map_of(step).epilogue = {};
      step = {scaled, {build_.finish(step).buffer}, {index_}};
    }
    result().pending = std::move(step);
    return true;
  }

  // Whether the step that is to make a value may compute this stage instead.
  bool may_join(int value, Stage stage) {
    std::optional<Step>& pending = build_.forms[value].pending;
    if (!pending || !map_of(*pending).epilogue.accepts(stage)) return false;
    if (stage == Stage::Norm) {
      const auto product = plan_.products.find(analysis_.producer[value]);
      return product != plan_.products.end() && !product->second.folds.empty();
    }
    const Layout& layout = map_of(*pending).layout;
    const bool is_image = layout.shape == types_[value].shape() &&
                          layout.order == channels_last_layout(layout.shape).order;
    return analysis_.only_consumer(value) == index_ && (stage != Stage::Pool || is_image);
  }

  // The step behind a value with the current node as its last stage, or a new one over the value.
  Step extended(int value, Stage stage) {
    std::optional<Step>& pending = build_.forms[value].pending;
    Step step = may_join(value, stage) ? *pending : map_over(value, stage);
    if (analysis_.only_consumer(value) == index_) pending.reset();
    map_of(step).epilogue.last = stage;
    step.nodes.push_back(index_);
    return step;
  }

  Step map_over(int value, Stage stage) {
    const Stored x = build_.stored(value);
    Layout layout = x.layout;
    if (stage == Stage::Norm || stage == Stage::Pool)
      layout = channels_last_layout(types_[value].shape());
    return {Map{layout}, {build_.arranged(x, layout)}};
  }

  bool join(Stage stage) {
    if (stage == Stage::Norm && !plan_.is_fixed_norm(index_)) return false;
    Step step = extended(input(), stage);
    analysis_.ops[index_]->join(map_of(step).epilogue, plan_.constants_of(index_));
    result().pending = std::move(step);
    return true;
  }

  bool add() {
    int source = input();
    int residual = node().inputs[1];
    if (!is_lowered(residual)) return false;
    if (!may_join(source, Stage::Add) && may_join(residual, Stage::Add))
      std::swap(source, residual);
    Step step = extended(source, Stage::Add);
    step.inputs.push_back(build_.arranged(build_.stored(residual), map_of(step).layout));
    result().pending = std::move(step);
    return true;
  }

  bool quantize() {
    const std::optional<KnownGrid>& known = plan_.grids[node().output];
    if (!known) return false;
    const kernels::Lattice lattice = kernels::Lattices(known->grid)[0];
    // Codes that are on this very grid already stay as they are.
    const Grid* before = plan_.fixed_grid(input());
    if (before != nullptr && kernels::Lattices(*before)[0] == lattice &&
        GridKind::of(*before).is_linear() && GridKind::of(known->grid).is_linear()) {
      result().stored = build_.stored(input());
      return true;
    }
    Step step = extended(input(), Stage::Quantize);
    map_of(step).epilogue.lattice = lattice;
    result().stored = build_.finish(std::move(step), known->grid);
    return true;
  }

  // The stages that ignore where elements lie may still join a step from before the reshape.
  bool reshape() {
    if (plan_.grids[input()] && !plan_.grids[node().output]) return false;
    if (build_.forms[input()].pending && analysis_.only_consumer(input()) == index_) {
      result().pending = std::exchange(build_.forms[input()].pending, std::nullopt);
    } else {
      result().stored = build_.stored(input());
    }
    return true;
  }

  void look_up(const TableRegion& region) {
    const Stored x = build_.stored(region.source);
    result().stored = build_.add({region.table, {x.buffer}, region.nodes}, x.layout,
                                 plan_.grids[node().output]->grid);
  }

  bool gate() {
    int images = input();
    int factors = node().inputs[1];
    if (!is_lowered(factors)) return false;
    if (types_[images].shape() != types_[node().output].shape()) std::swap(images, factors);
    const Layout layout = channels_last_layout(types_[images].shape());
    const int x = build_.arranged(build_.stored(images), layout);
    const int scale =
        build_.arranged(build_.stored(factors), row_major_layout(types_[factors].shape()));
    result().pending = {Gate{{layout, {.last = Stage::Add}}}, {x, scale}, {index_}};
    return true;
  }

  bool pool() {
    const Traits& traits = plan_.inferred.traits[index_];
    const Shape& shape = types_[input()].shape();
    const Grid* grid = plan_.fixed_grid(input());
    const bool on_totals = traits.on_totals && traits.averages_images;
    if (!on_totals && (traits.on_totals || !traits.pools)) return false;
    if ((on_totals || traits.moves_codes) && grid == nullptr) return false;
    const Pool::Kind kind = on_totals        ? Pool::Kind::Totals
                            : traits.selects ? Pool::Kind::Maximum
                                             : Pool::Kind::Average;
    const int x = build_.arranged(build_.stored(input()), channels_last_layout(shape));
    result().stored = build_.add({Pool{shape, kind}, {x}, {index_}},
                                 channels_last_layout(types_[node().output].shape()),
                                 traits.moves_codes ? std::optional(*grid) : std::nullopt);
    return true;
  }

  Plan& plan_;
  const Analysis& analysis_ = plan_.analysis;
  const Types& types_ = plan_.inferred.types;
  const std::map<int, TableRegion> tables_ = find_tables(plan_);
  Builder build_;
  int index_ = 0;
};

}  // namespace

void Plan::add_steps() { Planner(*this).run(); }

}  // namespace stepgrad::quant
