// Elementwise functions of codes. Their results come from running the very ops on every code, or on
// every pair of codes, so they have those ops' bits whatever the ops are.
#include <algorithm>
#include <cmath>

#include <stepgrad/autograd/math.hpp>

#include "c/builder.hpp"
#include "c/forms.hpp"
#include "c/refusals.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad::quant::c {

using namespace detail;

namespace {

constexpr int64_t kMostTableEntries = 1 << 24;
// Up to this size, a join's table is smaller and faster than its arithmetic.
constexpr size_t kSmallTableBytes = 256;

Lattice coding_of(const Plan& plan, int value) {
  return kernels::Lattices(plan.grids[value]->grid)[0];
}

// The shape of `value` with 1 on the axes along which no constant of the region changes.
Shape varying_axes(const Plan& plan, const Region& region, int value) {
  const Shape& shape = plan.inferred.types[value].shape();
  Shape axes(shape.size(), 1);
  for (const int node : region.nodes) {
    const Graph::Node& entry = plan.analysis.graph.nodes[node];
    if (plan.is_fixed_norm(node)) {
      axes[1] = shape[1];
      continue;
    }
    for (const int input : entry.inputs) {
      if (plan.analysis.varies(input)) continue;
      const Shape& sizes = plan.inferred.types[input].shape();
      std::transform(sizes.rbegin(), sizes.rend(), axes.rbegin(), axes.rbegin(),
                     [](int64_t a, int64_t b) { return std::max(a, b); });
    }
  }
  return axes;
}

}  // namespace

void Builder::count_table(int node, int64_t entries) {
  table_entries_ += entries;
  if (table_entries_ > kMostTableEntries) {
    refuse(plan_, node,
           fmt::format("the model's tables would have over {} entries", kMostTableEntries),
           "let the constants of elementwise ops vary by channel alone");
  }
}

Tensor Builder::evaluated(const Region& region, int value) {
  const int last = plan_.analysis.producer[value];
  Shape shape = varying_axes(plan_, region, value);
  for (const int source : region.sources) shape[0] <<= code_bits(coding_of(plan_, source));
  count_table(last, numel(shape));

  const Shape along = along_axis(static_cast<int>(shape.size()), 0, shape[0]);
  Tensors values(plan_.grids.size());
  int64_t run = shape[0];
  for (const int source : region.sources) {
    // A narrow format has one code less than its bits could hold.
    const Lattice coding = coding_of(plan_, source);
    const int64_t count = int64_t{1} << code_bits(coding);
    run /= count;
    std::vector<float> codes(shape[0]);
    for (int64_t i = 0; i < shape[0]; ++i)
      codes[i] = static_cast<float>(std::min<int64_t>(i / run % count, highest_code(coding)));
    values[source] = on_grid(spread(tensor(codes, along), shape), plan_.grids[source]->grid);
  }
  if (!region.run(plan_, values)) {
    refuse(plan_, last, "it is not a number for some of its input's codes",
           "keep the input's grid within the function's domain");
  }
  return kernels::to_row_major(values[value]);
}

View Builder::table(const Region& region, int value, const View& x, const Epilogue& rounding) {
  const Shape& shape = shape_of(value);
  const Tensor floats = evaluated(region, value);
  const std::vector<uint8_t> codes = codes_of(rounding, floats_of(floats));
  const int64_t entries = floats.size(0);
  const int64_t kinds = floats.numel() / entries;
  if (kinds == 1 && x.coding == *rounding.lattice && x.places.shape() == shape &&
      counts_up(std::span(codes).first(highest_code(x.coding) + 1)))
    return x;

  // A buffer that the value fills is gone through as it lies.
  View input = {x.buffer, spread(x.places, shape), x.coding, x.filling};
  const Buffer source = program_.buffers[x.buffer];
  const bool fills = is_permutation(indices_of(input.places), source.elements);
  const Tensor places = fills ? input.places : dense_places(shape, channels_last(shape));
  const Indices targets = indices_of(places);
  Copy copy = reading(input, in_buffer_order(targets, indices_of(input.places)));

  Shape axes = floats.shape();
  axes[0] = 1;
  const Tensor kind_of = spread(dense_places(axes, row_major(floats.rank())), shape);
  const auto [cycle, round] = cycle_of(in_buffer_order(targets, indices_of(kind_of)));
  const int node = plan_.analysis.producer[value];
  count_table(node, (cycle.count - kinds) * entries);
  copy.table_of = cycle;
  for (const int32_t kind : round) {
    for (int64_t code = 0; code < entries; ++code)
      copy.tables.push_back(codes[code * kinds + kind]);
  }
  const int64_t channels = fills ? source.channels : shape[channels_last(shape).back()];
  return {add({copy, node, {x.buffer}}, {numel(shape), bits_of(&rounding), channels}), places,
          *rounding.lattice};
}

std::optional<Join> Builder::arithmetic(const Region& region, int value) const {
  if (region.nodes.size() != 1) return std::nullopt;
  const Graph::Node& node = node_at(plan_.analysis.producer[value]);
  if (node.op != "add" && node.op != "subtract" && node.op != "multiply") return std::nullopt;
  Join join{{coding_of(plan_, region.sources[0])},
            {coding_of(plan_, region.sources[1])},
            {},
            node.op == "multiply"};
  if (node.op == "subtract")
    (node.inputs[1] == region.sources[1] ? join.second : join.first).coding.step *= -1;
  return join;
}

View Builder::join(const Region& region, int value, View first, View second,
                   const Epilogue* rounding) {
  const Shape& shape = shape_of(value);
  const int node = plan_.analysis.producer[value];
  Join work = arithmetic(region, value).value_or(Join{{first.coding}, {second.coding}, {}});
  std::optional<Requantizer> form;
  if (rounding != nullptr) {
    const Tensor floats = evaluated(region, value);
    if (floats.numel() != floats.size(0)) {
      refuse(plan_, node, "it combines two values and constants that vary",
             "put a quant::Stub between the operations");
    }
    work.table = codes_of(*rounding, floats_of(floats));
    const bool is_finite = std::isfinite(max(abs(floats)).item());
    if (work.table.size() > kSmallTableBytes && is_finite && arithmetic(region, value))
      form = join_form(work, *rounding);
  }

  first.places = spread(first.places, shape);
  first = whole(node, first);
  const Indices wanted =
      in_buffer_order(indices_of(first.places), indices_of(spread(second.places, shape)));
  const auto [cycle, round] = cycle_of(wanted);
  work.repeats = cycle;
  const int64_t channels = program_.buffers[first.buffer].channels;
  int other = second.buffer;
  if (!counts_up(round)) other = copied(node, second, round, code_bits(second.coding), channels);
  return {add({work, node, {first.buffer, other}, kNone, form},
              {numel(shape), bits_of(rounding), channels}),
          first.places, rounding != nullptr ? *rounding->lattice : Lattice()};
}

}  // namespace stepgrad::quant::c
