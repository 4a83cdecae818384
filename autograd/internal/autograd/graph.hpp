#pragma once

#include <functional>
#include <string>
#include <vector>

#include "autograd/op.hpp"

namespace stepgrad::detail {

/// A forward pass as data. Nodes are in order, and each makes one value.
struct Graph {
  static constexpr int kAbsent = -1;
  /// How the names of constants start that are no parameters or buffers.
  static constexpr const char* kConstantName = "stepgrad_constant";

  struct Value {
    std::string name;
    DType dtype = DType::Float32;
    Shape shape = {};      ///< -1 stands for a size that depends on the batch.
    Tensor constant = {};  ///< Defined unless it is an input or a node's output.
  };

  struct Node {
    LayerPath path() const {
      return layer.empty() ? nullptr : std::make_shared<std::string>(layer);
    }

    std::string op;
    std::string layer;
    Attributes attributes = {};
    std::vector<int> inputs = {};
    int output = kAbsent;
  };

  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<int> inputs;  ///< Axis 0 of each is the batch.
  std::vector<int> outputs;
};

/// By value, whether it is an input, an output or on the way to an output. A node whose output has
/// been given a constant needs no operands.
std::vector<bool> needed_values(const Graph& graph);

/// The attributes of an op.
Fields fields_of(const Op& op);

/// The op of a node, built-in or registered by the user; throws if it is unknown or malformed.
std::shared_ptr<const Op> make_op(const Graph::Node& node);

/// Lets `make_op` find a user's op, and keeps the tracer from looking inside it.
void add_users_op(const std::shared_ptr<const Op>& op);
/// The user's op of that name, or null.
std::shared_ptr<const Op> find_users_op(std::string_view name);

/// Records `forward` for any batch size, from inputs like `example`. The `known` tensors keep
/// their names as constants; only inputs and constants come back with a dtype and shape.
Graph trace(const std::function<Tensors(const Tensors&)>& forward, const Tensors& example,
            const std::map<std::string, Tensor>& known);

/// The sizes that both shapes have, and -1 for the others.
Shape shared_sizes(Shape a, const Shape& b);

/// Whether the calling thread is being traced and is not inside an op that is one node.
bool is_tracing();
/// Runs `compute`, which is `op` on `inputs`, and adds it to the calling thread's trace.
Tensor record_in_trace(const std::shared_ptr<const Op>& op, const Tensors& inputs,
                       const std::function<Tensor()>& compute);

}  // namespace stepgrad::detail
