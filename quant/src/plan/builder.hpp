#pragma once

#include "plan/plan.hpp"

namespace stepgrad::quant {

/// A value in a buffer. A reshape moves nothing, so the layout may have the shape from before it.
struct Stored {
  int buffer;
  Layout layout;
};

/// Keeps track of where a plan has each value, and adds the steps that bring it where it is needed.
class Builder {
 public:
  /// The forms that a value has so far.
  struct Forms {
    std::optional<Step> pending;  ///< A Product or Map that later nodes may still join.
    std::optional<Stored> stored;
    int tensor = kNone;          ///< A buffer.
    bool from_call = false;      ///< Whether that tensor came first.
    bool channels_last = false;  ///< Whether later steps would like it to be stored so.
  };

  explicit Builder(Plan& plan) : forms(plan.grids.size()), plan_(plan) {}

  int add_buffer(PlanBuffer buffer);
  /// The next of the caller's buffers, for a value of that type.
  Stored add_external(const detail::ValueType& type);
  /// Adds a step whose output is a new buffer in the arena, for floats or for codes on `grid`.
  Stored add(Step step, Layout layout, const std::optional<Grid>& grid = std::nullopt);
  /// Adds a Product or a Map; `grid` is that of its lattice.
  Stored finish(Step step, const std::optional<Grid>& grid = std::nullopt);

  /// A value outside any tensor: as codes if it has a fixed grid of one integer step.
  Stored stored(int value);
  /// The buffer of a value as a tensor.
  int tensor(int value);
  /// The same elements as floats.
  Stored floats(const Stored& x);
  /// A buffer with the same elements in that layout: `into`, unless that is kNone.
  int arranged(const Stored& x, const Layout& wanted, int into = kNone);

  std::vector<Forms> forms;  ///< By value.

 private:
  Plan& plan_;
  int externals_ = 0;
};

/// What a Product, a Map and a Gate share.
Map& map_of(Step& step);

}  // namespace stepgrad::quant
