#pragma once

#include "quant/nets/nets.hpp"

namespace stepgrad::testing {

/// A seeded network of every kind of step that is promised to be exact. Each step reads the latest
/// value, and some an earlier one too. Beside its logits it returns a few inner values, since a
/// quanter would hide most differences in their last bits.
class RandomNet : public nn::Layer {
 public:
  explicit RandomNet(uint64_t seed);

  /// How many a test should try: 60, or what STEPGRAD_RANDOM_NETS says.
  static uint64_t count();

  /// The shape of one sample.
  const Shape& sample() const { return sample_; }
  /// Random integer formats.
  quant::Config config();

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  using Step = std::function<Tensor(const Tensors&)>;

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[random_.below(std::ssize(choices))];
  }
  const Tensor& latest() const { return values_.back(); }
  void append(const Step& step);
  void then(const std::function<Tensor(const Tensor&)>& function);
  nn::Child adopt(nn::AnyLayer layer);
  void then_layer(nn::AnyLayer layer);
  template <class Norm>
  void normalize(Norm norm);

  void grow();
  void convolve();
  void convolve_again();
  void join();
  void pool();
  void reduce();
  void standardize();
  void meet_constant();
  void move();

  Generator random_;
  Shape sample_;
  std::vector<Step> steps_;
  Tensors values_;  // Of one run while it is built, for their shapes.
  std::vector<size_t> returned_;
};

}  // namespace stepgrad::testing
