// Factors a list of indices into the three nested loops of a Copy.
#include <algorithm>
#include <cmath>
#include <tuple>

#include "c/places.hpp"

namespace stepgrad::quant::c {
namespace {

// Offsets that may be negative, with Copy::kNoElement for padding.
using Offsets = std::vector<int32_t>;

bool is_element(int32_t offset) { return offset != Copy::kNoElement; }

// Lists with all[i * length + j] = outer[i] + inner[j], if there are any.
std::optional<std::pair<Offsets, Offsets>> factored(const Offsets& all, int64_t length) {
  const int64_t known = (std::ranges::find_if(all, is_element) - all.begin()) % std::ssize(all);
  const auto row = all.begin() + known / length * length;
  Offsets inner(row, row + length);
  for (int32_t& offset : inner) offset -= is_element(offset) ? all[known] : 0;
  Offsets outer;
  for (int64_t first = 0; first < std::ssize(all); first += length) {
    const int32_t base = outer.emplace_back(all[first + known % length]);
    for (int64_t j = 0; j < length; ++j) {
      const bool is_there = is_element(base) && is_element(inner[j]);
      if (all[first + j] != (is_there ? base + inner[j] : Copy::kNoElement)) return std::nullopt;
    }
  }
  return std::pair(outer, inner);
}

// A list that goes by a pitch needs no flash. Its first offset is added to `first`.
Copy::Loop loop_of(const Offsets& offsets, int64_t& first) {
  const int64_t pitch = offsets.size() > 1 ? offsets[1] - offsets[0] : 0;
  for (int64_t i = 0; i < std::ssize(offsets); ++i) {
    if (!is_element(offsets[i]) || offsets[i] != offsets[0] + i * pitch)
      return {std::ssize(offsets), 0, offsets};
  }
  first += offsets[0];
  return {std::ssize(offsets), pitch};
}

// Takes the innermost of `loops` off a list: the one that seems to leave the least to be listed.
Copy::Loop take_inner(Offsets& all, int loops, int64_t& first) {
  const int64_t size = std::ssize(all);
  std::pair<Offsets, Offsets> best;
  double least = INFINITY;
  for (int64_t count = 1; count <= size; ++count) {
    const auto lists = size % count == 0 ? factored(all, size / count) : std::nullopt;
    if (!lists) continue;
    int64_t unused = 0;
    const auto listed = [&](const Offsets& list) {
      return static_cast<double>(loop_of(list, unused).offsets.size());
    };
    const double cost = listed(lists->second) + std::pow(listed(lists->first), 1.0 / (loops - 1));
    if (cost < least) std::tie(best, least) = std::pair(*lists, cost);
    if (least == 0) break;
  }
  all = best.first;
  return loop_of(best.second, first);
}

}  // namespace

Copy copy_of(const Indices& indices, int64_t size) {
  Offsets rest = indices;
  std::ranges::replace(rest, -1, Copy::kNoElement);
  Copy copy;
  copy.loops[2] = take_inner(rest, 3, copy.first);
  copy.loops[1] = take_inner(rest, 2, copy.first);
  copy.loops[0] = loop_of(rest, copy.first);
  copy.in_order = std::ssize(indices) == size && counts_up(indices);
  return copy;
}

}  // namespace stepgrad::quant::c
