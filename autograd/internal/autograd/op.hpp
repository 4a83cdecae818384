#pragma once

#include <memory>
#include <numeric>
#include <optional>
#include <string_view>
#include <vector>

#include "autograd/attributes.hpp"
#include "autograd/value_type.hpp"
#include "core/fail.hpp"
#include "core/kernels/epilogue.hpp"
#include "core/kernels/pooling.hpp"

namespace stepgrad::detail {

/// The way from an op to where one input's gradient goes: another op, a leaf, or nowhere.
struct Edge {
  std::shared_ptr<Node> node;
  Tensor leaf;
  Shape shape;

  bool wanted() const { return node || leaf.defined(); }
  bool reads_rounded() const;  ///< As Context::reads_rounded, of the op that it leads to.
  /// What a kernel should write the gradient as: BFloat16 if that is allowed and read as it is.
  DType gradient_dtype() const;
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

  std::string_view op;
  ValueType result;  ///< What `infer` said.
  std::vector<Edge> edges;
  bool reads_rounded = false;         ///< Whether backward gains by a gradient in bfloat16.
  std::shared_ptr<const void> state;  ///< Anything else that backward needs.

 private:
  std::vector<std::pair<Tensor, uint64_t>> saved_;
};

/// What a back end may assume of one call of an op. The defaults assume nothing.
struct Traits {
  /// The operations that reading or writing one element is worth.
  static constexpr double kPerElement = 16;
  /// The channels that a vector kernel works on when it is given so many.
  static int64_t lanes(int64_t channels) { return (channels + 15) / 16 * 16; }
  /// A product of sizes that cannot overflow, whatever a file claims.
  static double count(const Shape& factors) {
    return std::accumulate(factors.begin(), factors.end(), 1.0, std::multiplies<double>());
  }

  /// Whether a sample's result may depend on others although all shapes have the batch as axis 0.
  bool mixes_samples = true;
  /// Whether it only picks or rearranges elements or adds zeros, and so can work on their codes.
  bool moves_codes = false;
  bool only_reshapes = false;
  bool selects = false;  ///< Whether it picks by value, and would move codes if it got them.
  bool gates = false;    ///< Whether it multiplies images by one number for each of their channels.
  bool joins = false;    ///< Whether it combines operands so simply that their codes would do.
  bool pools = false;    ///< Whether it has `windows`.
  bool averages = false;   ///< Whether it is a mean; each has a twin whose name starts "integer_".
  bool on_totals = false;  ///< Whether it is that twin, and gets codes to add up as integers.
  bool averages_images = false;  ///< Whether it is the mean of each whole channel of an image.
  bool has_grid = false;         ///< Whether operands 1 to 3 are scales, zero points and offsets.
  std::optional<Stage> stage = std::nullopt;  ///< What it can be in an epilogue.

  double multiply_accumulates = 0;
  double operations = 0;     ///< Beside a pass over its operands; one is a lane's multiply-add.
  double scratch_bytes = 0;  ///< Its largest buffer, if that may outgrow operands and result.
};

/// An operation with its attributes. It holds no state of any one call, so threads may share it.
class Op {
 public:
  explicit Op(std::string_view name) : name_(name) {}
  virtual ~Op() = default;
  std::string_view name() const { return name_; }
  virtual void fields(Fields& /*field*/) {}
  /// Whether it is a user's Function, which the tracer looks into unless it is registered.
  virtual bool is_users() const { return false; }

  /// Checks the inputs' types and gives the output's, in a time that no size affects. Absent inputs
  /// are undefined, and so is the output of an op that only running can tell.
  virtual ValueType infer(const Types& inputs) const = 0;
  /// For inputs that `infer` has accepted.
  virtual Traits traits(const Types& /*inputs*/) const { return {}; }
  /// Sets its stage of an epilogue, from its inputs after the first.
  virtual void join(Epilogue& /*epilogue*/, const Tensors& /*inputs*/) const {}

  /// Of a pooling, its windows over an input of that shape.
  virtual std::optional<kernels::Windows> windows(const Shape& /*input*/) const { return {}; }
  /// Of a reduction, the axes that it takes away.
  virtual std::vector<int> reduced_axes(const Shape& /*input*/) const { return {}; }

  /// Computes the output from inputs that `infer` has accepted.
  virtual Tensor forward(Context& context, const Tensors& inputs) const = 0;
  /// A gradient for each edge that needs one, which may still have the broadcast shape. Ops whose
  /// output is not float32 are never asked.
  virtual Tensors backward(const Context& /*context*/, const Tensor& /*grad*/) const { return {}; }

 protected:
  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    fail(name(), format, std::forward<Args>(args)...);
  }
  /// The first input's elements in another shape, still coded if the traits say that codes move.
  ValueType moved(const Types& inputs, Shape shape) const;

 private:
  std::string_view name_;
};

/// An op whose operands are floats that broadcast, and that treats each position on its own.
class ElementwiseOp : public Op {
 public:
  using Op::Op;
  ValueType infer(const Types& inputs) const override;
  Traits traits(const Types& /*inputs*/) const override { return {.mixes_samples = false}; }
};

/// One recorded call.
struct Node {
  Node(std::shared_ptr<const Op> called, Context kept);
  ~Node();

  std::shared_ptr<const Op> op;
  Context context;
  LayerPath path = current_path();
  uint64_t sequence;      ///< Greater than that of every node that this one depends on.
  bool released = false;  ///< Whether backward has come here and freed what was saved.
};

/// The one way in which ops run. It feeds the tape and, when it is on, the tracer.
Tensor apply(const std::shared_ptr<const Op>& op, const Tensors& inputs);

template <class Kind, class... Arguments>
Tensor call(const Tensors& inputs, Arguments&&... arguments) {
  return detail::apply(std::make_shared<const Kind>(std::forward<Arguments>(arguments)...), inputs);
}

bool fusion_enabled();
bool gradients_may_round();

// The checks that ops share.

/// It must be defined and float32.
void expect_float(std::string_view op, const ValueType& x);
void expect_floats(std::string_view op, const Types& operands);
/// `layout` names the axes for the message, as in "[N, C, H, W]".
void expect_rank(std::string_view op, std::string_view role, const ValueType& x, int rank,
                 std::string_view layout);
/// `x` must be undefined, or float32 of this shape.
void expect_optional(std::string_view op, std::string_view role, const ValueType& x,
                     const Shape& shape);
/// Both numbers must be at least `least`, and small enough that sizes made from them cannot
/// overflow.
void expect_pair(std::string_view op, std::string_view role, Pair value, int64_t least);
void expect_probability(std::string_view op, float p);

}  // namespace stepgrad::detail
