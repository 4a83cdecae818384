#pragma once

#include <iconv.h>

#include <optional>
#include <string>
#include <string_view>

namespace datasets {

/// Converts text to UTF-8 piece by piece.
class Decoder {
 public:
  explicit Decoder(const char* encoding);
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { iconv_close(state_); }

  /// The letters that are complete with these bytes; nothing if the bytes are not in the encoding.
  std::optional<std::string> decode(std::string_view bytes);
  /// Whether the bytes so far end with a whole letter.
  bool complete() const { return pending_.empty(); }

 private:
  iconv_t state_;
  std::string pending_;
};

/// With accents joined to their letters, which macOS keeps apart; nothing if it is not UTF-8.
std::optional<std::string> composed(std::string_view text);
/// The same without the differences of case and width.
std::optional<std::string> folded(std::string_view text);

/// The first letter of a text that is not empty.
struct Letter {
  explicit Letter(std::string_view text);

  size_t size = 1;
  bool is_utf8 = false;     ///< If not, it is one stray byte.
  bool is_control = false;  ///< Also a break of the line, and what reorders the text around it.
};

}  // namespace datasets
