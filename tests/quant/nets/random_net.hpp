#pragma once

#include <algorithm>

#include "quant/nets/nets.hpp"

namespace stepgrad::testing {

/// A seeded network that grows step by step. Each step reads the latest value, and some an earlier
/// one too.
class GrowingNet : public nn::Layer {
 public:
  /// The shape of one sample.
  const Shape& sample() const { return sample_; }

 protected:
  using Step = std::function<Tensor(const Tensors&)>;

  explicit GrowingNet(uint64_t seed);
  Tensor forward(const Tensor& x) override;

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[random_.below(std::ssize(choices))];
  }
  const Tensor& latest() const { return values_.back(); }
  /// One of the values that have the latest one's shape.
  size_t one_alike();
  void append(const Step& step);
  void then(const std::function<Tensor(const Tensor&)>& function);
  nn::Child adopt(nn::AnyLayer layer);
  void then_layer(nn::AnyLayer layer);
  /// With a dead channel, a loud one and one that turns a maximum into a minimum.
  template <class Norm>
  void normalize(Norm norm, float loud = 100) {
    const std::vector gains = {-0.01F, 0.0F, loud};
    std::copy_n(gains.begin(), std::min<int64_t>(3, norm.weight.numel()),
                norm.weight.template write<float>().begin());
    then_layer(std::move(norm));
  }

  Generator random_;
  Shape sample_;
  std::vector<Step> steps_;
  Tensors values_;                ///< Of one run while it is built, for their shapes.
  std::vector<size_t> returned_;  ///< The values that it returns beside the last.
};

/// A network of every kind of step that is promised to be exact. Beside its logits it returns a few
/// inner values, since a quanter would hide most differences in their last bits.
class RandomNet : public GrowingNet {
 public:
  explicit RandomNet(uint64_t seed);

  /// How many a test should try: 60, or what STEPGRAD_RANDOM_NETS says.
  static uint64_t count();

  /// Random integer formats.
  quant::Config config();

 private:
  void grow();
  void convolve();
  void convolve_again();
  void join();
  void pool();
  void reduce();
  void standardize();
  void meet_constant();
  void move();
};

}  // namespace stepgrad::testing
