#pragma once

#include <deque>

#include <stepgrad/autograd/tape.hpp>

#include "autograd/recorder.hpp"
#include "import/file.hpp"

namespace stepgrad::quant::importing {

using X = const Tensor&;

/// An op that depends on the inputs, and so was noted instead of run; or an input, which has no op.
struct Call {
  template <class T>
  const T& get(const char* attribute) const {
    return std::get<T>(attributes.at(attribute));
  }
  /// The same op in the same layer on other operands, with `changes` to its attributes.
  Tensor on(const Tensors& others, detail::Attributes changes = {}) const;

  size_t order = 0;
  Tensor result;
  std::string op = {};
  detail::Attributes attributes = {};
  Tensors operands = {};
  detail::LayerPath layer = {};
  bool is_elementwise = false;
  bool is_feature = false;  ///< Whether it is, or follows, a convolution or a linear layer.
};

/// The call that makes `x`; null for a constant or an absent operand.
const Call* call_of(const Tensor& x);
/// The same, but null too unless it is that op.
const Call* call_of(const Tensor& x, std::string_view op);
/// The first operand of the call that makes `y`, if it is that op; else undefined.
Tensor operand_of(X y, std::string_view op);
inline bool varies(const Tensor& x) { return call_of(x) != nullptr; }

/// Whether an op has a weight and a bias, with which it becomes a child of the GraphLayer.
inline bool becomes_child(std::string_view op) {
  return op.starts_with("conv") || op == "linear" || op == "batch_norm";
}

/// A network at one batch size, as the calls between its ends.
struct Network {
  /// The ops that the outputs need, in the order in which they were called.
  std::vector<const Call*> calls() const;
  /// Calls `remake` for each of those with what it gave for the operands, from `new_inputs` on.
  Network remade(const Tensors& new_inputs,
                 const std::function<Tensor(const Call&, const Tensors&)>& remake) const;

  Tensors inputs;
  Tensors outputs;
};

/// While it lives, the library's functions build networks. On constants they compute, within the
/// limits; on anything else they only check types, and give a tensor that has no elements to read.
/// Every reshaping op becomes `reshape`, and one that changes nothing is left out.
class Builder final : public detail::Recorder {
 public:
  Tensor input(DType dtype, const Shape& shape);
  Tensor record(const std::shared_ptr<const detail::Op>& called, const Tensors& operands,
                const std::function<Tensor()>& compute) override;

  /// Notes a tensor of the file, and its name if it may be learned. What is computed from it
  /// inherits the name.
  void add_stored(const Tensor& constant, const std::string& parameter_name);
  /// A constant of the same values; it has the new name if the original has one.
  Tensor renamed_copy(const Tensor& constant, const std::string& name);

  /// Layers and constants have the names that they were given, which may be empty or alike.
  detail::Graph graph_of(const Network& network) const;

 private:
  std::string parameter_name(const Tensor& constant) const;
  Tensor note(Call call, const detail::ValueType& type);
  Tensor fold(const detail::Op& op, const Tensors& operands, const detail::ValueType& type,
              const std::function<Tensor()>& compute);

  // The keys own the storages, so that no other tensor takes their addresses.
  using Identity = std::shared_ptr<const detail::Storage>;

  std::deque<Call> calls_;
  std::map<Identity, std::string> names_;
  std::map<std::tuple<Identity, std::string, detail::Attributes>, Tensor> moved_;
  double stored_bytes_ = 0;
  double spent_bytes_ = 0;
  NoGrad unrecorded_;
  detail::RecorderScope scope_{this};
};

}  // namespace stepgrad::quant::importing
