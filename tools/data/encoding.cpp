#include "data/encoding.hpp"

#include <utf8proc.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include <stepgrad/core/error.hpp>

namespace datasets {
namespace {

std::optional<std::string> normalized(std::string_view text, int options) {
  utf8proc_uint8_t* made = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &made,
                   static_cast<utf8proc_option_t>(options | UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<void, void (*)(void*)> owner(made, std::free);
  if (size < 0) return std::nullopt;
  return std::string(made, made + size);
}

}  // namespace

Decoder::Decoder(const char* encoding) : state_(iconv_open("UTF-8", encoding)) {
  if (reinterpret_cast<intptr_t>(state_) == -1)
    throw stepgrad::Error(std::string("this system cannot convert text from ") + encoding);
}

std::optional<std::string> Decoder::decode(std::string_view bytes) {
  pending_ += bytes;
  std::string text(2 * pending_.size(), '\0');
  char* from = pending_.data();
  char* to = text.data();
  size_t left = pending_.size();
  size_t room = text.size();
  // EINVAL stands for a letter that is cut off at the end.
  if (iconv(state_, &from, &left, &to, &room) == SIZE_MAX && errno != EINVAL) return std::nullopt;
  pending_.erase(0, pending_.size() - left);
  text.resize(text.size() - room);
  return text;
}

std::optional<std::string> composed(std::string_view text) { return normalized(text, 0); }

std::optional<std::string> folded(std::string_view text) {
  return normalized(text, UTF8PROC_COMPAT | UTF8PROC_CASEFOLD);
}

Letter::Letter(std::string_view text) {
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t bytes = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  if (bytes <= 0) return;
  size = bytes;
  is_utf8 = true;
  const utf8proc_category_t category = utf8proc_category(code);
  const bool reorders = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  is_control = reorders || category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_ZL ||
               category == UTF8PROC_CATEGORY_ZP;
}

}  // namespace datasets
