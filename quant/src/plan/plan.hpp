#pragma once

#include <array>
#include <variant>

#include "autograd/integer_product.hpp"
#include "plan/blocks.hpp"
#include "plan/inference.hpp"
#include "plan/layout.hpp"

namespace stepgrad::quant {

/// Room for the elements of one value.
struct PlanBuffer {
  enum class Place : uint8_t {
    Arena,
    External,  ///< The caller's: the inputs and then the outputs, row-major.
    Tensor,    ///< An operand or the result of a Call, which lies as it likes.
  };

  int64_t bytes() const { return elements * static_cast<int64_t>(size_of(dtype)); }

  Place place;
  DType dtype;
  int64_t elements;
  std::optional<Grid> grid = std::nullopt;  ///< Set if it holds codes, which have one integer step.
  int id = kNone;    ///< Its number among the externals, or a tensor's value.
  Block block = {};  ///< When it is needed, and where it lies if that is in the arena.
};

/// An epilogue over floats or codes. A second input is the residual, which lies like the first.
struct Map {
  Layout layout;  ///< Scale and shift go by its innermost axis.
  detail::Epilogue epilogue = {};
};

/// A convolution or linear layer on codes, and the epilogue over its sums. Its first node is a key
/// of Plan::products.
struct Product : Map {
  /// If not empty, the rows of a linear layer are channels-last images of this shape.
  Shape image = {};
  bool sums_apart = false;  ///< As kernels::sums_apart.
};

/// A Map over channels-last images whose second input gives the scale, for each image anew.
struct Gate : Map {};

/// Its node's pooling, of channels-last floats or codes.
struct Pool {
  enum class Kind : uint8_t {
    Maximum,
    Average,  ///< Of the values, in the pixels' order.
    Totals,   ///< The average of whole channels, from the totals of their codes.
  };

  Shape shape;
  Kind kind;
};

/// An elementwise function from codes to codes.
struct Table {
  std::array<uint8_t, 256> codes = {};  ///< By the input's byte.
};

/// A copy into another order or place. An input that is a tensor has its own order.
struct Move {
  Layout from;
  detail::Order to;
};

/// The fallback: one node's op on tensors, as the layer would run it.
struct Call {};

struct Step {
  /// All that it reads or writes.
  std::vector<int> buffers() const {
    std::vector<int> all = inputs;
    all.push_back(output);
    return all;
  }

  std::variant<Product, Map, Gate, Pool, Table, Move, Call> work;
  std::vector<int> inputs;      ///< Buffers.
  std::vector<int> nodes = {};  ///< Those that it computes; errors name the first one's layer.
  int output = kNone;
};

/// What a convolution or linear node multiplies and how its sums are scaled, whichever step runs
/// it.
struct Operands {
  /// A BatchNorm that reads the node's result, and so folds into its scaling.
  struct Fold {
    int node;
    /// The node that exports name it for: the product, unless that has other readers too.
    int named;
    std::vector<float> gains;
    detail::Epilogue scaling;
  };

  detail::ProductSizes sizes;
  bool exact = false;  ///< Whether it sums on integers.
  // The rest is set only if the weight and the bias are constants.
  std::optional<Grid> input = std::nullopt;  ///< Set if it is exact on a known grid.
  detail::Epilogue scaling = {};
  std::vector<Fold> folds = {};
};

/// A node's result as the sums of a product, perhaps with a BatchNorm folded in.
struct ScaledSums {
  int product;
  int named;  ///< As in Operands::Fold.
  const detail::Epilogue& scaling;
};

/// The grid of an activation with one integer step.
struct KnownGrid {
  Grid grid;
  bool fixed;  ///< False if a user's op gave it, which may take it from the values.
};

/// A graph as steps between buffers, for one batch size. If samples are independent, the batch is
/// outermost in every buffer, so the plan for one sample serves any number of them.
struct Plan {
  /// `known` are the constants that have been folded so far.
  Plan(const Analysis& checked, int64_t samples, const Limits& limits, Tensors known);

  /// A node's operands; those that vary are undefined.
  Tensors constants_of(int node) const;
  /// Whether a node is a BatchNorm whose multipliers and shifts are the same in every run.
  bool is_fixed_norm(int node) const;
  bool is_elementwise(int node) const;
  /// Whether it is max pooling, or the maximum along some axes.
  bool is_maximum(int node) const;
  /// Whether it only rearranges elements or pads with zeros, in the same way in every run.
  bool is_move(int node) const;
  /// The settled grid of a node that has one; throws if it varies.
  Grid grid_of(int node) const;
  /// The grid of a value that is codes with the same one integer step in every run; else null.
  const Grid* fixed_grid(int value) const;
  /// Nothing unless the node is a product, or a BatchNorm that folds into one.
  std::optional<ScaledSums> scaled_sums(int node) const;

  const Analysis& analysis;
  int64_t batch;
  Tensors constants;  ///< By value; what follows from constants is one too.
  Inference inferred;
  std::vector<std::optional<KnownGrid>> grids;  ///< By value.
  std::map<int, Operands> products;             ///< By node.
  std::vector<PlanBuffer> buffers;
  std::vector<Step> steps;
  int64_t arena_bytes = 0;
  int64_t peak_bytes = 0;  ///< With the tensors that live at one time.

 private:
  void follow_grids();
  void add_steps();      // planner.cpp
  void place_buffers();  // arena.cpp
};

}  // namespace stepgrad::quant
