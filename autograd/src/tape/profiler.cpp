#include <stepgrad/autograd/profiler.hpp>

#include <algorithm>

#include "autograd/timed.hpp"
#include "core/fail.hpp"

namespace stepgrad {
namespace {

thread_local Profiler* active = nullptr;

double total_ms(const ProfileRow& row) { return row.forward_ms + row.backward_ms; }

}  // namespace

detail::Timed::Timed(std::string_view op, double ProfileRow::*column) : profiler_(active) {
  if (profiler_ == nullptr) return;
  const std::pair<std::string, std::string> key(current_path() ? *current_path() : "", op);
  ProfileRow& row =
      profiler_->rows_.try_emplace(key, ProfileRow{key.first, key.second}).first->second;
  row.calls += column == &ProfileRow::forward_ms;
  total_ = &(row.*column);
  active = nullptr;
  start_ = std::chrono::steady_clock::now();
}

detail::Timed::~Timed() {
  if (profiler_ == nullptr) return;
  *total_ +=
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start_).count();
  active = profiler_;
}

Profiler::Profiler() : outer_(std::exchange(active, this)) {}

Profiler::~Profiler() { active = outer_; }

std::vector<ProfileRow> Profiler::rows() const {
  std::vector<ProfileRow> list;
  list.reserve(rows_.size());
  for (const auto& entry : rows_) list.push_back(entry.second);
  std::ranges::stable_sort(list, std::greater(), total_ms);
  return list;
}

std::string to_string(const Profiler& profiler) {
  const std::vector<ProfileRow> rows = profiler.rows();
  size_t width = std::string_view("layer").size();
  double total = 0;
  for (const ProfileRow& row : rows) {
    width = std::max(width, row.layer.size());
    total += total_ms(row);
  }
  std::string text = fmt::format("{:{}}  {:20} {:>7} {:>11} {:>12} {:>6}\n", "layer", width, "op",
                                 "calls", "forward ms", "backward ms", "share");
  for (const ProfileRow& row : rows) {
    text += fmt::format("{:{}}  {:20} {:7} {:11.2f} {:12.2f} {:5.1f}%\n", row.layer, width, row.op,
                        row.calls, row.forward_ms, row.backward_ms, 100 * total_ms(row) / total);
  }
  return text;
}

}  // namespace stepgrad
