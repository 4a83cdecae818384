#include "train/report_charts.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "train/report_text.hpp"

namespace train {
namespace {

struct Point {
  double x;
  double y;
};

// From `first` to `last` in steps of 1, 2 or 5 times a power of ten.
struct Ticks {
  Ticks(double low, double high) {
    const double span = high > low ? high - low : std::max(std::abs(high), 1.0) / 10;
    const double power = std::pow(10, std::floor(std::log10(span / 5)));
    const double factor = span / 5 / power;
    step = power * (factor <= 1 ? 1 : factor <= 2 ? 2 : factor <= 5 ? 5 : 10);
    first = std::floor(low / step) * step;
    count = std::max(1, static_cast<int>(std::ceil((high - first) / step)));
  }
  double at(int tick) const { return first + step * tick; }

  double step = 0;
  double first = 0;
  int count = 0;  // Of the steps.
};

struct Chart {
  std::string name;
  std::string unit;  // Of x.
  std::vector<Point> points;
  std::vector<double> shown = {};  // More values that the y axis must cover.
  std::optional<double> in_float = {};
};

std::string drawn(Chart chart) {
  constexpr double kLeft = 52;
  constexpr double kRight = 392;
  constexpr double kTop = 30;
  constexpr double kBottom = 200;
  constexpr size_t kMostDots = 40;
  std::erase_if(chart.points, [](Point point) { return !std::isfinite(point.y); });
  if (chart.points.empty()) return {};
  if (chart.in_float && !std::isfinite(*chart.in_float)) chart.in_float.reset();
  if (chart.in_float) chart.shown.push_back(*chart.in_float);
  for (const Point point : chart.points) chart.shown.push_back(point.y);
  const Ticks ticks(std::ranges::min(chart.shown), std::ranges::max(chart.shown));
  const auto y_of = [&](double value) {
    return kBottom - (kBottom - kTop) * (value - ticks.first) / (ticks.step * ticks.count);
  };
  const double first = chart.points.front().x;
  const double last = chart.points.back().x;

  std::string svg = fmt::format(
      R"(<svg viewBox="0 0 400 226" role="img" aria-label="{0}"><text x="{1}" y="14">{0}</text>)",
      escaped(chart.name), kLeft);
  const auto level = [&](double value, std::string_view kind) {
    svg += fmt::format(R"(<line class="{0}" x1="{1}" x2="{2}" y1="{3:.1f}" y2="{3:.1f}"/>)", kind,
                       kLeft, kRight, y_of(value));
  };
  const auto ending_at = [&](double x, double y, const std::string& text) {
    svg += fmt::format(R"(<text x="{}" y="{:.1f}" text-anchor="end">{}</text>)", x, y, text);
  };
  for (int tick = 0; tick <= ticks.count; ++tick) {
    level(ticks.at(tick), "tick");
    ending_at(kLeft - 6, y_of(ticks.at(tick)) + 4, fmt::format("{:.5g}", ticks.at(tick)));
  }
  if (chart.in_float) {
    level(*chart.in_float, "level");
    ending_at(kRight, 14, fmt::format("dashed: float, {:.4g}", *chart.in_float));
  }
  svg += fmt::format(R"(<text x="{}" y="220">{:.0f}</text>)", kLeft, first);
  ending_at(kRight, 220, fmt::format("{} {:.0f}", chart.unit, last));

  std::string line;
  for (const Point point : chart.points) {
    const double x = kLeft + (kRight - kLeft) * (point.x - first) / std::max(last - first, 1.0);
    line += fmt::format("{:.1f},{:.1f} ", x, y_of(point.y));
    if (chart.points.size() <= kMostDots)
      svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"/>)", x, y_of(point.y));
  }
  return svg + fmt::format(R"(<polyline points="{}"/></svg>)", line);
}

}  // namespace

// Each point is the mean of one of at most 200 stretches of steps.
std::string step_chart(std::string_view name, const std::vector<float>& values) {
  const int64_t steps = std::ssize(values);
  std::vector<Point> points(std::min<int64_t>(steps, 200));
  for (int64_t i = 0; i < std::ssize(points); ++i) {
    const int64_t begin = steps * i / std::ssize(points);
    const int64_t end = steps * (i + 1) / std::ssize(points);
    const double total = std::accumulate(values.begin() + begin, values.begin() + end, 0.0);
    points[i] = {static_cast<double>(i == 0 ? 1 : end), total / static_cast<double>(end - begin)};
  }
  return drawn({std::string(name), "step", points, {0}});
}

std::string test_chart(const TestCurve& curve) {
  std::vector<Point> points;
  if (curve.start) points.push_back({0, *curve.start});
  for (size_t epoch = 1; epoch <= curve.scores.size(); ++epoch)
    points.push_back({static_cast<double>(epoch), curve.scores[epoch - 1]});
  if (points.size() < 2) return {};
  return drawn({"test " + curve.measure, "epoch", points, {}, curve.in_float});
}

// Heights are square roots, or the many zeros behind a ReLU would flatten all else.
std::string histogram(const std::vector<int64_t>& counts) {
  const double most = static_cast<double>(std::max<int64_t>(std::ranges::max(counts), 1));
  const double width = counts.size() > 64 ? 1 : 0.85;
  std::string bars;
  for (size_t code = 0; code < counts.size(); ++code) {
    if (counts[code] == 0) continue;
    bars +=
        fmt::format("M{} 100h{}v-{:.0f}h-{}z", code, width,
                    std::ceil(100 * std::sqrt(static_cast<double>(counts[code]) / most)), width);
  }
  return fmt::format(
      R"(<svg width="128" height="28" viewBox="0 0 {} 100" preserveAspectRatio="none" role="img" aria-label="histogram"><path d="{}"/></svg>)",
      counts.size(), bars);
}

std::string confusion_matrix(const Answers& answers) {
  const size_t classes = answers.classes.size();
  std::vector<std::vector<int64_t>> counts(classes, std::vector<int64_t>(classes));
  for (size_t i = 0; i < answers.expected.size(); ++i)
    ++counts.at(answers.expected[i]).at(answers.given.at(i));

  // Names that would widen their columns stand upright.
  const bool upright =
      std::ranges::any_of(answers.classes, [](auto& name) { return name.size() > 3; });
  std::string table = fmt::format("<div class=wide><table class=\"matrix{}\">\n<tr><td>",
                                  upright ? " upright" : "");
  const auto heading = [&](size_t index, std::string_view scope) {
    return fmt::format("<th scope={0} title=\"{1}\"><span>{1}</span>", scope,
                       escaped(answers.classes[index]));
  };
  for (size_t column = 0; column < classes; ++column) table += heading(column, "col");
  for (size_t row = 0; row < classes; ++row) {
    table += "\n<tr>" + heading(row, "row");
    const auto all = std::accumulate(counts[row].begin(), counts[row].end(), 0.0);
    for (size_t column = 0; column < classes; ++column) {
      const int64_t count = counts[row][column];
      table += count == 0 ? "<td>"
                          : fmt::format(R"(<td class={} style="--shade:{:.2f}">{})",
                                        row == column ? "hit" : "miss",
                                        0.6 * std::sqrt(static_cast<double>(count) / all), count);
    }
  }
  return table + "\n</table></div>\n";
}

}  // namespace train
