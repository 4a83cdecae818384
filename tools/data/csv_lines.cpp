#include "data/csv_lines.hpp"

#include <algorithm>
#include <fstream>
#include <utility>

#include "core/fail.hpp"
#include "data/limits.hpp"
#include "data/text.hpp"

using namespace stepgrad;
using namespace stepgrad::detail;

namespace datasets {
namespace {

constexpr size_t kChunk = size_t{64} << 10;

// A quote opens a cell, or follows one that closed it; any other, as in `a 5" screen`, is text.
bool opens_cell(std::string_view before) {
  const size_t last = before.find_last_not_of(' ');
  return last == before.npos || std::string_view(",;\t|").find(before[last]) != before.npos;
}

// A gzip file ends with its unpacked size, modulo 2^32. If that is past the limit, unpacking it
// without keeping anything tells whether it is so large or only cut off, before rows take memory.
void refuse_bomb(const std::filesystem::path& path, int64_t size) {
  std::string trailer(4, '\0');
  std::ifstream(path, std::ios::binary).seekg(-4, std::ios::end).read(trailer.data(), 4);
  try {
    expect_expansion(size, little_endian(trailer));
  } catch (const Error&) {
    UnpackedFile trial(path);
    std::string dropped(kChunk, '\0');
    while (trial.read(dropped) > 0) continue;
  }
}

}  // namespace

Lines::Lines(const std::filesystem::path& path) try : name_(path.string()), file_(path) {
  const std::optional<int64_t> size = size_of_file(path);
  if (size && file_.gzipped()) refuse_bomb(path, *size);
} catch (const Error& error) {
  fail(path.string(), "{}", error.what());
}

bool Lines::refill() try {
  chunk_.resize(kChunk);
  chunk_.resize(file_.read(chunk_));
  at_ = 0;
  const bool more = !chunk_.empty();
  if (!std::exchange(started_, true)) {
    if (chunk_.starts_with("\xEF\xBB\xBF")) at_ = 3;
    if (chunk_.starts_with("\xFF\xFE") || chunk_.starts_with("\xFE\xFF"))
      decoder_.emplace("UTF-16");
  }
  if (decoder_) {
    std::optional<std::string> text = decoder_->decode(chunk_);
    if (!text || (!more && !decoder_->complete())) throw Error("its UTF-16 is damaged");
    chunk_ = std::move(*text);
  }
  return more;
} catch (const Error& error) {
  fail(name_, "{}", error.what());
}

bool Lines::read_line(Line& line) {
  std::string& text = line.text;
  text.clear();
  line.number = number_;
  bool quoted = false;
  size_t closed_at = SIZE_MAX;
  while (at_ < chunk_.size() || refill()) {
    const std::string_view rest = std::string_view(chunk_).substr(at_);
    const auto plain = static_cast<size_t>(
        std::ranges::find_if(
            rest,
            [](char c) { return c <= '"' && (c == '\n' || c == '\r' || c == '"' || c == 0); }) -
        rest.begin());
    if (text.size() + plain > limits::kLineBytes) {
      fail(line_in(name_, line.number), "{} longer than the limit of {} MiB",
           quoted ? "a quote is not closed, which makes the line" : "the line is",
           limits::kLineBytes >> 20);
    }
    text += rest.substr(0, plain);
    at_ += plain;
    after_return_ = after_return_ && plain == 0;
    if (plain == rest.size()) continue;

    const char mark = chunk_[at_++];
    if (std::exchange(after_return_, mark == '\r') && mark == '\n') continue;
    if (mark == 0) {
      fail(line_in(name_, number_),
           "it holds a zero byte, so it is no CSV text; nor is it IDX, .npy or .npz");
    }
    if (mark != '"') {
      ++number_;
      if (!quoted) return true;
    } else if (quoted) {
      quoted = false;
      closed_at = text.size() + 1;
    } else {
      quoted = closed_at == text.size() || opens_cell(text);
    }
    text += mark;
  }
  if (quoted) fail(line_in(name_, line.number), "a quote is never closed");
  return !text.empty();
}

bool Lines::next(Line& line) {
  while (read_line(line)) {
    if (line.text.find_first_not_of(" \t,;|\"") != std::string::npos) return true;
  }
  return false;
}

bool split(std::string_view line, char separator, Cells& cells) {
  cells.clear();
  if (separator == ' ') line = trimmed(line);
  const char* at = line.data();
  const char* const end = at + line.size();
  while (cells.size() < limits::kColumns) {
    while (at < end && *at == ' ') ++at;
    const char* const start = at;
    const bool opens = at < end && *at == '"';
    for (bool quoted = false; at < end && (quoted || *at != separator); ++at)
      quoted = quoted != (opens && *at == '"');
    std::string_view cell = trimmed({start, at});
    if (opens && cell.size() > 1 && cell.back() == '"')
      cell = trimmed(cell.substr(1, cell.size() - 2));
    cells.push_back(cell);
    if (at == end) return true;
    ++at;
  }
  return false;
}

std::string unescaped(std::string_view cell) {
  std::string text;
  for (size_t i = 0; i < cell.size(); i += cell.substr(i).starts_with("\"\"") ? 2 : 1)
    text += cell[i];
  return text;
}

std::string joined(const std::vector<std::string>& texts) {
  std::string line;
  for (const std::string& text : texts) {
    const std::string_view quote = text.find_first_of(",\"") == text.npos ? "" : "\"";
    if (&text != texts.data()) line += ',';
    line += quote;
    for (const char c : text) line.append(c == '"' ? 2 : 1, c);
    line += quote;
  }
  return line;
}

std::string line_in(const std::string& file, int64_t number) {
  return fmt::format("{}, line {}", file, number);
}

}  // namespace datasets
