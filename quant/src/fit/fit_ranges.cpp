// An observer weighs all of an activation's errors alike. Here a range is judged by what is left of
// its errors behind the next product, so that values which a table or a small weight ignores no
// longer stretch it.
#include <algorithm>
#include <cmath>
#include <map>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/quant/fit.hpp>

#include "fit/commit.hpp"
#include "fit/grid_offer.hpp"
#include "fit/replay.hpp"
#include "quanters/ranges.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

constexpr std::string_view kFitRanges = "fit_ranges";
// The factors by which an end moves. Before a ReLU or a swish, the lower one has far to go.
constexpr float kUpperMove = 0.8F;
constexpr float kLowerMove = 0.6F;
constexpr int kMostMoves = 16;
// A move must leave at most this share of the error, or it may only suit these very samples.
constexpr double kClearGain = 0.97;
// The search goes on past an error of up to so many times the least.
constexpr double kBearableLoss = 1.4;
// The floats of the results that one range is judged on; further batches are left out.
constexpr int64_t kMostWanted = int64_t{1} << 26;

bool quantizes_an_activation(const Recording::Call& call) {
  return call.quanter != nullptr && !call.quanter->site().weight_shape;
}

constexpr RecordingLimit kFitRangesLimit{
    .bytes = int64_t{1} << 29, .is_pause = quantizes_an_activation, .replays = 3};

// Where the errors of a quanter's call are judged: behind the first product that they reach, with
// its epilogue, on all values that they have changed and that are still needed.
struct Horizon {
  Horizon(const Recording& recording, int call) : end(call + 1) {
    std::vector<int> changed = {recording.calls[call].output};
    bool behind_product = false;
    int last_product = recording.size() - 1;
    while (last_product > call && !recording.is_product(last_product)) --last_product;
    for (; end < recording.size(); ++end) {
      const Recording::Call& next = recording.calls[end];
      const bool is_changed = std::ranges::find_first_of(next.inputs, changed) != next.inputs.end();
      if (behind_product && (!is_changed || recording.is_product(end))) break;
      // A final softmax or sigmoid would hide the errors of all samples that it is sure of.
      if (behind_product && end > last_product) {
        const std::optional<Stage> stage = recording.traits(end).stage;
        if (!stage || stage == Stage::Function) break;
      }
      if (!is_changed) continue;
      behind_product = behind_product || recording.is_product(end);
      changed.push_back(next.output);
    }
    for (const int id : changed) {
      const Recording::Value& value = recording.values[id];
      const bool needed =
          value.is_output || (!value.readers.empty() && value.readers.back() >= end);
      if (needed && value.type.dtype() == DType::Float32) values.push_back(id);
    }
  }

  int end;
  std::vector<int> values;
};

class RangeSearch {
 public:
  explicit RangeSearch(const Quanter& quanter) : quanter_(quanter) {}

  // The replay waits at the quanter's call.
  void add(const Replay& replay, int call) {
    if (floats_ > kMostWanted) return;
    Case added{replay, Horizon(replay.recording(), call), {}};
    Replay reference = replay;
    reference.run_to(added.horizon.end);
    powers_.resize(std::max(powers_.size(), added.horizon.values.size()));
    for (size_t i = 0; i < added.horizon.values.size(); ++i) {
      const Tensor& y = added.wanted.emplace_back(reference[added.horizon.values[i]]);
      powers_[i] += mean(y * y).item();
      floats_ += y.numel();
    }
    cases_.push_back(std::move(added));
  }

  // Each end in turn moves inwards, or else outwards; nothing if none has moved.
  std::optional<Interval> best() {
    const Range reach = reach_of(quanter_.grid());
    range_ = {static_cast<float>(reach.min.item()), static_cast<float>(reach.max.item())};
    const double before = least_ = error_on(range_);
    if (quanter_.spec().offset == Offset::None) {
      move_either_way(kUpperMove, kUpperMove);
    } else {
      // The error at one end can hide a gain at the other.
      const auto move_lower = [&] { return range_.low < 0 && move_either_way(kLowerMove, 1); };
      move_lower();
      while (move_either_way(1, kUpperMove) && move_lower()) {
      }
      if (least_ < before) move_either_way(1, std::sqrt(kUpperMove));
    }
    return least_ < before ? std::optional(range_) : std::nullopt;
  }

