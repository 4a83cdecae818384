#pragma once

#include <map>

#include "fit/recording.hpp"

namespace stepgrad::quant {

/// How a replay differs from the float model that was recorded.
class Variant {
 public:
  /// Other values for one of the model's parameters or buffers.
  void replace(const Tensor& state, Tensor values);
  /// Those, or its own.
  Tensor values_of(const Tensor& state) const;
  /// Writes the replacements into the model.
  void commit() const;

  std::map<const Quanter*, Grid> grids;  ///< The other quanters pass values through.

 private:
  struct Replacement {
    Tensor state;
    Tensor values;
  };
  std::map<const detail::TensorImpl*, Replacement> replacements_;
};

/// A run of a recording that can wait between calls, and holds only the values that are still
/// needed. A copy goes on by itself, and shares the values so far.
class Replay {
 public:
  /// Both must outlive it. A change to the variant applies to the calls still to come.
  Replay(const Recording& recording, const Variant& variant);

  const Recording& recording() const { return *recording_; }
  /// A copy that goes on as another variant.
  Replay as(const Variant& variant) const;
  /// Runs the calls before that one which have not run yet.
  void run_to(int call);
  /// Runs up to and including a call, and gives its result.
  Tensor result_of(int call);
  /// A value that a later call reads, or an output; otherwise undefined.
  Tensor operator[](int value) const;

 private:
  const Recording* recording_;
  const Variant* variant_;
  int next_ = 0;
  Tensors made_;
};

/// A replay of each recording, at its start.
std::vector<Replay> replays_of(const std::vector<Recording>& recordings, const Variant& variant);

}  // namespace stepgrad::quant
