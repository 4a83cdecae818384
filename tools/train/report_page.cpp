#include "train/report_page.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "train/report_charts.hpp"
#include "train/report_text.hpp"

using stepgrad::quant::KernelInfo;
using stepgrad::quant::QuanterReport;
using stepgrad::quant::Report;

namespace train {
namespace {

constexpr size_t kMostClassesInMatrix = 24;
constexpr size_t kOpenRows = 12;

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --ink: #3b82d0; --warm: #dd6b20; --rule: #8884; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; }
h1, p, pre { overflow-wrap: anywhere; }
h2 { font-size: 1.2rem; margin-top: 2rem; }
p { max-width: 48rem; }
pre { white-space: pre-wrap; background: #8882; padding: .6rem .8rem; user-select: all; }
.warning { font-weight: bold; border-left: .3rem solid var(--warm); padding: .4rem .8rem; }
summary { cursor: pointer; padding: .4rem .5rem; }
table { border-collapse: collapse; }
th, td { padding: .25rem .5rem; text-align: left; border-bottom: 1px solid var(--rule); }
th { vertical-align: bottom; }
.number { text-align: right; font-variant-numeric: tabular-nums; }
.results { margin: 1rem 0; }
.results th { vertical-align: top; }
.results td:not(.number) { overflow-wrap: anywhere; }
.wide { overflow-x: auto; }
.wide th, .wide td { white-space: nowrap; }
.wide tr > :first-child { position: sticky; left: 0; background: Canvas; }
.wide td.name { white-space: normal; overflow-wrap: anywhere; min-width: min(12rem, 42vw); }
.wide svg { display: block; background: #8882; }
.bar { display: flex; width: 10rem; height: .8rem; }
.weight { background: var(--ink); }
.input { background: var(--warm); }
.key { display: inline-block; width: .7rem; height: .7rem; margin-right: .3rem; }
.curves { display: flex; flex-wrap: wrap; gap: 1rem; }
.curves svg { flex: 1 1 20rem; max-width: 30rem; }
svg text { fill: currentColor; font-size: 12px; }
.tick { stroke: var(--rule); }
.level { stroke: var(--warm); stroke-width: 1.5; stroke-dasharray: 6 4; }
polyline { fill: none; stroke: var(--ink); stroke-width: 1.5; }
path, circle { fill: var(--ink); }
.matrix { font-size: 13px; }
.matrix th, .matrix td { padding: .2rem; min-width: 1.1rem; text-align: center; border: 1px solid #8882; }
.matrix th { font-weight: normal; }
.matrix span { display: inline-block; max-inline-size: min(12rem, 26vw); vertical-align: bottom;
  overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
.matrix [scope=row] { text-align: right; }
.upright [scope=col] span { writing-mode: vertical-rl; }
.hit { background: rgb(59 130 208 / var(--shade)); }
.miss { background: rgb(221 107 32 / var(--shade)); }
@media (max-width: 30rem) { .wide { font-size: 13px; } th, td { padding: .25rem .3rem; } .bar { width: 6rem; } }
)";

// These make cells.

std::string name(const std::string& text) {
  return "<td class=name>" + (text.empty() ? "(the model)" : escaped(text));
}
std::string word(const std::string& text) { return "<td>" + escaped(text); }
std::string number(const std::string& text) { return "<td class=number>" + escaped(text); }
std::string number(int64_t count) { return number(count == 0 ? "" : std::to_string(count)); }
std::string decibels(double snr) {
  return number(std::isinf(snr) && snr > 0 ? "exact" : fmt::format("{:.1f}", snr));
}
std::string percent(double value) {
  return number(value > 0 && value < 0.05 ? "<0.1%" : fmt::format("{:.1f}%", value));
}

// A table of any width, whose rows after the first few are folded away.
std::string table(std::string_view headings, const std::vector<std::string>& rows) {
  const auto part = [&](size_t begin, size_t end) {
    std::string html = fmt::format("<div class=wide><table>\n<tr>{}\n", headings);
    for (size_t row = begin; row < end; ++row) html += "<tr>" + rows[row] + "\n";
    return html + "</table></div>\n";
  };
  if (rows.size() <= 2 * kOpenRows) return part(0, rows.size());
  return fmt::format("{}<details><summary>{} more</summary>\n{}</details>\n", part(0, kOpenRows),
                     rows.size() - kOpenRows, part(kOpenRows, rows.size()));
}

// These make sections.

std::string results(const Summary& summary) {
  std::string html;
  if (!summary.command.empty()) html += "<pre>" + escaped(shell_line(summary.command)) + "</pre>\n";
  if (!summary.comparison.empty()) {
    html += "<table class=results>\n<tr><td><th class=number>float<th class=number>quantized\n";
    for (const auto& row : summary.comparison)
      html += "<tr><th>" + escaped(row.at(0)) + number(row.at(1)) + number(row.at(2)) + "\n";
    html += "</table>\n";
  }
  if (!summary.results.empty()) {
    html += "<table class=results>\n";
    for (const auto& row : summary.results)
      html += "<tr><th>" + escaped(row.at(0)) + word(row.at(1)) + "\n";
    html += "</table>\n";
  }
  return html;
}

std::string advice(const Advice& advice) {
  std::string html;
  if (!advice.warning.empty()) html = "<p class=warning>" + escaped(advice.warning) + "</p>\n";
  if (!advice.text.empty()) html += "<h2>What to try</h2>\n<p>" + escaped(advice.text) + "</p>\n";
  return advice.flags.empty() ? html : html + "<pre>" + escaped(advice.flags) + "</pre>\n";
}

std::string training(const TestCurve& test, const History& history) {
  if (history.loss.empty()) return {};
  return "<h2>Training</h2>\n<div class=curves>" + test_chart(test) +
         step_chart("loss", history.loss) +
         step_chart("accuracy on the training batches, %", history.accuracy) + "</div>\n";
}

std::string cost_row(const LayerCost& layer, double largest_share) {
  const auto bits = [](const QuanterCost& cost) {
    return cost.bits == 0 ? "-" : std::to_string(cost.bits);
  };
  const std::string bar = fmt::format(
      R"(<td><div class=bar><i class=weight style="width:{:.1f}%"></i><i class=input style="width:{:.1f}%"></i></div>)",
      100 * layer.weight.share / largest_share, 100 * layer.input.share / largest_share);
  return name(layer.layer) + percent(100 * layer.share()) +
         (layer.changed_answers ? percent(*layer.changed_answers) : decibels(layer.snr_db)) + bar +
         number(bits(layer.weight) + "/" + bits(layer.input)) +
         number(layer.bytes_at(layer.weight.bits)) + number(layer.bytes_at(8));
}

std::string layer_costs(const Summary& summary, bool trained) {
  const LayerCosts& costs = summary.costs;
  if (costs.layers.empty()) return {};
  const std::string moved =
      costs.changed_answers ? "the lead of the {} answer over the runner-up" : "the {} outputs";
  std::string html = fmt::format("<h2>What each layer costs</h2>\n<p>Estimated on {} test {}",
                                 costs.samples, escaped(summary.sample_noun));
  if (costs.baseline == Baseline::FloatModel) {
    html += fmt::format("{}: how far rounding one layer alone moves {}.",
                        trained ? ", before training" : "",
                        fmt::format(fmt::runtime(moved), "float model's"));
    if (trained) html += " Training usually makes up for a part of these errors.";
  } else {
    html += fmt::format(
        ": how far noise as large as a layer's rounding error moves {}. Its weights were trained "
        "for their grids, so there is no float model to compare with.",
        fmt::format(fmt::runtime(moved), "trained model's"));
  }
  std::vector<std::string> rows(costs.layers.size());
  std::ranges::transform(costs.layers, rows.begin(), [&](const LayerCost& layer) {
    return cost_row(layer, costs.layers.front().share());
  });
  return html + "</p>\n" +
         table(fmt::format("<th>layer<th class=number>share of<br>the error<th class=number>{}"
                           "<th><i class=\"key weight\"></i>weight <i class=\"key input\"></i>input"
                           "<th class=number>bits<th class=number>weight<br>bytes"
                           "<th class=number>at<br>8&nbsp;bits",
                           costs.changed_answers ? "answers<br>changed" : "SNR,<br>dB"),
               rows);
}

// For many classes: the pairs that occur most often.
std::string commonest_mistakes(const Answers& answers) {
  std::map<std::pair<int64_t, int64_t>, int64_t> counts;
  for (size_t i = 0; i < answers.expected.size(); ++i) {
    if (answers.expected[i] != answers.given.at(i))
      ++counts[{answers.expected[i], answers.given[i]}];
  }
  std::multimap<int64_t, std::pair<int64_t, int64_t>, std::greater<>> ranked;
  for (const auto& [pair, count] : counts) ranked.emplace(count, pair);
  std::vector<std::string> rows;
  for (const auto& [count, pair] : ranked) {
    if (count < 2 || rows.size() == kOpenRows) break;
    rows.push_back(name(answers.classes.at(pair.first)) + name(answers.classes.at(pair.second)) +
                   number(count));
  }
  if (rows.empty()) return {};
  return "<h2>Commonest confusions</h2>\n" +
         table(fmt::format("<th>{}<th>answer<th class=number>times",
                           answers.labelled ? "label" : "float model's answer"),
               rows);
}

std::string confusion(const Summary& summary) {
  const Answers& answers = summary.answers;
  if (answers.classes.empty() || answers.expected.empty()) return {};
  if (answers.classes.size() > kMostClassesInMatrix) return commonest_mistakes(answers);
  return fmt::format(
      "<h2>Confusion matrix</h2>\n<p>The {} test {}, with {} in rows and the saved model's answers "
      "in columns.</p>\n{}",
      answers.expected.size(), escaped(summary.sample_noun),
      answers.labelled ? "their labels" : "the float model's answers", confusion_matrix(answers));
}

std::string left_in_float(const std::vector<KernelInfo>& kernels, const Report& report) {
  std::string html = "<h2>Left in float</h2>\n";
  std::vector<std::string> rows;
  for (const KernelInfo& kernel : kernels) {
    if (kernel.in_float)
      rows.push_back(name(kernel.layer) + word(kernel.kernel) +
                     number(kernel.multiply_accumulates));
  }
  if (!rows.empty()) {
    html += fmt::format("<p>{} of the engine's {} steps:</p>\n", rows.size(), kernels.size()) +
            table("<th>layer<th>kernel<th class=number>multiply-accumulates", rows);
  } else if (!kernels.empty()) {
    html += fmt::format("<p>None of the engine's {} steps.</p>\n", kernels.size());
  }
  if (report.float_layers.empty()) return html + "<p>Of the parameters, only biases.</p>\n";
  rows.clear();
  for (const auto& layer : report.float_layers)
    rows.push_back(name(layer.layer) + word(layer.type) + number(layer.bytes));
  return html +
         "<p>Of the parameters, biases and these. A BatchNorm behind a product folds into its "
         "multipliers and shifts.</p>\n" +
         table("<th>layer<th>type<th class=number>bytes", rows);
}

std::string quanters(const Summary& summary, const Report& report) {
  std::vector<std::string> rows(report.quanters.size());
  std::ranges::transform(report.quanters, rows.begin(), [](const QuanterReport& row) {
    return name(row.layer) + word(row.slot) +
           word(to_string(row.format) + " " + to_string(row.granularity)) +
           number(fmt::format("{:.3g}", row.step)) +
           number(fmt::format("{:.2f}%", 100 * row.clipped)) + decibels(row.snr_db) +
           number(row.bytes) + "<td>" + histogram(row.histogram);
  });
  return fmt::format(
      "<h2>Quanters</h2>\n<p>Measured on one batch of test {}. SNR compares a quanter's output "
      "with its input. A histogram runs from the lowest code to the highest, on a square-root "
      "scale.</p>\n{}",
      escaped(summary.sample_noun),
      table("<th>layer<th>quanter<th>format<th class=number>step<th class=number>clipped"
            "<th class=number>SNR,&nbsp;dB<th class=number>bytes<th>codes",
            rows));
}

}  // namespace

std::string report_page(const Summary& summary, const History& history, const Report& report) {
  std::string page = fmt::format(
      "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
      "<meta name=viewport content=\"width=device-width, initial-scale=1\">\n"
      "<title>{0}</title><style>{1}</style>\n<h1>{0}</h1>\n",
      escaped(summary.title), kStyle);
  page += results(summary) + advice(summary.advice) + training(summary.test_curve, history) +
          layer_costs(summary, history.steps() > 0) + confusion(summary);
  if (report.quanters.empty()) return page;
  return page + left_in_float(summary.kernels, report) + quanters(summary, report);
}

}  // namespace train
