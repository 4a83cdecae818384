#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/input_file.hpp"
#include "data/encoding.hpp"

namespace datasets {

/// A line of a table; between quotes it may hold line breaks.
struct Line {
  int64_t number = 0;  ///< Where it starts in the file, from 1.
  std::string text;
};

/// The lines of a file in UTF-8 or UTF-16, plain or gzipped, with any kind of line end.
class Lines {
 public:
  explicit Lines(const std::filesystem::path& path);
  /// Reads the next line that holds more than spaces and separators; false at the end.
  bool next(Line& line);

 private:
  bool read_line(Line& line);
  bool refill();

  std::string name_;
  stepgrad::detail::UnpackedFile file_;
  std::optional<Decoder> decoder_;
  std::string chunk_;
  size_t at_ = 0;
  bool started_ = false;
  int64_t number_ = 1;
  bool after_return_ = false;
};

using Cells = std::vector<std::string_view>;

/// Cuts a line into cells without their outer spaces and quotes; false if there are too many.
bool split(std::string_view line, char separator, Cells& cells);
/// A cell's text, with its doubled quotes made single.
std::string unescaped(std::string_view cell);
/// A line that `split` and `unescaped` turn back into these texts, with commas between them.
std::string joined(const std::vector<std::string>& texts);

/// A line's place, for a message.
std::string line_in(const std::string& file, int64_t number);

}  // namespace datasets
