#pragma once

#include "c/places.hpp"
#include "plan/region.hpp"

namespace stepgrad::quant::c {

/// Where the codes or the sums of a value lie.
struct View {
  int buffer;
  Tensor places;
  Lattice coding = {};
  int filling = 0;  ///< The code of its padding.
};

/// Adds the steps for the graph's nodes to a program. Where a `rounding` is null, a step leaves its
/// sums as they are.
class Builder {
 public:
  Builder(const Plan& plan, Program& program) : plan_(plan), program_(program) {}

  /// The result of a node that only moves the elements of `x`, and pads with `filling`.
  View moved(int node, View x, int filling);
  /// The same for any tensor that lies like the node's first operand.
  Tensor moved(int node, const Tensor& x) const;
  /// `scaling` has the product's scale and shift.
  View product(int node, const View& x, const Epilogue& scaling, const Epilogue* rounding);
  /// Where `falls`, which has the result's shape, is not 0, it takes the minimum.
  View maximum(int node, const View& x, const Tensor& falls = {});
  /// Without a rounding, it gives the divisor of each total too.
  std::pair<View, Tensor> average(int node, const View& x, const Epilogue* rounding);
  View concatenation(int node, const std::vector<View>& parts);
  /// Of a concatenation.
  int axis_of(int node) const;

  // In elementwise.cpp. `value` is what the region makes of the codes.
  View table(const Region& region, int value, const View& x, const Epilogue& rounding);
  View join(const Region& region, int value, View first, View second, const Epilogue* rounding);
  /// The floats for all codes, or pairs of them, along axis 0, and for the places along the other
  /// axes that the region's constants tell apart.
  Tensor evaluated(const Region& region, int value);
  /// The Join that a region is, without its repeats, if it only adds, subtracts or multiplies.
  std::optional<Join> arithmetic(const Region& region, int value) const;

  /// A new buffer of that width with the elements of `x` at `indices`.
  int copied(int node, const View& x, const Indices& indices, int bits, int64_t channels);

 private:
  const Shape& shape_of(int value) const { return plan_.inferred.types[value].shape(); }
  const Graph::Node& node_at(int node) const { return plan_.analysis.graph.nodes[node]; }

  void count_table(int node, int64_t entries);
  int add_buffer(Buffer buffer);
  /// Adds a step with a new buffer for its output, and returns that.
  int add(Step step, Buffer output);
  int add(Step step, int output);
  Copy reading(const View& x, const Indices& indices) const;
  /// The same elements, copied to channels-last order.
  View compact(int node, const View& x);
  /// The same elements, copied unless they fill their buffer.
  View whole(int node, const View& x);
  /// `x` has the places of an image; it is copied if that has no pitches.
  Image image(int node, View& x);
  /// A pooling or a reduction of `x`, which it may copy.
  Pooling pooling(int node, View& x, bool averages);
  View pooled(int node, const View& x, const Pooling& work, std::optional<Requantizer> form,
              int bits);

  const Plan& plan_;
  Program& program_;
  int64_t table_entries_ = 0;  ///< Of all that have been worked out.
};

/// The width of what a step writes.
inline int bits_of(const Epilogue* rounding) {
  return rounding != nullptr ? code_bits(*rounding->lattice) : kSumBits;
}

}  // namespace stepgrad::quant::c
