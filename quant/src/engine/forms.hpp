#pragma once

#include <optional>

#include "autograd/fusion.hpp"
#include "engine/program.hpp"

namespace stepgrad::quant {

/// Dense memory of a program. Reshaping a value moves nothing at first: until something needs
/// its elements in order, `layout` keeps the shape from before.
struct Block {
  int buffer = -1;
  Tensor layout;  ///< A tensor of the same arrangement; its values mean nothing.
  std::optional<detail::kernels::Lattice> lattice = std::nullopt;  ///< Set if it holds codes.
};

/// A chain that has not run yet.
struct Pending {
  Pending(Block over, detail::Order lying, std::string in_layer)
      : source(std::move(over)), order(std::move(lying)), layer(std::move(in_layer)) {}

  /// Adds a stage's name to the kernel's.
  Pending& then(detail::Stage stage, std::string_view stage_name) {
    last = stage;
    (name += name.empty() ? "" : "+") += stage_name;
    return *this;
  }

  Block source;
  detail::Order order;  ///< Of the source; scale and shift go by its innermost axis.
  std::string layer;
  std::string name;
  Block residual;
  Tensor scale;
  Tensor shift;
  detail::kernels::Chain stages;
  bool over_sums = false;  ///< Whether the source is an integer product's.
  detail::Stage last = detail::Stage::Affine;
};

/// The forms in which a program has one value. Where a step needs another, a step is added.
struct Form {
  std::optional<Block> block = std::nullopt;
  std::optional<Pending> pending = std::nullopt;
  bool in_tensor = false;  ///< An op outside the arena has left it in Frame::tensors.
  bool fixed_grid = true;  ///< False if it may be quantized on a grid that depends on the input.
};

/// Adds the steps that bring values from one form into another.
class Emitter {
 public:
  /// `examples` has a tensor like each value.
  Emitter(Program& program, const Tensors& examples)
      : forms(examples.size()), program_(program), examples_(examples) {}

  Block add_block(const Tensor& layout,
                  std::optional<detail::kernels::Lattice> lattice = std::nullopt);
  /// Runs a chain.
  Block run(const Pending& chain);
  /// The value in the arena, as codes if it is quantized with one step.
  Block block_of(int value);
  /// A block's values as floats.
  Block floats(const Block& block, const std::string& layer);
  /// A block under the shape of a value, in that order of axes; in `into` if that is a buffer.
  Block arranged(const Block& block, const Shape& shape, const detail::Order& order, int into = -1);
  /// Puts the value into Frame::tensors.
  void need_tensor(int value);
  std::pair<int, int64_t> tensor_use(int value) const;

  std::vector<Form> forms;

 private:
  Program& program_;
  const Tensors& examples_;
};

}  // namespace stepgrad::quant
