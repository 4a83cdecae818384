#pragma once

#include <memory>
#include <span>
#include <vector>

#include <stepgrad/nn/data.hpp>

namespace datasets {

/// The samples at some places of a dataset, in that order.
class Subset final : public stepgrad::nn::Dataset {
 public:
  Subset(std::shared_ptr<const stepgrad::nn::Dataset> all, std::vector<int64_t> places)
      : all_(std::move(all)), places_(std::move(places)) {}

  int64_t size() const override { return std::ssize(places_); }
  stepgrad::nn::Example get(int64_t index) const override { return all_->get(place_of(index)); }
  stepgrad::nn::Example batch(std::span<const int64_t> indices) const override;
  /// A sample's index in the whole dataset.
  int64_t place_of(int64_t index) const;

 private:
  std::shared_ptr<const stepgrad::nn::Dataset> all_;
  std::vector<int64_t> places_;
};

}  // namespace datasets
