#pragma once

#include "support/checks.hpp"

// Every rank runs every test, so a check may be collective but must not be skipped on one rank.
namespace stepgrad::testing {

/// What `action` returns in a single process.
template <class F>
auto alone(const F& action) {
  const distributed::Alone only;
  return action();
}

/// This rank's share of `x` along an axis.
Tensor own(const Tensor& x, int axis = 0);
/// A trainable copy.
Tensor leaf(const Tensor& x);
/// The gradients of the parameters that have one.
StateDict gradients(const nn::Layer& layer);

/// The state with those tensors joined over the ranks that are smaller than in `whole`.
StateDict joined(StateDict state, const StateDict& whole);
/// Each value within 1e-5 of the single process's, as `close` measures it.
Verdict matches(const Tensor& actual, const Tensor& single);
/// The same for each tensor, once the divided ones are joined.
Verdict matches(const StateDict& actual, const StateDict& single);
/// The same for the parameters' gradients. That of a step or an offset adds up rounding errors of
/// both signs, which nearly cancel, so it is held to 1e-4.
Verdict same_gradients(const nn::Layer& actual, const nn::Layer& single);
/// The same bytes as on rank 0.
Verdict same_on_all_ranks(const StateDict& state);

/// A file name in a scratch directory of rank 0, which lasts until all ranks are done with it.
class SharedFile {
 public:
  SharedFile();
  ~SharedFile() { distributed::barrier(); }
  std::filesystem::path path;

 private:
  Scratch scratch_;
};

}  // namespace stepgrad::testing
