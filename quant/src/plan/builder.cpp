#include "plan/builder.hpp"

#include <utility>

namespace stepgrad::quant {

using namespace detail;
using Place = PlanBuffer::Place;

Map& map_of(Step& step) {
  if (auto* product = std::get_if<Product>(&step.work)) return *product;
  if (auto* gate = std::get_if<Gate>(&step.work)) return *gate;
  return std::get<Map>(step.work);
}

int Builder::add_buffer(PlanBuffer buffer) {
  plan_.buffers.push_back(std::move(buffer));
  return static_cast<int>(plan_.buffers.size()) - 1;
}

Stored Builder::add_external(const ValueType& type) {
  return {add_buffer({Place::External, type.dtype(), type.numel(), {}, externals_++}),
          row_major_layout(type.shape())};
}

Stored Builder::add(Step step, Layout layout, const std::optional<Grid>& grid) {
  const DType dtype = grid ? grid->format.dtype() : DType::Float32;
  step.output = add_buffer({Place::Arena, dtype, numel(layout.shape), grid});
  return {plan_.steps.emplace_back(std::move(step)).output, std::move(layout)};
}

Stored Builder::finish(Step step, const std::optional<Grid>& grid) {
  const auto& [source, epilogue] = map_of(step);
  const Layout result = {epilogue.result_shape(source.shape), source.order};
  return add(std::move(step), result, grid);
}

Stored Builder::stored(int value) {
  Forms& form = forms[value];
  if (form.stored) return *form.stored;
  if (form.pending) return form.stored.emplace(finish(*form.pending));

  const ValueType& type = plan_.inferred.types[value];
  const Layout layout =
      form.channels_last ? channels_last_layout(type.shape()) : row_major_layout(type.shape());
  PlanBuffer buffer{Place::Arena, type.dtype(), type.numel()};
  if (const Grid* grid = plan_.fixed_grid(value))
    buffer = {Place::Arena, grid->format.dtype(), type.numel(), *grid};
  const int copy = arranged({tensor(value), layout}, layout, add_buffer(buffer));
  return form.stored.emplace(Stored{copy, layout});
}

int Builder::tensor(int value) {
  Forms& form = forms[value];
  if (form.tensor != kNone) return form.tensor;
  const ValueType& type = plan_.inferred.types[value];
  const int buffer = add_buffer({Place::Tensor, type.dtype(), type.numel(), {}, value});
  if (form.stored || form.pending) {
    const Stored x = stored(value);
    // A tensor may have any order, so it gets the one that is most likely to need no reordering.
    const Layout image = channels_last_layout(type.shape());
    arranged(x, lie_alike(x.layout, image) ? image : row_major_layout(type.shape()), buffer);
  }
  return form.tensor = buffer;
}

Stored Builder::floats(const Stored& x) {
  return plan_.buffers[x.buffer].grid ? finish({Map{x.layout}, {x.buffer}}) : x;
}

int Builder::arranged(const Stored& x, const Layout& wanted, int into) {
  const bool alike = lie_alike(x.layout, wanted);
  if (alike && into == kNone) return x.buffer;
  if (!alike && x.layout.shape != wanted.shape) {
    // From one shape to another, the way leads through row-major order.
    const int rows = arranged(x, row_major_layout(x.layout.shape));
    return arranged({rows, row_major_layout(wanted.shape)}, wanted, into);
  }
  if (into == kNone) {
    const PlanBuffer& source = plan_.buffers[x.buffer];
    into = add_buffer({Place::Arena, source.dtype, source.elements, source.grid});
  }
  plan_.steps.push_back({Move{alike ? wanted : x.layout, wanted.order}, {x.buffer}, {}, into});
  return into;
}

}  // namespace stepgrad::quant
