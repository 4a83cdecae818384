#include <stepgrad/core/files.hpp>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <memory>

#include "core/fail.hpp"
#include "core/input_file.hpp"

namespace stepgrad {

using detail::fail;

namespace {

constexpr size_t kMostUnpacked = size_t{16} << 30;
constexpr size_t kChunk = size_t{1} << 20;

// An open file whose failures are errors in the name of the file that the user asked for.
class File {
 public:
  File(const std::filesystem::path& path, int flags, const std::filesystem::path& subject)
      : subject_(subject.string()),
        action_((flags & O_WRONLY) != 0 ? "write" : "read"),
        descriptor_(check(open(path.c_str(), flags | O_CLOEXEC, 0666))) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(descriptor_); }

  int descriptor() const { return descriptor_; }

  template <class T>
  T check(T result) const {
    if (result < 0) fail(subject_, "cannot {} the file: {}", action_, std::strerror(errno));
    return result;
  }

  // Repeats a system call that a signal interrupted.
  template <class F>
  auto call(const F& system_call) const {
    auto result = system_call();
    while (result < 0 && errno == EINTR) result = system_call();
    return check(result);
  }

 private:
  std::string subject_;
  const char* action_;
  int descriptor_;
};

// Takes the draft for this writer alone. It fails if another writer has meanwhile renamed it.
bool own(const File& file, const std::filesystem::path& draft) {
  while (flock(file.descriptor(), LOCK_EX) < 0 && errno == EINTR) {
  }
  struct stat opened {};
  struct stat named {};
  file.check(fstat(file.descriptor(), &opened));
  return stat(draft.c_str(), &named) == 0 && named.st_ino == opened.st_ino;
}

std::string gunzip(const std::string& packed, const std::string& subject) {
  z_stream stream{};
  if (inflateInit2(&stream, 16 + MAX_WBITS) != Z_OK) fail(subject, "zlib could not start");
  const std::unique_ptr<z_stream, int (*)(z_streamp)> closer(&stream, inflateEnd);
  std::string content;
  size_t consumed = 0;
  while (true) {
    const size_t size = content.size();
    if (size > kMostUnpacked) fail(subject, "it unpacks to more than {} GiB", kMostUnpacked >> 30);
    content.resize(size + kChunk);
    const auto offered = static_cast<uInt>(std::min(kChunk, packed.size() - consumed));
    stream.next_in = reinterpret_cast<const Bytef*>(packed.data() + consumed);
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(content.data() + size);
    stream.avail_out = kChunk;
    const int status = inflate(&stream, Z_NO_FLUSH);
    consumed += offered - stream.avail_in;
    content.resize(size + kChunk - stream.avail_out);
    if (status == Z_STREAM_END) {
      // Parallel compressors write several members one after another.
      if (packed.compare(consumed, 2, "\x1f\x8b") != 0) return content;
      inflateReset(&stream);
    } else if (status == Z_BUF_ERROR) {
      fail(subject, "the gzip data is truncated");
    } else if (status != Z_OK) {
      fail(subject, "the gzip data is damaged ({})", stream.msg ? stream.msg : zError(status));
    }
  }
}

}  // namespace

// The draft has a fixed name, so the next write clears away what a killed process left behind.
void write_file(const std::filesystem::path& path, std::string_view content) {
  std::error_code absent;
  std::filesystem::path target = std::filesystem::canonical(path, absent);
  if (absent) target = path;
  const auto status = std::filesystem::status(target, absent);
  const auto write_all = [&](const File& file) {
    while (!content.empty()) {
      content.remove_prefix(
          file.call([&] { return write(file.descriptor(), content.data(), content.size()); }));
    }
  };
  // A pipe or a device cannot be replaced, only written to.
  if (exists(status) && !is_regular_file(status)) return write_all(File(target, O_WRONLY, path));

  const std::filesystem::path draft = target.string() + ".partial";
  while (true) {
    const File file(draft, O_WRONLY | O_CREAT | O_NOFOLLOW, path);
    if (!own(file, draft)) continue;
    try {
      file.check(ftruncate(file.descriptor(), 0));
      if (exists(status)) fchmod(file.descriptor(), static_cast<mode_t>(status.permissions()));
      write_all(file);
      file.check(fsync(file.descriptor()));
      file.check(rename(draft.c_str(), target.c_str()));
      return;
    } catch (const Error&) {
      unlink(draft.c_str());
      throw;
    }
  }
}

std::string detail::read_file(const std::filesystem::path& path) {
  const File file(path, O_RDONLY, path);
  struct stat status {};
  file.check(fstat(file.descriptor(), &status));
  std::string content(S_ISREG(status.st_mode) ? status.st_size + 1 : kChunk, '\0');
  size_t size = 0;
  while (const size_t got = file.call([&] {
    return read(file.descriptor(), content.data() + size, content.size() - size);
  })) {
    size += got;
    if (size == content.size()) content.resize(size + kChunk);
  }
  content.resize(size);
  return content;
}

std::string detail::read_unpacked(const std::filesystem::path& path) {
  std::string content = read_file(path);
  return content.starts_with("\x1f\x8b") ? gunzip(content, path.string()) : std::move(content);
}

}  // namespace stepgrad
