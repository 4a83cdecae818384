#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "autograd/attributes.hpp"
#include "core/fail.hpp"
#include "core/tensor_impl.hpp"

namespace stepgrad::detail {

/// The way from an op to where one input's gradient goes: another op, a leaf, or nowhere.
struct Edge {
  std::shared_ptr<Node> node;
  Tensor leaf;
  Shape shape;

  bool wanted() const { return node || leaf.defined(); }
};

/// What one call of an op hands from its forward to its backward.
class Context {
 public:
  /// Whether input `index` wants a gradient; false for all when nothing is recorded.
  bool needs(size_t index) const { return index < edges.size() && edges[index].wanted(); }
  const Shape& shape(size_t index) const { return edges[index].shape; }

  /// Keeps tensors for `saved`, which throws if one has been written to since.
  void save(const Tensors& tensors);
  Tensor saved(size_t index) const;

  /// Makes this call's backward answer for the op that made `inputs[index]` too: that op's `count`
  /// edges move to the front, in place of the edge to it.
  void absorb(size_t index, size_t count);

  std::vector<Edge> edges;
  std::shared_ptr<const void> state;  ///< Anything else that backward needs.

 private:
  friend struct Node;
  std::string_view op_;
  std::vector<std::pair<Tensor, uint64_t>> saved_;
};

/// An operation with its attributes. It holds no state of any one call, so threads may share it.
class Op {
 public:
  virtual ~Op() = default;
  virtual std::string_view name() const = 0;
  virtual void fields(Fields& /*field*/) {}
  /// Whether it is a user's Function, which the tracer looks into unless it is registered.
  virtual bool is_users() const { return false; }

  /// Checks the inputs and computes the output; absent inputs are undefined tensors.
  virtual Tensor forward(Context& context, const Tensors& inputs) const = 0;
  /// A gradient for each edge that needs one, which may still have the broadcast shape. Ops whose
  /// output is not float32 are never asked.
  virtual Tensors backward(const Context& /*context*/, const Tensor& /*grad*/) const { return {}; }

 protected:
  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    fail(name(), format, std::forward<Args>(args)...);
  }
};

/// One recorded call.
struct Node {
  Node(std::shared_ptr<const Op> called, Context kept);
  ~Node();
  /// Frees what was saved; backward may not come here again.
  void release();

  std::shared_ptr<const Op> op;
  Context context;
  LayerPath path;
  uint64_t sequence;  ///< Greater than that of every node that this one depends on.
  bool released = false;
};

/// The one way in which ops run. It feeds the tape and, when it is on, the tracer.
Tensor apply(const std::shared_ptr<const Op>& op, const Tensors& inputs);

template <class Kind, class... Arguments>
Tensor call(const Tensors& inputs, Arguments&&... arguments) {
  return detail::apply(std::make_shared<const Kind>(std::forward<Arguments>(arguments)...), inputs);
}

bool fusion_enabled();

/// Suspends the calling thread's NoFusion scopes.
class AlwaysFusing {
 public:
  AlwaysFusing();
  AlwaysFusing(const AlwaysFusing&) = delete;
  AlwaysFusing& operator=(const AlwaysFusing&) = delete;
  ~AlwaysFusing();

 private:
  int suspended_;
};

// The checks that ops share.

/// All must be defined and float32.
void expect_floats(std::string_view op, std::initializer_list<Tensor> tensors);
/// `layout` names the axes for the message, as in "[N, C, H, W]".
void expect_rank(std::string_view op, std::string_view role, const Tensor& x, int rank,
                 std::string_view layout);
/// `x` must be undefined, or float32 of this shape.
void expect_optional(std::string_view op, std::string_view role, const Tensor& x,
                     const Shape& shape);
/// Both numbers must be at least `least`, and small enough that sizes made from them cannot
/// overflow.
void expect_pair(std::string_view op, std::string_view role, Pair value, int64_t least);

}  // namespace stepgrad::detail
