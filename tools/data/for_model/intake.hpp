#pragma once

#include <array>
#include <optional>
#include <set>

#include "data/arrays.hpp"
#include "data/for_model/model_data.hpp"

namespace datasets {

/// What the samples are read for, which decides the splits that are wanted.
enum class Purpose : uint8_t { Training, Measuring, Running };

/// What the readers of one command's data share.
struct Intake {
  Intake(const Consumer& consumer, const Request& asked, Purpose aim);

  /// Adds a note, unless it is there.
  void note(const std::string& text);
  /// The text under a key of the model's metadata, or "".
  std::string recorded(const char* key) const;
  /// The names of the model's inputs, for a message.
  std::string input_names() const;
  /// Such as "the model's output is [-1, 10]", for a message.
  std::string output_text() const;
  /// Of the model's outputs, as in shapes.hpp.
  int64_t output_size() const;
  int64_t class_count() const;
  /// The classes that labels must have: a model of one output value tells two apart.
  int64_t classes_wanted() const { return output_size() == 1 ? 2 : class_count(); }
  /// Whether values are taken as pixels from black to white, and not as they are stored.
  bool as_pixels() const { return pixels.value_or(false); }

  const Consumer& model;
  const Request& request;
  Purpose purpose;
  Preprocessing preprocessing;  ///< The record, under the flags.
  Reading reading;
  /// Open, for a model file without the record, until the first split has been seen.
  std::optional<bool> pixels;
  std::vector<std::string> feature_names = {};  ///< In the first table's header.
};

/// One split as its files have it: arrays, the rows of a table, or pictures.
struct Stored {
  int64_t size() const {
    return pictures.empty() ? inputs[0].values.size(0) : std::ssize(pictures);
  }
  bool has_targets() const { return labels || targets.values.defined(); }

  std::string source;
  std::vector<Array> inputs = {};
  std::vector<int64_t> lines = {};  ///< Of a table's rows.
  std::vector<std::string> pictures = {};
  Array targets = {};                 ///< Numbers that may be labels or real targets.
  std::optional<Labels> labels = {};  ///< In their place, what can only be labels.
  bool levels = false;  ///< Whether the reader has turned pixels into 256 levels already.

  /// The names that the class folders of all splits have.
  struct Folders {
    std::set<std::string> filled;
    std::set<std::string> empty;
    std::set<std::string> beside;  ///< In the other splits, if the user has named only one.
  };
  Folders folders = {};
};

}  // namespace datasets
