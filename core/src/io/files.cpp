#include <stepgrad/core/files.hpp>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "core/fail.hpp"

namespace stepgrad {

using detail::fail;

namespace {

// An open file whose failures are errors in the name of the file that the user asked for.
class File {
 public:
  File(const std::filesystem::path& path, int flags, const std::filesystem::path& subject)
      : subject_(subject.string()),
        descriptor_(check(open(path.c_str(), flags | O_CLOEXEC, 0666))) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(descriptor_); }

  int descriptor() const { return descriptor_; }

  template <class T>
  T check(T result) const {
    if (result < 0) fail(subject_, "cannot write the file: {}", std::strerror(errno));
    return result;
  }

 private:
  std::string subject_;
  int descriptor_;
};

// Takes the draft for this writer alone. It fails if another writer has meanwhile renamed it.
bool lock_draft(const File& file, const std::filesystem::path& draft) {
  TEMP_FAILURE_RETRY(flock(file.descriptor(), LOCK_EX));
  struct stat opened {};
  struct stat named {};
  file.check(fstat(file.descriptor(), &opened));
  return stat(draft.c_str(), &named) == 0 && named.st_ino == opened.st_ino;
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
          file.check(TEMP_FAILURE_RETRY(write(file.descriptor(), content.data(), content.size()))));
    }
  };
  // A pipe or a device cannot be replaced, only written to.
  if (exists(status) && !is_regular_file(status)) return write_all(File(target, O_WRONLY, path));

  const std::filesystem::path draft = target.string() + ".partial";
  while (true) {
    const File file(draft, O_WRONLY | O_CREAT | O_NOFOLLOW, path);
    if (!lock_draft(file, draft)) continue;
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

}  // namespace stepgrad
