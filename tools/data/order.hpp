#pragma once

#include <span>
#include <vector>

#include "data/feed.hpp"

// Which samples are held out, and the order of the others.
namespace datasets {

enum class Share : uint8_t { Training, HeldOut };

/// The places of the second sample of each class and every tenth after it, or of all the others.
/// This takes no seed, and suits data that is sorted by class.
std::vector<int64_t> share_of(std::span<const int64_t> classes, Share wanted);

/// An order of a split's samples that follows from what they are, not from how they are stored.
struct Order {
  std::vector<int64_t> indices;
  std::string fingerprint;  ///< Of the stored values and the targets in this order.
};
Order order_of(const Feed& feed);

/// The samples of one share, in that order. If no class has two, they all count as one class.
std::vector<int64_t> share_of(const Feed& feed, const Order& order, Share wanted);

}  // namespace datasets
