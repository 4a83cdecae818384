#include "data/for_model/feature_columns.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/fail.hpp"
#include "data/for_model/feature_heading.hpp"
#include "data/for_model/shapes.hpp"
#include "data/guess/csv_columns.hpp"
#include "data/keys.hpp"

using namespace stepgrad;
using detail::fail;

namespace datasets {
namespace {

using Indices = std::vector<size_t>;

// Such as "1,280.5", "$3" or "12 kg", but no date, time or file name. A column of these must be
// refused, not left out as words.
bool is_formatted_number(std::string_view cell) {
  constexpr std::string_view kDigits = "0123456789";
  const size_t first = cell.find_first_of(kDigits);
  if (first == cell.npos) return false;
  const size_t end = cell.find_last_of(kDigits) + 1;
  const std::string_view digits = cell.substr(first, end - first);
  const auto is_letter = [](char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; };
  const bool is_date =
      std::ranges::count(digits, '.') == 2 && digits.size() - digits.rfind('.') != 4;
  return std::ranges::none_of(cell.substr(0, end), is_letter) && !is_date &&
         digits.find_first_of("-:/_") == digits.npos && !cell.substr(end).starts_with('.');
}

// Sorts the columns into features, targets and those that are left out.
class ColumnSorter {
 public:
  ColumnSorter(Head& head, const std::string& file, Intake& intake)
      : head_(head),
        intake_(intake),
        columns_{take_feature_heading(head, file, intake)},
        names_(columns_.heading.names),
        rest_(columns_.features),
        where_(line_in(file, columns_.heading.line)),
        wanted_(sample_size(intake.model.inputs[0].shape)),
        outputs_(intake.output_size()) {
    rest_.resize(names_.size());
    std::iota(rest_.begin(), rest_.end(), 0);
    named_ = std::ranges::any_of(names_, [](const auto& name) { return !name.empty(); });
    survey_cells(file);
  }

  FeatureColumns sort() {
    take_named_targets();
    drop_indices();
    drop_times();
    take_words();
    take_odd_names();
    take_an_end();
    if (rest_.size() != wanted_ + (columns_.open_end ? 1 : 0)) refuse_width();
    if (!left_out_.empty())
      intake_.note(fmt::format("{}: left out {}.", where_, listed_names(left_out_, names_)));
    columns_.text_labels =
        targets().size() == 1 && (intake_.class_count() > 0 || words_[targets()[0]]);
    return columns_;
  }

 private:
  Indices& targets() { return columns_.targets; }
  size_t spare() const { return rest_.size() - std::min(rest_.size(), wanted_); }
  bool is_targets(size_t count) const { return count == 1 || (count > 0 && count == outputs_); }

  Indices among_rest(const std::function<bool(size_t)>& test) const {
    Indices found;
    std::ranges::copy_if(rest_, std::back_inserter(found), test);
    return found;
  }

  void move(const Indices& columns, Indices& to) {
    std::erase_if(rest_, [&](size_t i) { return std::ranges::binary_search(columns, i); });
    to.insert(to.end(), columns.begin(), columns.end());
  }

  void take_guessed(const Indices& columns) {
    intake_.note(fmt::format("{}: the targets are taken from {}; --label-column overrules that.",
                             where_, listed_names(columns, names_)));
    move(columns, targets());
  }

  // Which columns hold mostly words, in the first rows.
  void survey_cells(const std::string& file) {
    std::vector<size_t> words(names_.size());
    for (const Line& line : head_.lines()) {
      const Cells& cells = head_.cells_of(line);
      expect_width(cells, names_.size(), columns_.heading.line, file, line.number);
      for (size_t i = 0; i < names_.size(); ++i)
        words[i] += feature_in(cells[i]) || is_formatted_number(cells[i]) ? 0 : 1;
    }
    for (const size_t count : words) words_.push_back(2 * count > head_.lines().size());
  }

  // Like file names or times, and unlike classes.
  bool never_repeats(size_t column) {
    std::set<std::string> seen;
    for (const Line& line : head_.lines()) seen.emplace(head_.cells_of(line)[column]);
    return seen.size() == head_.lines().size() && seen.size() > std::max<size_t>(outputs_, 2);
  }

  Indices columns_named(const std::string& given) const {
    if (const auto column = column_by_number(given, names_.size())) return {*column};
    const Options options{.label_column = given};
    return among_rest([&](size_t i) { return names_labels(names_[i], options); });
  }

  void take_named_targets() {
    const std::string& given = intake_.request.options.label_column;
    Indices found = columns_named(given.empty() ? intake_.recorded(keys::kLabelColumn) : given);
    if (given.empty() && (found.empty() || spare() == 0)) found = columns_named("");
    if (given.empty()) {
      // "y" may be a coordinate.
      const auto is_y = [&](size_t i) { return lowered(names_[i]) == "y"; };
      const auto is_x = [&](size_t i) { return lowered(names_[i]) == "x"; };
      if (found.size() > 1 || spare() == 0 || (wanted_ > 1 && std::ranges::any_of(rest_, is_x)))
        std::erase_if(found, is_y);
    }
    if (found.size() > 1) refuse_label_choice(where_, found, names_);
    if (found.empty() && !given.empty()) {
      const bool by_end = given == "first" || given == "last";
      if (by_end) end_ = given == "first";
      const bool needed = intake_.purpose != Purpose::Running;
      if (needed && !by_end) refuse_label_column(where_, given, names_.size());
      if (needed && spare() == 0) {
        throw Unlabelled(fmt::format(
            "{}: it has no column of labels beside the model's {} features", where_, wanted_));
      }
    }
    move(found, targets());
  }

