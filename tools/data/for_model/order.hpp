#pragma once

#include <string>
#include <vector>

#include "data/for_model/feed.hpp"
#include "data/share.hpp"

// The order of a feed's samples, which also decides those that are held out.
namespace datasets {

/// An order of a split's samples that follows from what they are, not from how they are stored.
struct Order {
  std::vector<int64_t> indices;
  std::string fingerprint;  ///< Of the stored values and the targets in this order.
};
Order order_of(const Feed& feed);

/// The samples of one share, in that order. If no class has two, they all count as one class.
std::vector<int64_t> share_of(const Feed& feed, const Order& order, Share wanted);

}  // namespace datasets
