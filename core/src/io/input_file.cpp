#include "core/input_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/fail.hpp"

namespace stepgrad::detail {
namespace {

template <class T>
T check(T result) {
  if (result < 0) throw Error(fmt::format("cannot read the file: {}", std::strerror(errno)));
  return result;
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

void Input::expect_at_most(int64_t left, int64_t count, const std::string& what) {
  if (count > left) {
    throw Error(fmt::format("the file is truncated: {} needs {} bytes, and {} are left", what,
                            count, left));
  }
}

InputFile::InputFile(const std::filesystem::path& path)
    : descriptor_(check(open(path.c_str(), O_RDONLY | O_CLOEXEC))) {
  struct stat status {};
  if (fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode)) size_ = status.st_size;
}

InputFile::~InputFile() { close(descriptor_); }

size_t InputFile::read(std::span<char> into) {
  size_t filled = ahead_.copy(into.data(), into.size());
  ahead_.erase(0, filled);
  while (filled < into.size()) {
    const ssize_t got = ::read(descriptor_, &into[filled], into.size() - filled);
    if (got == 0) break;
    if (got > 0 || errno != EINTR) filled += check(got);
  }
  place_ += static_cast<int64_t>(filled);
  return filled;
}

void InputFile::expect(int64_t count, const std::string& what) const {
  if (size_) expect_at_most(std::max<int64_t>(*size_ - place_, 0), count, what);
}

bool InputFile::continues_with(std::string_view start) {
  const std::string next = up_to(start.size());
  ahead_.insert(0, next);
  place_ -= std::ssize(next);
  return next == start;
}

void InputFile::seek(int64_t place) {
  ahead_.clear();
  place_ = check(lseek(descriptor_, place, SEEK_SET));
}

uint64_t little_endian(std::string_view bytes) {
  uint64_t number = 0;
  bytes.copy(reinterpret_cast<char*>(&number), sizeof(number));
  return number;
}

std::string read_file(const std::filesystem::path& path) {
  try {
    return InputFile(path).up_to(SIZE_MAX);
  } catch (const Error& error) {
    fail(path.string(), "{}", error.what());
  }
}

}  // namespace stepgrad::detail
