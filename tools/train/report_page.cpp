#include "train/report_page.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

using stepgrad::quant::QuanterReport;

namespace train {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --ink: #2b6cb0; --rule: #8884; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
table { border-collapse: collapse; }
th, td { padding: .25rem .6rem; text-align: left; border-bottom: 1px solid var(--rule); }
.number { text-align: right; font-variant-numeric: tabular-nums; }
.wide { overflow-x: auto; white-space: nowrap; }
.wide svg { display: block; background: #8882; }
td { overflow-wrap: anywhere; }
.curves { display: flex; flex-wrap: wrap; gap: 1rem; }
.curves svg { flex: 1 1 22rem; max-width: 35rem; }
svg text { fill: currentColor; font-size: 12px; }
svg line { stroke: var(--rule); }
polyline { fill: none; stroke: var(--ink); stroke-width: 1.5; }
path { fill: var(--ink); }
)";

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : text) {
    const bool special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    safe += special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return safe;
}

// The means of at most 200 stretches of steps, from 0 up.
std::string curve(std::string_view name, const std::vector<float>& values, double top) {
  constexpr double kLeft = 44;
  constexpr double kWidth = 420;
  constexpr double kBottom = 210;
  constexpr double kHeight = 180;
  std::string svg = fmt::format(
      R"(<svg viewBox="0 0 480 240" role="img" aria-label="{0}"><text x="{1}" y="16">{0}</text>)",
      name, kLeft);
  for (int tick = 0; tick <= 4; ++tick) {
    svg += fmt::format(
        R"(<line x1="{0}" x2="{1}" y1="{2}" y2="{2}"/><text x="{3}" y="{4}" text-anchor="end">{5:.3g}</text>)",
        kLeft, kLeft + kWidth, kBottom - kHeight * tick / 4, kLeft - 6,
        kBottom + 4 - kHeight * tick / 4, top * tick / 4);
  }
  svg += "<polyline points=\"";
  const int64_t steps = std::ssize(values);
  const int64_t points = std::min<int64_t>(steps, 200);
  for (int64_t i = 0; i < points; ++i) {
    const int64_t begin = steps * i / points;
    const int64_t end = steps * (i + 1) / points;
    const double mean = std::accumulate(values.begin() + begin, values.begin() + end, 0.0) /
                        static_cast<double>(end - begin);
    svg += fmt::format("{:.1f},{:.1f} ",
                       kLeft + kWidth * static_cast<double>(end) / static_cast<double>(steps),
                       kBottom - kHeight * mean / top);
  }
  return svg +
         fmt::format(
             R"("/><text x="{}" y="228">0</text><text x="{}" y="228" text-anchor="end">step {}</text></svg>)",
             kLeft, kLeft + kWidth, steps);
}

// Heights are square roots, or the many zeros behind a ReLU would flatten all else.
std::string histogram(const std::vector<int64_t>& counts) {
  const double most = static_cast<double>(std::max<int64_t>(std::ranges::max(counts), 1));
  std::string bars;
  for (size_t code = 0; code < counts.size(); ++code) {
    const double width = counts.size() > 64 ? 1 : 0.85;
    bars += fmt::format("M{} 100h{}v-{:.1f}h-{}z", code, width,
                        100 * std::sqrt(static_cast<double>(counts[code]) / most), width);
  }
  return fmt::format(
      R"(<svg width="192" height="36" viewBox="0 0 {} 100" preserveAspectRatio="none" role="img" aria-label="histogram"><path d="{}"/></svg>)",
      counts.size(), bars);
}

std::string table_row(const QuanterReport& row) {
  std::string cells =
      fmt::format("<tr><td>{}<td>{}<td>{} {}", escaped(row.layer), escaped(row.slot),
                  to_string(row.format), to_string(row.granularity));
  for (const std::string& number :
       {fmt::format("{:.3g}", row.step), fmt::format("{:.2f}%", 100 * row.clipped),
        fmt::format("{:.1f}", row.snr_db), fmt::format("{:.1f}", row.layer_snr_db),
        std::to_string(row.bytes)}) {
    cells += "<td class=number>" + number;
  }
  return cells + "<td>" + histogram(row.histogram) + "\n";
}

}  // namespace

std::string report_page(const Summary& summary, const History& history,
                        const stepgrad::quant::Report& report) {
  std::string page = fmt::format(
      "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
      "<meta name=viewport content=\"width=device-width, initial-scale=1\">\n"
      "<title>{0}</title><style>{1}</style>\n<h1>{0}</h1>\n<table>\n",
      escaped(summary.title), kStyle);
  for (const auto& row : summary.results)
    page += fmt::format("<tr><th>{}<td>{}\n", escaped(row.at(0)), escaped(row.at(1)));
  const double worst =
      history.loss.empty() ? 1 : std::max(std::ceil(std::ranges::max(history.loss)), 1.0F);
  page += "</table>\n<h2>Training</h2>\n<div class=curves>" + curve("loss", history.loss, worst);
  if (std::ranges::none_of(history.accuracy, [](float percent) { return std::isnan(percent); }))
    page += curve("accuracy on the training batches, %", history.accuracy, 100);
  page += "</div>\n";
  if (report.quanters.empty()) return page;

  page += "<h2>Quanters</h2>\n<p>Measured on one batch of test " + escaped(summary.sample_noun);
  page +=
      ". SNR compares a quanter's output "
      "with its input, and layer SNR the layer's output with that of the same model in float. A "
      "histogram runs from the lowest code to the highest, on a square-root scale.\n"
      "<div class=wide><table>\n<tr><th>layer<th>quanter<th>format<th class=number>step"
      "<th class=number>clipped<th class=number>SNR, dB<th class=number>layer SNR, dB"
      "<th class=number>bytes<th>codes\n";
  for (const QuanterReport& row : report.quanters) page += table_row(row);
  page += "</table></div>\n<h2>Parameters in float</h2>\n";
  if (report.float_layers.empty()) return page + "<p>Only biases.\n";
  page += "<table>\n<tr><th>layer<th>type<th class=number>bytes\n";
  for (const auto& row : report.float_layers) {
    page += fmt::format("<tr><td>{}<td>{}<td class=number>{}\n", escaped(row.layer),
                        escaped(row.type), row.bytes);
  }
  return page + "</table>\n";
}

}  // namespace train
