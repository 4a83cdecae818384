#include "data/for_model/features.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include <stepgrad/autograd/shape.hpp>

#include "core/fail.hpp"
#include "data/for_model/feature_columns.hpp"

using namespace stepgrad;
using detail::fail;

namespace datasets {
namespace {

// Numbers as they come. They take one byte each if they all fit one.
class Numbers {
 public:
  explicit Numbers(DType otherwise) : otherwise_(otherwise) {}

  void add(double value) {
    if (bytes_ && (std::signbit(value) || value > 255 || value != std::trunc(value)))
      bytes_ = false;
    pending_.push_back(value);
    if (pending_.size() == kBlock) flush();
  }
  int64_t bytes() const {
    return std::ssize(blocks_) * static_cast<int64_t>(kBlock * size_of(dtype()));
  }

  Tensor finish(int64_t rows) {
    flush();
    for (Tensor& block : blocks_) block = cast(block, dtype());
    return reshape(concat(std::exchange(blocks_, {})), {rows, -1});
  }

 private:
  static constexpr size_t kBlock = 1 << 16;

  DType dtype() const { return bytes_ ? DType::UInt8 : otherwise_; }
  void flush() {
    blocks_.push_back(cast(tensor(pending_), dtype()));
    pending_.clear();
  }

  DType otherwise_;
  bool bytes_ = true;
  std::vector<double> pending_;
  Tensors blocks_;
};

// Watches for separators of thousands, since "1,234" would be read as 1.234.
class DecimalMarks {
 public:
  explicit DecimalMarks(std::string file) : file_(std::move(file)) {}

  void see(std::string_view cell, int64_t line) {
    const size_t at = cell.find_first_of(".,");
    if (at == cell.npos) return;
    Mark& mark = cell[at] == '.' ? point_ : comma_;
    if (mark.line == 0) mark = {line, std::string(cell)};
    const size_t start = cell.find_first_not_of("+-");
    mark.only_groups = mark.only_groups && cell.size() == at + 4 && at > start && at <= start + 3 &&
                       cell[start] != '0';
  }

  void check(char separator) const {
    const bool both = point_.line > 0 && comma_.line > 0;
    const Mark& doubtful = both && point_.only_groups && !comma_.only_groups ? point_ : comma_;
    if (doubtful.line == 0 || !doubtful.only_groups || (!both && separator != ',')) return;
    fail(
        line_in(file_, doubtful.line),
        "{} may have decimals or a separator of thousands; save the table without such separators, "
        "and with decimal points",
        cited(doubtful.cell));
  }

 private:
  struct Mark {
    int64_t line = 0;  // Where it first stands.
    std::string cell = {};
    bool only_groups = true;  // Whether it always stands where one of thousands could.
  };
  std::string file_;
  Mark point_;
  Mark comma_;
};

// How much a column looks like the labels of so many classes.
int label_likeness(const Tensor& column, int64_t classes) {
  const auto values = cast(column, DType::Float64).read<double>();
  if (std::ranges::any_of(values, [](double value) { return value != std::trunc(value); }))
    return 0;
  const auto [lowest, highest] = std::ranges::minmax(values);
  // Labels that count from 1 are found too, so that the error speaks of them.
  if (lowest < 0 || highest > static_cast<double>(classes)) return 1;
  if (highest == static_cast<double>(classes)) return 2;
  return lowest == 0 && highest == 0 ? 3 : 4;
}

// Gathers the rows below the header.
class FeatureTable {
 public:
  FeatureTable(const std::string& file, FeatureColumns columns, Intake& intake)
      : stored_{file},
        columns_(std::move(columns)),
        intake_(intake),
        features_(intake.model.inputs[0].dtype == DType::Float32 ? DType::Float32 : DType::Float64),
        marks_(file) {
    if (intake.purpose == Purpose::Running) columns_.targets.clear();
    if (columns_.text_labels && !columns_.targets.empty()) stored_.labels.emplace(file, "line");
  }

