// The proof. A channel's code changes with its sum only at a few crossings, which the engine's own
// arithmetic finds. A line is monotone, so if it is on the right side of level k at the nearest
// sums on either side of that crossing, it is so at every sum. Where it cannot be, it is raised
// until it is never too low, and the most by which it is then too high becomes the guard.
#include "c/forms.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/kernels/chain.hpp"
#include "core/kernels/pooling.hpp"

namespace stepgrad::quant::c {

using namespace detail;

namespace {

struct Point {
  int64_t sum;
  int64_t level;
};

// What a line must do for one channel.
struct Channel {
  Range range;
  double slope;                     // Codes for each unit of the sum.
  std::vector<Point> reached = {};  // The sums nearest to each crossing that have its level,
  std::vector<Point> missed = {};   // and those that do not. Both go by rising level.

  int64_t largest_sum() const { return std::max(-range.least, range.most); }
  // Its code, if it has the same at every sum; `low` is the lowest of the format.
  std::optional<int64_t> only_code(int low) const {
    const int64_t top = reached.empty() ? low : reached.back().level;
    return missed.empty() || missed.front().level > top ? std::optional(top) : std::nullopt;
  }
  // About the farthest that its codes would go from 0 without the clamp, if it has several.
  double reach() const {
    const auto code_at = [&](int64_t sum) {
      return std::abs(static_cast<double>(sum - reached.back().sum) * slope +
                      static_cast<double>(reached.back().level));
    };
    return std::max(code_at(range.least), code_at(range.most)) + 2;
  }
};

// The slopes that are tried differ from the true one by up to this factor.
constexpr double kLeeway = 1.1;

// Fits lines of one form, whose `wide`, `lift` and `shift` are set.
class LineFitter {
 public:
  explicit LineFitter(Requantizer& form)
      : form_(form), dropped_(form.wide ? 32 - form.lift : 0), one_(int64_t{1} << form.shift) {}

  // Adds a channel's line and widens the guard as far as that needs; false if it would overflow.
  bool add(const Channel& channel) {
    if (const std::optional<int64_t> code = channel.only_code(form_.low)) {
      const int64_t just_below_next = (*code + 1) * one_ - 1;
      form_.lines.push_back({0, static_cast<int32_t>(just_below_next)});
      return just_below_next <= INT32_MAX;
    }
    const double nominal = std::ldexp(std::abs(channel.slope), form_.shift + dropped_);
    if (!(nominal * kLeeway < INT32_MAX - 2)) return false;
    const int64_t slope = best_slope(channel, nominal);
    const auto along = [&](int64_t sum) { return sum * slope >> dropped_; };

    int64_t intercept = INT64_MIN;
    for (const auto& [sum, level] : channel.reached)
      intercept = std::max(intercept, level * one_ - along(sum));
    for (const auto& [sum, level] : channel.missed)
      form_.guard = std::max(form_.guard, along(sum) + intercept - level * one_ + 1);
    // The intercept may wrap around, as long as the results do not.
    form_.lines.push_back({static_cast<int32_t>(slope), static_cast<int32_t>(intercept)});
    return std::abs(along(channel.range.least) + intercept) <= INT32_MAX &&
           std::abs(along(channel.range.most) + intercept) <= INT32_MAX;
  }

 private:
  // By how much the best intercept for a slope falls short of keeping the sums apart.
  int64_t overlap(const Channel& channel, int64_t slope) const {
    const auto height = [&](const Point& point) {
      return point.sum * slope - (point.level * one_ << dropped_);
    };
    int64_t lowest = INT64_MAX;
    int64_t highest = INT64_MIN;
    for (const Point& point : channel.reached) lowest = std::min(lowest, height(point));
    for (const Point& point : channel.missed) highest = std::max(highest, height(point));
    return highest - lowest;
  }