  void drop_indices() {
    const Indices indices =
        among_rest([&](size_t i) { return named_ && names_row_numbers(names_[i]); });
    if (indices.size() < rest_.size()) move(indices, left_out_);
    if (spare() == 0 || rest_[0] != 0 || !head_.first_column_counts()) return;
    // If only one column is spare, one that counts may be a feature or labels beside the targets.
    const bool other_reading = targets().empty() && spare() == 1 &&
                               (end_ || intake_.class_count() == 0 ||
                                head_.lines().size() <= outputs_ || words_[rest_.back()]);
    if (!other_reading) move({0}, left_out_);
  }

  // A logger's clock. "time" may also be a feature or the target, if the row fits with it.
  void drop_times() {
    const bool fits = targets().empty() && is_targets(spare());
    const Indices times = among_rest([&](size_t i) {
      const std::string name = lowered(names_[i]);
      return is_among(name, "timestamp datetime date") || (name == "time" && !fits);
    });
    if (times.size() <= spare()) move(times, left_out_);
  }

  // Words are labels, or else have no use if enough columns remain.
  void take_words() {
    Indices words = among_rest([&](size_t i) { return words_[i]; });
    if (words.empty() || words.size() > spare()) return;
    if (targets().empty() && words.size() == spare()) {
      Indices labels = words;
      std::erase_if(labels, [&](size_t i) { return never_repeats(i); });
      if (end_ && !labels.empty()) labels = {*end_ ? labels.front() : labels.back()};
      if (labels.size() > 1) refuse_label_choice(where_, labels, names_);
      if (!labels.empty()) {
        std::erase(words, labels[0]);
        take_guessed(labels);
      }
    }
    move(words, left_out_);
  }

  // If just the features are named alike, as f0, f1 and so on, the other columns are no features.
  void take_odd_names() {
    if (spare() == 0 || !named_ || end_) return;
    std::map<std::string, Indices> families;
    for (const size_t i : rest_) {
      std::string stem = names_[i];
      if (std::erase_if(stem, [](char c) { return c >= '0' && c <= '9'; }) > 0)
        families[stem].push_back(i);
    }
    const auto fits = [&](const auto& family) { return family.second.size() == wanted_; };
    if (wanted_ < 2 || std::ranges::count_if(families, fits) != 1) return;
    const Indices& features = std::ranges::find_if(families, fits)->second;
    const Indices others =
        among_rest([&](size_t i) { return !std::ranges::binary_search(features, i); });
    if (!targets().empty()) {
      if (others.size() + 1 != outputs_ || words_[targets()[0]]) move(others, left_out_);
    } else if (is_targets(others.size())) {
      take_guessed(others);
    } else {
      refuse_label_choice(where_, others, names_);
    }
  }

  // What is still too many must be targets, in one block.
  void take_an_end() {
    const auto count = static_cast<ptrdiff_t>(spare());
    if (count == 0) return;
    if (!targets().empty()) {
      // The named column is the first of as many as the model has outputs.
      const auto next = std::ranges::upper_bound(rest_, targets()[0]);
      const bool block = spare() + 1 == outputs_ && rest_.end() - next >= count;
      if (block && !words_[targets()[0]] && !intake_.request.options.label_column.empty())
        move({next, next + count}, targets());
      return;
    }
    if (!is_targets(spare())) return;
    if (!end_ && count == 1 && intake_.class_count() > 0) {
      columns_.open_end = true;
      return;
    }
    const bool first = end_.value_or(intake_.reading.labels_first.value_or(false));
    const Indices block = first ? Indices(rest_.begin(), rest_.begin() + count)
                                : Indices(rest_.end() - count, rest_.end());
    if (!end_) return take_guessed(block);
    intake_.reading.labels_first = first;
    move(block, targets());
  }

  [[noreturn]] void refuse_width() {
    const std::string beside =
        targets().empty() ? "" : " beside " + listed_names(targets(), names_);
    fail(where_,
         "it has {} column{}{}, but the model takes {} features as {}; a row needs just those{}",
         rest_.size(), rest_.size() == 1 ? "" : "s", beside, wanted_,
         to_string(intake_.model.inputs[0].shape),
         outputs_ > 1 ? fmt::format(", and may have a label or {} targets", outputs_)
                      : ", and may have a target");
  }

  Head& head_;
  Intake& intake_;
  FeatureColumns columns_;
  const std::vector<std::string>& names_;
  Indices& rest_;  // The columns that may still be features.
  std::string where_;
  size_t wanted_;
  size_t outputs_;
  bool named_ = false;
  std::vector<bool> words_;
  std::optional<bool> end_;  // Whether --label-column says "first", if it names an end.
  Indices left_out_;
};

}  // namespace

FeatureColumns take_feature_columns(Head& head, const std::string& file, Intake& intake) {
  return ColumnSorter(head, file, intake).sort();
}

}  // namespace datasets