  void add(const Cells& cells, int64_t line) {
    expect_width(cells, columns_.heading.names.size(), columns_.heading.line, stored_.source, line);
    expect_room(stored_.lines.size(), features_.bytes() + targets_.bytes(), stored_.source, line);
    stored_.lines.push_back(line);
    for (const size_t column : columns_.features) features_.add(value_at(cells, column, line));
    if (stored_.labels) return stored_.labels->add(unescaped(cells[columns_.targets[0]]), line);
    for (const size_t column : columns_.targets) targets_.add(value_at(cells, column, line));
  }

  Stored finish(char separator) {
    marks_.check(separator);
    const int64_t rows = std::ssize(stored_.lines);
    Tensor features = features_.finish(rows);
    if (!stored_.labels && !columns_.targets.empty())
      stored_.targets = {stored_.source, targets_.finish(rows)};
    if (columns_.open_end) {
      const int64_t last = features.size(1) - 1;
      const Tensors ends = {slice(features, 1, 0, 1), slice(features, 1, last)};
      const bool first = labels_come_first(ends);
      stored_.targets = {stored_.source, ends[first ? 0 : 1]};
      features = first ? slice(features, 1, 1) : slice(features, 1, 0, last);
      columns_.features.erase(first ? columns_.features.begin() : columns_.features.end() - 1);
    }
    expect_same_order();
    stored_.inputs = {{stored_.source, features}};
    return std::move(stored_);
  }

 private:
  double value_at(const Cells& cells, size_t column, int64_t line) {
    const std::string_view cell = cells[column];
    const std::optional<double> value = feature_in(cell);
    if (!value || std::abs(*value) > kFloatLimit) {
      refuse_cell(line_in(stored_.source, line), "value", column, columns_.heading.names[column],
                  cell, value ? "too large for float32" : "no number");
    }
    marks_.see(cell, line);
    return *value;
  }

  bool labels_come_first(const Tensors& ends) {
    std::optional<bool>& first = intake_.reading.labels_first;
    const int64_t classes = intake_.class_count();
    const int of_first = label_likeness(ends[0], classes);
    const int of_last = label_likeness(ends[1], classes);
    const std::string where = line_in(stored_.source, columns_.heading.line);
    const bool as_before = first && (*first ? of_first : of_last) >= 3;
    if (!as_before && of_first == of_last) {
      fail(
          where,
          "it has one column more than the model's {} features, and no header names the labels. {}",
          columns_.features.size() - 1,
          of_first == 0
              ? fmt::format("Both ends hold fractions; give {} columns of real targets, one for "
                            "each output, or none",
                            classes)
              : "Either end could hold them; give --label-column first or --label-column last");
    }
    if (!as_before) first = of_first > of_last;
    intake_.note(fmt::format("{}: no header names the labels; they are taken from the {} column.",
                             stored_.source, *first ? "first" : "last"));
    return *first;
  }

  // Features reach the model in the order of their columns.
  void expect_same_order() {
    std::vector<std::string> names;
    names.reserve(columns_.features.size());
    for (const size_t column : columns_.features) names.push_back(columns_.heading.names[column]);
    std::vector<std::string>& earlier = intake_.feature_names;
    if (earlier.empty()) earlier = names;
    if (names != earlier && std::multiset(names.begin(), names.end()) ==
                                std::multiset(earlier.begin(), earlier.end())) {
      fail(line_in(stored_.source, columns_.heading.line),
           "its features are in another order than the other table's; arrange both alike");
    }
  }

  static constexpr double kFloatLimit = 3.4028235e38;  // The largest float32, as it is printed.

  Stored stored_;
  FeatureColumns columns_;
  Intake& intake_;
  Numbers features_;
  Numbers targets_{DType::Float32};
  DecimalMarks marks_;
};

}  // namespace

Stored read_features(const std::filesystem::path& path, Intake& intake) {
  const std::string file = path.string();
  Lines lines(path);
  Head head(lines, file);
  FeatureTable table(file, take_feature_columns(head, file, intake), intake);
  head.for_each_row([&](const Cells& cells, int64_t line) { table.add(cells, line); });
  return table.finish(head.separator());
}

}  // namespace datasets