  // The overlap is convex in the slope, so bisection finds its minimum.
  int64_t best_slope(const Channel& channel, double nominal) const {
    const int64_t sign = channel.slope < 0 ? -1 : 1;
    const int64_t rounded = std::max<int64_t>(std::llround(nominal), 1);
    if (overlap(channel, sign * rounded) <= -(int64_t{1} << dropped_)) return sign * rounded;
    auto low = std::max<int64_t>(static_cast<int64_t>(nominal / kLeeway), 1);
    auto high = static_cast<int64_t>(nominal * kLeeway) + 1;
    while (low < high) {
      const int64_t middle = std::midpoint(low, high);
      if (overlap(channel, sign * (middle + 1)) < overlap(channel, sign * middle)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return sign * low;
  }

  Requantizer& form_;
  int dropped_;  // The bits of a product that a wide form does not keep.
  int64_t one_;
};

// Lines with as many bits of fraction as all channels have room for.
std::optional<Requantizer> fitted(Requantizer form, bool wide,
                                  const std::vector<Channel>& channels) {
  // A wide product has 32 bits more, and with them level << shift must stay within 64.
  constexpr int kMostWideShift = 22;
  int64_t largest_sum = 1;
  for (const Channel& channel : channels)
    largest_sum = std::max(largest_sum, channel.largest_sum());
  form.wide = wide;
  form.lift = wide ? 31 - static_cast<int>(std::bit_width(static_cast<uint64_t>(largest_sum))) : 0;

  double reach = form.high + 1;
  for (const Channel& channel : channels) {
    if (channel.only_code(form.low)) continue;
    reach = std::max(reach, channel.reach());
    if (wide) reach = std::max(reach, std::ldexp(std::abs(channel.slope), 32 - form.lift));
  }
  const double room = 31 - std::log2(reach * kLeeway + 1);
  if (!(room >= 1)) return std::nullopt;
  form.shift = std::min(static_cast<int>(room), wide ? kMostWideShift : 30);
  LineFitter fitter(form);
  if (!std::ranges::all_of(channels, [&](const Channel& channel) { return fitter.add(channel); }))
    return std::nullopt;
  return form;
}

Requantizer bare_form(const Epilogue& rounding) {
  const auto [low, high] = end_codes(rounding);
  return {.low = low, .high = high, .lattice = *rounding.lattice};
}

Requantizer cheapest(const Requantizer& bare, const std::vector<Channel>& channels,
                     const std::vector<float>& floats) {
  std::optional<Requantizer> narrow = fitted(bare, false, channels);
  if (narrow && narrow->guard == 0) return *narrow;
  std::optional<Requantizer> wide = fitted(bare, true, channels);
  if (wide && wide->guard == 0) return *wide;

  // The float arithmetic takes some 500 instructions, so 1 result in 1000 may need it for free.
  constexpr int kRareBits = 10;
  Requantizer form = bare;
  if (narrow && narrow->guard << kRareBits <= int64_t{1} << narrow->shift) {
    form = *narrow;
  } else if (wide && wide->guard < int64_t{1} << wide->shift) {
    form = *wide;
  } else {
    // Every result is in doubt. The lines only tell max pooling which way they go.
    form.shift = 1;
    form.guard = 2;
    for (const Channel& channel : channels) form.lines.push_back({channel.slope < 0 ? -1 : 1, 0});
  }
  form.floats = floats;
  return form;
}

// Finds the crossings of channels whose codes rise or fall with their sums, by bisecting for one
// level in all channels at once. `value_of` gives the float that the epilogue starts from.
template <class F>
void find_crossings(std::vector<Channel>& channels, const Requantizer& form,
                    const Epilogue& epilogue, const F& value_of) {
  const size_t count = channels.size();
  std::vector<int64_t> sign(count);
  std::vector<Range> rising(count);  // Of the sums times that sign.
  for (size_t c = 0; c < count; ++c) {
    const auto [least, most] = channels[c].range;
    sign[c] = channels[c].slope < 0 ? -1 : 1;
    rising[c] = sign[c] < 0 ? Range{-most, -least} : Range{least, most};
  }
  // Entry i is for channel i % count; the first sum of its level is from `least` to `most`.
  std::vector<Range> open(count * (form.high - form.low));
  const auto level_of = [&](size_t i) { return form.low + 1 + static_cast<int64_t>(i / count); };
  for (size_t i = 0; i < open.size(); ++i)
    open[i] = {rising[i % count].least, rising[i % count].most + 1};
  const auto is_open = [](const Range& range) { return range.least < range.most; };
  const auto middle = [](const Range& range) { return (range.least + range.most) >> 1; };
  std::vector<float> values(open.size());
  while (std::ranges::any_of(open, is_open)) {
    for (size_t i = 0; i < open.size();) {
      for (size_t c = 0; c < count; ++c, ++i)
        values[i] = value_of(c, static_cast<float>(sign[c] * middle(open[i])));
    }
    const std::vector<uint8_t> codes = codes_of(epilogue, values, std::ssize(channels));
    for (size_t i = 0; i < open.size(); ++i) {
      if (!is_open(open[i])) continue;
      if (codes[i] >= level_of(i)) {
        open[i].most = middle(open[i]);
      } else {
        open[i].least = middle(open[i]) + 1;
      }
    }
  }
  for (size_t i = 0; i < open.size(); ++i) {
    const size_t c = i % count;
    const int64_t first = open[i].least;
    if (first <= rising[c].most) channels[c].reached.push_back({sign[c] * first, level_of(i)});
    if (first > rising[c].least) channels[c].missed.push_back({sign[c] * (first - 1), level_of(i)});
  }
}

// The crossings of a join, whose codes need not rise with the sum: each pair is looked at.
template <class F>
Channel join_channel(const Join& join, const Requantizer& form, double slope, const F& sum_of) {
  const Lattice& first = join.first.coding;
  const Lattice& second = join.second.coding;
  constexpr Range kEmpty = {INT64_MAX, INT64_MIN};
  std::vector<Range> by_code(form.high + 1, kEmpty);
  Channel channel{kEmpty, slope};
  for (int a = 0; a <= highest_code(first); ++a) {
    for (int b = 0; b <= highest_code(second); ++b) {
      const int64_t sum = sum_of(a - zero_code(first), b - zero_code(second));
      for (Range* range : {&by_code[join.table[a << code_bits(second) | b]], &channel.range})
        *range = {std::min(range->least, sum), std::max(range->most, sum)};
    }
  }
  for (int level = form.low + 1; level <= form.high; ++level) {
    const std::span all(by_code);
    const int64_t least = std::ranges::min(all.subspan(level), {}, &Range::least).least;
    const int64_t most = std::ranges::max(all.first(level), {}, &Range::most).most;
    if (least != kEmpty.least) channel.reached.push_back({least, level});
    if (most != kEmpty.most) channel.missed.push_back({most, level});
  }
  return channel;
}

}  // namespace

std::vector<uint8_t> codes_of(const Epilogue& epilogue, std::span<const float> values,
                              int64_t channels) {
  std::vector<uint8_t> codes(values.size());
  kernels::chain_forward({epilogue, std::ssize(values) / channels, channels, 0, values.data()},
                         {codes.data(), DType::UInt8});
  const Lattice& lattice = *epilogue.lattice;
  const auto lowest = static_cast<int>(lattice.lowest_level + lattice.zero_point);
  for (uint8_t& code : codes) code = static_cast<uint8_t>(code - lowest);
  return codes;
}

std::pair<int, int> end_codes(const Epilogue& rounding) {
  const Epilogue alone{.low = rounding.low, .high = rounding.high, .lattice = rounding.lattice};
  const std::vector<uint8_t> ends = codes_of(alone, std::vector{-INFINITY, INFINITY});
  return {ends[0], ends[1]};
}

Requantizer product_form(const std::vector<Range>& ranges, const Epilogue& epilogue) {
  std::vector<Channel> channels;
  std::vector<float> floats;
  for (size_t c = 0; c < ranges.size(); ++c) {
    channels.push_back({ranges[c], double{epilogue.scale[c]} / epilogue.lattice->step});
    floats.insert(floats.end(), {epilogue.scale[c], epilogue.shift[c]});
  }
  const Requantizer bare = bare_form(epilogue);
  find_crossings(channels, bare, epilogue, [](size_t /*c*/, float sum) { return sum; });
  return cheapest(bare, channels, floats);
}

Requantizer average_form(const Pooling& pooling, const Epilogue& rounding) {
  const Lattice& input = pooling.coding;
  std::vector<Channel> channels;
  std::vector<float> floats;
  // No window has more terms than its divisor.
  for (const int64_t rows : pooling.rows.divisors) {
    for (const int64_t columns : pooling.columns.divisors) {
      const int64_t count = rows * columns;
      const Range range = {count * static_cast<int64_t>(input.lowest_level),
                           count * static_cast<int64_t>(input.highest_level)};
      channels.push_back(
          {range, input.step / (static_cast<double>(count) * rounding.lattice->step)});
      floats.insert(floats.end(), {static_cast<float>(count), input.step});
    }
  }
  const Requantizer bare = bare_form(rounding);
  find_crossings(channels, bare, rounding, [&](size_t c, float total) {
    return kernels::average_of(total, floats[2 * c], input.step);
  });
  return cheapest(bare, channels, floats);
}

std::optional<Requantizer> join_form(Join& join, const Epilogue& rounding) {
  const Requantizer bare = bare_form(rounding);
  const double first = double{join.first.coding.step} / rounding.lattice->step;
  const double second = double{join.second.coding.step} / rounding.lattice->step;
  Channel channel;
  if (join.multiplies) {
    channel = join_channel(join, bare, first * join.second.coding.step,
                           [](int64_t a, int64_t b) { return a * b; });
  } else {
    // The weights carry the precision, and leave the line's slope just room to be 1 or more.
    const double reach = highest_code(join.first.coding) * std::abs(first) +
                         highest_code(join.second.coding) * std::abs(second) + bare.high + 4;
    constexpr int kFewestBits = 8;
    const double bits = std::floor(31 - std::log2(reach * kLeeway + 1));
    if (!(bits >= kFewestBits)) return std::nullopt;
    join.first.weight = static_cast<int32_t>(std::lround(first * std::exp2(bits)));
    join.second.weight = static_cast<int32_t>(std::lround(second * std::exp2(bits)));
    channel = join_channel(join, bare, std::exp2(-bits), [&](int64_t a, int64_t b) {
      return a * join.first.weight + b * join.second.weight;
    });
  }
  join.table.clear();
  return cheapest(bare, {channel}, {});
}

std::string name_of(const Requantizer& form) {
  if (form.guard >= int64_t{1} << form.shift) return "emulated float";
  return fmt::format("{}-bit{}", form.wide ? 64 : 32, form.guard > 0 ? ", guarded" : "");
}

}  // namespace stepgrad::quant::c
