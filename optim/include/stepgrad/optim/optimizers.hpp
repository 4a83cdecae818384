#pragma once

#include <string>
#include <vector>

#include <stepgrad/core/state_dict.hpp>

namespace stepgrad::optim {

/// Moves groups of parameters against their gradients; a parameter without one is left alone.
class Optimizer : public Stateful {
 public:
  /// Clears the gradients of all its parameters.
  void zero_grad();
  /// Updates all parameters, each by its UpdateRule if it has one.
  void step();

  /// The number of parameter groups.
  size_t group_count() const { return groups_.size(); }
  /// A group's learning rate.
  double lr(size_t group = 0) const { return groups_[checked(group)].lr; }
  /// Sets a group's learning rate.
  void set_lr(double lr, size_t group = 0);
  /// A group's momentum, which is Adam's beta1.
  double momentum(size_t group = 0) const { return groups_[checked(group)].momentum; }
  /// Sets a group's momentum.
  void set_momentum(double momentum, size_t group = 0);

  StateDict state_dict() const override;
  void load_state_dict(const StateDict& state) override;

 protected:
  /// One parameter's update: subtract the usual update for `grad` from `value`.
  struct Job {
    Tensor value;
    Tensor grad;
    const Tensors& moments;  ///< The parameter's own state, in the order of the names given.
    size_t group;
    int64_t step;  ///< 1 for the parameter's first update.
    bool decays;   ///< False if weight decay must not apply.
  };

  /// Names the tensors of state that each parameter has; they start as zeros.
  explicit Optimizer(std::vector<std::string> moment_names)
      : moment_names_(std::move(moment_names)) {}
  /// Adds a group; no parameter may be in two.
  void add_parameters(const Tensors& parameters, double lr, double momentum);
  /// Does one job.
  virtual void update(const Job& job) = 0;

 private:
  struct Group {
    double lr;
    double momentum;
  };
  struct Entry {
    Tensor parameter;
    Tensors moments;
    size_t group;
    int generation;
    int64_t steps;
  };
  size_t checked(size_t group) const;

  std::vector<std::string> moment_names_;
  std::vector<Group> groups_;
  std::vector<Entry> entries_;
};

/// The options of SGD.
struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

/// Stochastic gradient descent.
class SGD : public Optimizer {
 public:
  explicit SGD(const Tensors& parameters, const SGDOptions& options = {});
  /// Adds parameters with options of their own.
  void add_group(const Tensors& parameters, const SGDOptions& options);

 private:
  void update(const Job& job) override;
  std::vector<SGDOptions> options_;
};

/// The options of Adam, whose weight decay is added to the gradient.
struct AdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
};

/// The options of AdamW, whose weight decay shrinks the parameter directly.
struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

/// What Adam and AdamW share; it exists for their two types of options only.
template <class Options>
class BasicAdam : public Optimizer {
 public:
  explicit BasicAdam(const Tensors& parameters, const Options& options = {});
  /// Adds parameters with options of their own.
  void add_group(const Tensors& parameters, const Options& options);

 private:
  void update(const Job& job) override;
  std::vector<Options> options_;
};

/// The two optimizers, as PyTorch defines them.
using Adam = BasicAdam<AdamOptions>;
using AdamW = BasicAdam<AdamWOptions>;

/// Scales the gradients to a joint Euclidean norm of at most `max_norm`; returns the former norm.
double clip_grad_norm(const Tensors& parameters, double max_norm);

}  // namespace stepgrad::optim
