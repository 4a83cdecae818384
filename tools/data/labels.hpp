#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace datasets {

/// The label of each image of a split: a whole number or a name.
class Labels {
 public:
  struct Label {
    std::string name;   ///< A number is spelled plainly, so "7.0" and "07" are "7".
    std::string where;  ///< The file and place where it first stands.
  };

  Labels() = default;
  /// Messages name a label's place by the `unit`, such as "line", and the number given with it.
  Labels(std::string source, std::string unit)
      : source_(std::move(source)), unit_(std::move(unit)) {}

  void add(std::string_view text, int64_t place);
  /// Adds a name as it is, such as a folder's.
  void add_name(const std::string& name, const std::string& where);
  const std::vector<Label>& distinct() const { return distinct_; }
  /// For each image, its index in `distinct`.
  const std::vector<int64_t>& indices() const { return indices_; }

 private:
  std::string source_;
  std::string unit_;
  std::vector<Label> distinct_;
  std::vector<int64_t> indices_;
  std::unordered_map<std::string, int64_t> known_;
};

/// The classes that the labels of all splits call for: numbers in rising order, then names.
std::vector<std::string> classes_of(const std::vector<const Labels*>& splits);

/// A name in the form that labels and classes are compared in, so that "07" is "7".
std::string comparable(std::string_view name);

/// Each image's index in `classes`. Numbers count from 0 if the classes have only names.
std::vector<int64_t> class_indices(const Labels& labels, const std::vector<std::string>& classes);

/// The samples that have the same class in two lists of one length.
int64_t count_alike(std::span<const int64_t> a, std::span<const int64_t> b);

/// "0", "1" and so on.
std::vector<std::string> numbered_classes(int64_t count);

}  // namespace datasets
