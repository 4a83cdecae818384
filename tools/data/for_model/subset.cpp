#include "data/for_model/subset.hpp"

#include <algorithm>

#include "core/fail.hpp"

using namespace stepgrad;

namespace datasets {

nn::Example Subset::batch(std::span<const int64_t> indices) const {
  std::vector<int64_t> places(indices.size());
  std::ranges::transform(indices, places.begin(), [&](int64_t index) { return place_of(index); });
  return all_->batch(places);
}

int64_t Subset::place_of(int64_t index) const {
  if (index < 0 || index >= size())
    detail::fail("Dataset", "there is no sample {} among {}", index, size());
  return places_[index];
}

}  // namespace datasets