  Grid grid_for(Interval range) const {
    return covering(quanter_.spec(), {full({}, range.low), full({}, range.high)});
  }

 private:
  struct Case {
    Replay replay;
    Horizon horizon;
    Tensors wanted;
  };

  bool move_either_way(float low, float high) {
    return move_by(low, high) || move_by(1 / low, 1 / high);
  }

  // Multiplies the ends by these factors again and again, and says whether that has paid. It goes
  // on past one loss, which may only come from where the codes happen to fall.
  bool move_by(float low, float high) {
    const double before = least_;
    Interval tried = range_;
    for (int moves = 0, misses = 0; moves < kMostMoves && misses < 2; ++moves) {
      tried = {tried.low * low, tried.high * high};
      const double error = error_on(tried);
      if (error < kClearGain * least_) {
        range_ = tried;
        least_ = error;
        misses = 0;
      } else if (error < kBearableLoss * least_) {
        ++misses;
      } else {
        break;
      }
    }
    return least_ < before;
  }

  // Each value's squared error counts in units of its own mean square.
  double error_on(Interval range) const {
    Variant variant;
    variant.grids[&quanter_] = grid_for(range);
    double total = 0;
    for (const Case& each : cases_) {
      Replay trial = each.replay.as(variant);
      trial.run_to(each.horizon.end);
      for (size_t i = 0; i < each.wanted.size(); ++i) {
        const Tensor error = trial[each.horizon.values[i]] - each.wanted[i];
        if (powers_[i] > 0) total += sum(error * error).item() / powers_[i];
      }
    }
    return total;
  }

  const Quanter& quanter_;
  std::vector<Case> cases_;
  std::vector<double> powers_;
  int64_t floats_ = 0;
  Interval range_{};  // The best so far, and its error.
  double least_ = 0;
};

// By quanter, in the order of their first calls: its call in each recording, if it has just one.
using Calls = std::vector<std::pair<Quanter*, std::vector<int>>>;

Calls single_calls(const std::vector<Recording>& recordings) {
  Calls found;
  for (const Recording::Call& call : recordings[0].calls) {
    if (quantizes_an_activation(call)) found.push_back({call.quanter, {}});
  }
  for (const Recording& recording : recordings) {
    std::multimap<const Quanter*, int> calls;
    for (int index = 0; index < recording.size(); ++index)
      calls.emplace(recording.calls[index].quanter, index);
    int latest = -1;
    std::erase_if(found, [&](const auto& entry) {
      if (calls.count(entry.first) != 1 || calls.find(entry.first)->second < latest) return true;
      latest = calls.find(entry.first)->second;
      return false;
    });
    for (auto& entry : found) entry.second.push_back(calls.find(entry.first)->second);
  }
  return found;
}

}  // namespace

void fit_ranges(nn::Layer& model, const std::function<void()>& run) {
  expect_calibrated(model, kFitRanges);
  change_whole(model, [&] {
    const std::vector<Recording> recordings = record(kFitRanges, model, run, kFitRangesLimit);
    const Variant unchanged;
    std::vector<Replay> replays = replays_of(recordings, unchanged);
    for (const auto& [quanter, calls] : single_calls(recordings)) {
      const Spec& spec = quanter->spec();
      if (!takes_grids(*quanter) || spec.granularity != per_tensor() || !spec.format.is_integer())
        continue;
      RangeSearch search(*quanter);
      for (size_t i = 0; i < replays.size(); ++i) {
        replays[i].run_to(calls[i]);
        search.add(replays[i], calls[i]);
      }
      if (const std::optional<Interval> range = search.best())
        offer_grid(*quanter, search.grid_for(*range), tensor({range->low, range->high}));
    }
  });
}

}  // namespace stepgrad::quant
