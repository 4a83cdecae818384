#pragma once

#include <functional>
#include <iterator>
#include <memory>
#include <span>
#include <vector>

#include <stepgrad/core/pair.hpp>
#include <stepgrad/core/random.hpp>

namespace stepgrad::nn {

/// An input with its target: one sample, or a batch of them along a first axis.
struct Example {
  Tensor input;
  Tensor target;
};

/// Your own data: override `size` and `get`.
class Dataset {
 public:
  virtual ~Dataset() = default;
  /// The number of samples.
  virtual int64_t size() const = 0;
  /// One sample; its target may be undefined.
  virtual Example get(int64_t index) const = 0;
  /// Several samples, stacked; override it where that can be done faster.
  virtual Example batch(std::span<const int64_t> indices) const;
};

/// With a `divisor`, inputs become float32 input / divisor batch by batch, so pixels stay bytes.
struct TensorDatasetOptions {
  float divisor = 0;
};

/// The samples along the first axis of two tensors.
class TensorDataset : public Dataset {
 public:
  TensorDataset(const Tensor& inputs, const Tensor& targets, TensorDatasetOptions options = {});
  int64_t size() const override { return all_.input.size(0); }
  Example get(int64_t index) const override;
  Example batch(std::span<const int64_t> indices) const override;

 private:
  Example all_;
  float divisor_;
};

/// Changes a batch of inputs, drawing any randomness from the generator that it is given.
using Transform = std::function<Tensor(const Tensor& inputs, Generator& random)>;

/// Moves each image of [N, C, H, W] by up to `most` pixels either way, filling with zeros.
Transform random_shift(Pair most);
/// Cuts a window of `size` from each image after padding it with zeros.
Transform random_crop(Pair size, Pair padding = 0);
/// Mirrors each image left to right with probability `p`.
Transform random_horizontal_flip(float p = 0.5F);
/// Mirrors each image top to bottom with probability `p`.
Transform random_vertical_flip(float p = 0.5F);

/// The most that `random_affine` changes an image, either way; `shift` is in pixels.
struct RandomAffineOptions {
  float degrees = 0;
  Pair shift = 0;
  float scale_change = 0;  ///< 0.1 gives sizes from 90% to 110%.
  float shear_degrees = 0;
};
/// Scales, shears, turns and moves each float image about its centre, bilinearly, filling with 0.
Transform random_affine(const RandomAffineOptions& most);

/// The order and the transforms' draws follow from `seed`, the epoch and the batch alone.
struct LoaderOptions {
  int64_t batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;
  uint64_t seed = 0;
  std::vector<Transform> transforms = {};
  bool shard = false;  ///< Gives each rank its share of every batch, which may be empty.
};

/// Batches of a dataset: each loop over it is a new epoch, or the rest of one just loaded.
class Loader : public Stateful {
 public:
  /// Takes the dataset by shared pointer or by value.
  Loader(std::shared_ptr<const Dataset> dataset, LoaderOptions options);
  template <std::derived_from<Dataset> D>
  Loader(D dataset, LoaderOptions options)
      : Loader(std::make_shared<const D>(std::move(dataset)), std::move(options)) {}

  /// What a range-for loop uses.
  class Iterator {
   public:
    const Example& operator*() const { return batch_; }
    Iterator& operator++();
    bool operator==(std::default_sentinel_t) const { return !batch_.input.defined(); }

   private:
    friend class Loader;
    explicit Iterator(Loader& loader) : loader_(&loader) {}
    Loader* loader_;
    Example batch_;
  };
  /// Starts an epoch, or goes on with a loaded one.
  Iterator begin();
  static std::default_sentinel_t end() { return {}; }

  /// The batches in an epoch.
  int64_t size() const;
  /// The epochs that are over.
  int64_t epoch() const { return epoch_; }
  /// The batches of the current epoch that have been handed out.
  int64_t position() const { return position_; }
  /// What to multiply the latest batch's mean loss by, so that uneven shares average rightly.
  double loss_weight() const { return weight_; }

  StateDict state_dict() const override;
  void load_state_dict(const StateDict& state) override;

 private:
  Example next();

  std::shared_ptr<const Dataset> dataset_;
  LoaderOptions options_;
  std::vector<int64_t> order_;
  int64_t epoch_ = 0;
  int64_t position_ = 0;
  double weight_ = 1;
  bool resuming_ = false;
};

}  // namespace stepgrad::nn
