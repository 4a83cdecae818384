#pragma once

#include <cstdint>

#include <stepgrad/core/state_dict.hpp>

namespace stepgrad {

/// A seeded stream of random numbers that does not depend on the thread count.
class Generator : public Stateful {
 public:
  /// Starts the stream that `seed` and `stream` together select.
  explicit Generator(uint64_t seed = 0, uint64_t stream = 0);

  /// An integer in [0, bound).
  int64_t below(int64_t bound);
  /// A tensor uniform in [low, high).
  Tensor uniform(const Shape& shape, float low = 0, float high = 1);
  /// A tensor of normal values.
  Tensor normal(const Shape& shape, float mean = 0, float std = 1);
  /// The numbers 0 to count - 1 in random order.
  std::vector<int64_t> permutation(int64_t count);

  StateDict state_dict() const override;
  void load_state_dict(const StateDict& state) override;

 private:
  uint64_t key_;
  uint64_t drawn_ = 0;
};

/// The calling thread's generator, which initializers and dropout draw from.
Generator& default_generator();
/// Restarts the calling thread's generator.
void manual_seed(uint64_t seed);
/// A tensor uniform in [0, 1) from the default generator.
Tensor rand(const Shape& shape);
/// A standard normal tensor from the default generator.
Tensor randn(const Shape& shape);

}  // namespace stepgrad
