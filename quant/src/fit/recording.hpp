#pragma once

#include <functional>
#include <vector>

#include <stepgrad/quant/quanter.hpp>

#include "autograd/graph.hpp"
#include "autograd/integer_product.hpp"

namespace stepgrad::quant {

/// In place of a call or a value.
constexpr int kAbsent = detail::Graph::kAbsent;

/// The ops and quanters that one batch went through, with all that it takes to run them again.
struct Recording {
  // The operands of a product, and of a BatchNorm.
  static constexpr int kWeight = 1;
  static constexpr int kBias = 2;
  static constexpr int kRunningMean = 3;

  struct Call {
    std::shared_ptr<const detail::Op> op;  ///< Null for a quanter.
    Quanter* quanter = nullptr;
    detail::LayerPath path;
    std::vector<int> inputs;
    int output = kAbsent;
  };

  struct Value {
    detail::ValueType type;
    Tensor given = {};  ///< A copy of it if no call makes it.
    Tensor state = {};  ///< The model's own handle, if it is a parameter or a buffer.
    int maker = kAbsent;
    std::vector<int> readers = {};
    bool varies = false;  ///< Whether it depends on more than the model's state.
    bool is_output = false;
  };

  int size() const { return static_cast<int>(calls.size()); }
  detail::Types input_types(int call) const;
  /// The model's tensor that an operand is; undefined for any other.
  Tensor state(int call, int operand) const;
  bool is_product(int call) const;
  /// For a product.
  detail::ProductSizes sizes(int call) const;
  /// For a quanter, the defaults.
  detail::Traits traits(int call) const;
  /// The call that alone reads a value, if that is no output; else kAbsent.
  int only_reader(int value) const;

  std::vector<Call> calls;
  std::vector<Value> values;
};

/// How much of a long run is kept.
struct RecordingLimit {
  int64_t bytes = 0;  ///< For the recordings, and for one replay of each at a pause or at its end.
  bool (*is_pause)(const Recording::Call&) = nullptr;  ///< Null if replays never wait.
  int replays = 1;                                     ///< Or so many.
};

/// Records each call of the model that `run` makes, with the quanters off. Beyond the limit it
/// keeps batches from all over the run, and at least one. Errors name `pass`.
std::vector<Recording> record(std::string_view pass, nn::Layer& model,
                              const std::function<void()>& run, const RecordingLimit& limit);

}  // namespace stepgrad::quant
