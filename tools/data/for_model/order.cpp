#include "data/for_model/order.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/parallel.hpp"
#include "data/checksum.hpp"
#include "data/limits.hpp"

using namespace stepgrad;

namespace datasets {
namespace {

// So many pictures stand for a folder that is too large to be decoded ahead of the work.
constexpr int64_t kWitnesses = 256;

// Of each sample's stored values and its target.
std::vector<uint64_t> checksums_of(const Feed& feed, std::span<const int64_t> indices) {
  std::vector<uint64_t> sums(indices.size(), kEmptyChecksum);
  const auto stride = static_cast<size_t>(1 + (1 << 22) / feed.sample_size);
  for (size_t start = 0; start < indices.size(); start += stride) {
    const auto some = indices.subspan(start, std::min(stride, indices.size() - start));
    Tensors parts = feed.stored(some);
    if (feed.targets.defined()) parts.push_back(feed.targets_of(some));
    for (const Tensor& part : parts) {
      const auto bytes = part.read_bytes();
      const size_t each = bytes.size() / some.size();
      detail::parallel_for(std::ssize(some), each, [&](int64_t first, int64_t last) {
        for (int64_t i = first; i < last; ++i)
          sums[start + i] = checksum_after(sums[start + i], bytes.subspan(i * each, each));
      });
    }
  }
  return sums;
}

// All 0 unless the targets are classes.
std::vector<int64_t> classes_at(const Feed& feed, std::span<const int64_t> indices) {
  if (feed.kind != Targets::Classes) return std::vector<int64_t>(indices.size());
  return feed.targets_of(indices).to_vector<int64_t>();
}

}  // namespace

Order order_of(const Feed& feed) {
  std::vector<int64_t> indices = feed.all();
  std::vector<uint64_t> sums;
  if (feed.size <= limits::kOrderedValues / feed.sample_size) {
    sums = checksums_of(feed, indices);
    std::ranges::stable_sort(indices, {}, [&](int64_t i) { return sums[i]; });
    std::ranges::sort(sums);
  } else {
    const std::vector<int64_t> classes = classes_at(feed, indices);
    std::ranges::stable_sort(indices, {}, [&](int64_t i) { return classes[i]; });
    const int64_t stride = feed.decodes ? detail::ceil_div(feed.size, kWitnesses) : 1;
    std::vector<int64_t> witnesses;
    for (int64_t i = 0; i < feed.size; i += stride) witnesses.push_back(indices[i]);
    sums = checksums_of(feed, witnesses);
    if (feed.targets.defined()) sums.push_back(checksum({feed.targets_of(indices)}));
  }
  const uint64_t sum = checksum_after(kEmptyChecksum, std::as_bytes(std::span(sums)));
  return {std::move(indices), fmt::format("{} samples with checksum {:016x}", feed.size, sum)};
}

std::vector<int64_t> share_of(const Feed& feed, const Order& order, Share wanted) {
  std::vector<int64_t> classes = classes_at(feed, order.indices);
  if (share_of(classes, Share::HeldOut).empty()) std::ranges::fill(classes, 0);
  std::vector<int64_t> chosen = share_of(classes, wanted);
  for (int64_t& place : chosen) place = order.indices[place];
  return chosen;
}

}  // namespace datasets
