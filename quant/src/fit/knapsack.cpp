// List by list, it keeps those choices so far that no smaller one comes close to.
#include "fit/knapsack.hpp"

#include <algorithm>
#include <tuple>

namespace stepgrad::quant {
namespace {

struct Choice {
  Option total;
  size_t before = 0;  // Among the choices for the lists before.
  size_t pick = 0;
};

}  // namespace

std::vector<size_t> best_within(const std::vector<std::vector<Option>>& lists, int64_t max_bytes) {
  const double close = 1 - 0.01 / static_cast<double>(lists.size() + 1);
  std::vector<std::vector<Choice>> fronts = {{Choice()}};
  for (const std::vector<Option>& list : lists) {
    std::vector<Choice> all;
    for (size_t before = 0; before < fronts.back().size(); ++before) {
      const Option& so_far = fronts.back()[before].total;
      for (size_t pick = 0; pick < list.size(); ++pick) {
        const Option total{so_far.bytes + list[pick].bytes, so_far.error + list[pick].error};
        if (total.bytes <= max_bytes) all.push_back({total, before, pick});
      }
    }
    std::ranges::stable_sort(all, {}, [](const Choice& choice) {
      return std::tie(choice.total.bytes, choice.total.error);
    });
    std::vector<Choice>& front = fronts.emplace_back();
    for (const Choice& choice : all) {
      if (front.empty() || choice.total.error < close * front.back().total.error)
        front.push_back(choice);
    }
  }
  std::vector<size_t> picks(lists.size());
  size_t at = fronts.back().size() - 1;
  for (size_t index = lists.size(); index > 0; --index) {
    picks[index - 1] = fronts[index][at].pick;
    at = fronts[index][at].before;
  }
  return picks;
}

}  // namespace stepgrad::quant
