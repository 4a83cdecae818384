#include "core/input_file.hpp"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "core/fail.hpp"
#include "core/file_limits.hpp"

namespace stepgrad::detail {
namespace {

[[noreturn]] void cannot_read() {
  throw Error(fmt::format("cannot read the file: {}", std::strerror(errno)));
}

}  // namespace

// The memory grows with the bytes that really come, whatever count a file has claimed.
std::string Input::up_to(size_t count) {
  std::string bytes;
  size_t filled = 0;
  while (filled == bytes.size() && filled < count) {
    bytes.resize(std::min(count, 2 * filled + 4096));
    filled += read(std::span(bytes).subspan(filled));
  }
  bytes.resize(filled);
  return bytes;
}

std::string Input::take(size_t count, std::string_view part) {
  std::string bytes = up_to(count);
  if (bytes.size() < count) throw Error(fmt::format("the file is truncated within {}", part));
  return bytes;
}

InputFile::InputFile(const std::filesystem::path& path)
    : size_(size_of_file(path)), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) cannot_read();
}

InputFile::~InputFile() { close(descriptor_); }

size_t InputFile::read(std::span<char> into) {
  size_t filled = 0;
  while (filled < into.size()) {
    const ssize_t got = ::read(descriptor_, &into[filled], into.size() - filled);
    if (got == 0) break;
    if (got < 0 && errno != EINTR) cannot_read();
    if (got > 0) filled += got;
  }
  place_ += static_cast<int64_t>(filled);
  return filled;
}

void InputFile::expect(int64_t count, const std::string& what) const {
  if (size_) expect_left(*size_ - place_, count, what);
}

UnpackedFile::UnpackedFile(const std::filesystem::path& path)
    : size_(size_of_file(path)), file_(gzopen(path.c_str(), "rbe")) {
  if (file_ == nullptr) cannot_read();
}

UnpackedFile::~UnpackedFile() { gzclose(file_); }

bool UnpackedFile::gzipped() const { return gzdirect(file_) == 0; }

// zlib notices that a file is cut only while it has room left to unpack into. A long read fills the
// caller's memory exactly, but a last byte on its own goes through zlib's buffer.
size_t UnpackedFile::read(std::span<char> into) {
  if (into.empty()) return 0;
  const size_t filled = read_once(into.first(into.size() - 1));
  return filled < into.size() - 1 ? filled : filled + read_once(into.last(1));
}

size_t UnpackedFile::read_once(std::span<char> into) {
  const size_t filled = gzfread(into.data(), 1, into.size(), file_);
  int status = Z_OK;
  const std::string_view message = gzerror(file_, &status);  // "path: cause".
  if (status == Z_BUF_ERROR) throw Error("the compressed data is truncated");
  if (status == Z_DATA_ERROR) {
    throw Error(
        fmt::format("the compressed data is damaged{}", message.substr(message.rfind(':'))));
  }
  if (status != Z_OK) cannot_read();
  if (gzipped()) expect_expansion(size_.value_or(0), gztell(file_));
  return filled;
}

void UnpackedFile::expect(int64_t count, const std::string& what) const {
  if (gzipped()) {
    expect_expansion(size_.value_or(0), count);
    if (size_) expect_inflatable(*size_, count, what);
  } else if (size_) {
    expect_left(*size_ - gztell(file_), count, what);
  }
}

std::optional<int64_t> size_of_file(const std::filesystem::path& path) {
  std::error_code failure;
  const auto size = static_cast<int64_t>(file_size(path, failure));
  return failure ? std::nullopt : std::optional(size);
}

void expect_left(int64_t left, int64_t count, const std::string& what) {
  if (count > left) {
    throw Error(fmt::format("the file is truncated: {} needs {} bytes, and {} are left", what,
                            count, left));
  }
}

void expect_inflatable(int64_t packed, int64_t count, const std::string& what) {
  // Deflate's longest match, of 258 bytes, takes two bits at least.
  constexpr int64_t kBestRatio = 1032;
  if (count / kBestRatio > packed) {
    throw Error(fmt::format("the file is truncated: {} needs {} bytes, more than {} can unpack to",
                            what, count, packed));
  }
}

void expect_expansion(int64_t size, uint64_t unpacked) {
  if (std::cmp_greater(unpacked, std::max(limits::kUnpackedBytes, limits::kExpansion * size))) {
    throw Error(
        fmt::format("it claims to unpack to {} bytes, and the limit is {} GiB or {} times the "
                    "file's size; if that is no damage, store it uncompressed",
                    unpacked, limits::kUnpackedBytes >> 30, limits::kExpansion));
  }
}

uint64_t little_endian(std::string_view bytes) {
  uint64_t number = 0;
  bytes.copy(reinterpret_cast<char*>(&number), sizeof(number));
  return number;
}

}  // namespace stepgrad::detail
