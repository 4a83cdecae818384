#pragma once

#include <algorithm>
#include <numeric>

#include "c/program.hpp"

// A value's places are a float tensor of its shape: for each element, 1 + its index in a buffer, or
// 0 where it is padding. An op that only moves elements is simply run on them, so no such op needs
// code of its own here, and nothing is copied until a kernel cannot read the result where it lies.
namespace stepgrad::quant::c {

/// The most elements of a value: floats count that far, and a total of so many codes fits a sum.
constexpr int64_t kMostElements = int64_t{1} << 23;

/// Indices into a buffer; -1 for padding.
using Indices = std::vector<int32_t>;

detail::Order channels_last(const Shape& shape);

/// `x` broadcast to a shape.
Tensor spread(const Tensor& x, const Shape& shape);

/// Of a value that fills a buffer with its axes in that order.
Tensor dense_places(const Shape& shape, const detail::Order& order);

Indices indices_of(const Tensor& places, const detail::Order& order);
/// In row-major order.
Indices indices_of(const Tensor& places);

/// Whether a list is 0, 1, 2 and so on.
bool counts_up(const auto& list) {
  int64_t next = 0;
  return std::all_of(list.begin(), list.end(), [&](int64_t entry) { return entry == next++; });
}

/// Whether they name each element of a buffer of that size once.
bool is_permutation(const Indices& indices, int64_t size);

/// The reverse of such a permutation, applied to what lies in the same order.
template <class T>
std::vector<T> in_buffer_order(const Indices& permutation, const std::vector<T>& values) {
  std::vector<T> arranged(values.size());
  for (size_t i = 0; i < values.size(); ++i) arranged[permutation[i]] = values[i];
  return arranged;
}

/// Of places [1, C, H, W], if there is no padding and each axis has a pitch.
std::optional<Image> image_of(const Tensor& places);

/// A Copy that reads these from a buffer of that size, with lists as short as it can find.
Copy copy_of(const Indices& indices, int64_t size);  // copy_loops.cpp

/// The shortest cycle that a list goes through, and its entries for one round.
template <class T>
std::pair<Cycle, std::vector<T>> cycle_of(const std::vector<T>& list) {
  const int64_t size = std::ssize(list);
  int64_t run = size;
  for (int64_t i = 1; i < size; ++i) run = list[i] == list[i - 1] ? run : std::gcd(run, i);
  int64_t period = run;
  while (size % period != 0 || !std::equal(list.begin() + period, list.end(), list.begin()))
    period += run;
  std::vector<T> entries;
  for (int64_t i = 0; i < period; i += run) entries.push_back(list[i]);
  return {{run, period / run}, entries};
}

}  // namespace stepgrad::quant::c
