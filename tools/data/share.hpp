#pragma once

#include <cstdint>
#include <span>
#include <vector>

// Which samples are held out.
namespace datasets {

enum class Share : uint8_t { Training, HeldOut };

/// The places of the second sample of each class and every tenth after it, or of all the others.
/// This takes no seed, and suits data that is sorted by class.
std::vector<int64_t> share_of(std::span<const int64_t> classes, Share wanted);

}  // namespace datasets
