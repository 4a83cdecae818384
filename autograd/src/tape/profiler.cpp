#include <stepgrad/autograd/profiler.hpp>

#include <algorithm>

#include "autograd/timed.hpp"
#include "core/fail.hpp"
#include "core/text_table.hpp"

namespace stepgrad {
namespace {

thread_local Profiler* active = nullptr;

double total_ms(const ProfileRow& row) { return row.forward_ms + row.backward_ms; }

}  // namespace

detail::Timed::Timed(std::string_view op, double ProfileRow::*column) : profiler_(active) {
  if (profiler_ == nullptr) return;
  const std::pair<std::string, std::string> key(current_path_text(), op);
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
  double total = 0;
  for (const ProfileRow& row : rows) total += total_ms(row);
  detail::TextRows table = {{"layer", "op", "calls", "forward ms", "backward ms", "share"}};
  for (const ProfileRow& row : rows) {
    table.push_back({row.layer, row.op, std::to_string(row.calls),
                     fmt::format("{:.2f}", row.forward_ms), fmt::format("{:.2f}", row.backward_ms),
                     fmt::format("{:.1f}%", 100 * total_ms(row) / total)});
  }
  using enum detail::Align;
  return detail::text_table(table, {Left, Left, Right, Right, Right, Right});
}

}  // namespace stepgrad
