#include "io/zip.hpp"

#include <zip.h>

#include <memory>
#include <vector>

#include "core/fail.hpp"
#include "core/file_limits.hpp"

namespace stepgrad::detail {
namespace {

[[noreturn]] void damaged(std::string_view cause) {
  throw Error(fmt::format("the archive is damaged: {}", cause));
}

zip_t* open_archive(const std::filesystem::path& path) {
  int code = ZIP_ER_OK;
  if (zip_t* archive = zip_open(path.c_str(), ZIP_RDONLY, &code)) return archive;
  if (code == ZIP_ER_NOZIP) throw Error("it is truncated, or not a zip archive as .npz files are");
  if (code == ZIP_ER_OPNOTSUPP) throw Error("an archive cannot be read from a pipe or a folder");
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  throw Error(fmt::format("cannot read the archive{}: {}",
                          code == ZIP_ER_INCONS ? ", which is damaged or truncated" : "", cause));
}

// The bytes of one member, unpacked. It is opened by the first read, so one that is skipped may be
// of any kind.
class Content final : public Input {
 public:
  Content(zip_t* archive, const zip_stat_t& member) : archive_(archive), member_(member) {}

  size_t read(std::span<char> into) override {
    if (!file_) open();
    size_t filled = 0;
    // libzip reports damage only once it has handed over the bytes before it.
    while (filled < into.size()) {
      const zip_int64_t got = zip_fread(file_.get(), &into[filled], into.size() - filled);
      if (got < 0) damaged(zip_file_strerror(file_.get()));
      if (got == 0 && left_ > 0) damaged("the member is shorter than the directory says");
      if (got == 0) break;
      filled += got;
      left_ -= got;
    }
    return filled;
  }

  void expect(int64_t count, const std::string& what) const override {
    expect_left(left_, count, what);
    expect_inflatable(static_cast<int64_t>(member_.comp_size), count, what);
  }

 private:
  void open() {
    if (member_.encryption_method != ZIP_EM_NONE) throw Error("it is encrypted");
    if (member_.comp_method != ZIP_CM_STORE && member_.comp_method != ZIP_CM_DEFLATE) {
      throw Error(fmt::format("it is compressed by method {}; only deflate is supported",
                              member_.comp_method));
    }
    file_.reset(zip_fopen_index(archive_, member_.index, 0));
    if (!file_) damaged(zip_strerror(archive_));
  }

  zip_t* archive_;
  const zip_stat_t& member_;
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_{nullptr, zip_fclose};
  int64_t left_ = static_cast<int64_t>(member_.size);
};

std::vector<zip_stat_t> members_within_limits(zip_t* archive, int64_t size) {
  const int64_t count = zip_get_num_entries(archive, 0);
  if (count > limits::kTensors) {
    throw Error(fmt::format("it has {} members, and the limit is {}", count, limits::kTensors));
  }
  std::vector<zip_stat_t> members(count);
  uint64_t unpacked = 0;
  uint64_t unclaimed = size;
  for (int64_t i = 0; i < count; ++i) {
    if (zip_stat_index(archive, i, ZIP_FL_ENC_RAW, &members[i]) != 0)
      damaged(zip_strerror(archive));
    // Each size alone first, so that the sum cannot wrap around.
    expect_expansion(size, members[i].size);
    unpacked += members[i].size;
    expect_expansion(size, unpacked);
    // Members that share their data would make reading quadratic.
    if (members[i].comp_size > unclaimed) damaged("a member overlaps another, or the file's end");
    unclaimed -= members[i].comp_size;
  }
  return members;
}

}  // namespace

void read_zip(const std::filesystem::path& path,
              const std::function<void(const std::string& name, Input& content)>& visit) {
  const std::unique_ptr<zip_t, void (*)(zip_t*)> archive(open_archive(path), zip_discard);
  const int64_t size = size_of_file(path).value_or(0);
  for (const zip_stat_t& member : members_within_limits(archive.get(), size)) {
    try {
      Content content(archive.get(), member);
      visit(member.name, content);
    } catch (const Error& error) {
      throw Error(fmt::format("member \"{}\": {}", member.name, error.what()));
    }
  }
}

}  // namespace stepgrad::detail
