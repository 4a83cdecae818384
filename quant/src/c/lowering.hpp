#pragma once

#include "c/builder.hpp"

namespace stepgrad::quant::c {

/// Makes a program of a plan that `expect_exportable` has accepted.
class Lowering {
 public:
  explicit Lowering(const Plan& plan);
  Program run() &&;

 private:
  /// Floats as the sums or codes that they come from.
  struct Floats {
    View view;
    std::vector<FloatStage> stages = {};
    Decoding decoding = {};
    float largest = 0x1p31F;  ///< A bound on the magnitudes that the stages start from.
  };

  const Shape& shape_of(int value) const { return plan_.inferred.types[value].shape(); }
  const detail::Traits& traits(int node) const { return plan_.inferred.traits[node]; }
  int operand(int node) const { return nodes_[node].inputs[0]; }
  /// What makes a value from sets of codes, the largest first.
  Region region_of(int value) const;
  /// Of a concatenation.
  const std::vector<int>& parts_of(int node) const;

  // Between quantizers, in lowering.cpp.

  /// Gives the node's result its codes, if it has any.
  void lower(int node);
  /// The codes that a rounding makes of a value. Several quantizers may ask for the same.
  View quantized(int value, const Epilogue& rounding);
  View round(int value, const Epilogue& rounding);
  View product(int node, Epilogue scaling, const Epilogue* rounding);

  // Before the first and behind the last, in lowering_ends.cpp.

  /// Lets model_encode make the codes of a value that follows from the input alone.
  View encode(int value, const Epilogue& rounding);
  /// Lets model_decode make the output.
  void finish(const Floats& tail);
  /// A value on the way from the input or to the output.
  Floats floats(int value);
  static Floats dequantized(const View& x);
  Floats moved(int node, Floats x);
  Floats maximum(int node, Floats x);
  Floats concatenation(int node);
  /// An activation or a join at the very end.
  Floats function_of_codes(int value);

  const Plan& plan_;
  const Analysis& analysis_ = plan_.analysis;
  const std::vector<Graph::Node>& nodes_ = analysis_.graph.nodes;
  Program program_;
  Builder build_{plan_, program_};
  // By value.
  std::vector<std::optional<View>> codes_{plan_.grids.size()};
  std::vector<std::vector<std::pair<Epilogue, View>>> rounded_{plan_.grids.size()};
  std::vector<bool> from_input_;
  int quantizer_ = kNone;  ///< The one that is being lowered.
};

}  // namespace stepgrad::quant::c
