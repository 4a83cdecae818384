#include <thread>

#include "support/checks.hpp"
#include "support/read_file.hpp"
#include "support/size_limit.hpp"

namespace stepgrad::testing {
namespace {

namespace fs = std::filesystem;

struct OldFile {
  OldFile() { write_file(path, "the old content"); }
  int64_t files() const { return std::distance(fs::directory_iterator(scratch / ""), {}); }

  Scratch scratch;
  fs::path path = scratch / "file";
};

TEST_CASE_FIXTURE(OldFile, "write_file replaces a file and keeps its permissions") {
  const auto owner_only = fs::perms::owner_read | fs::perms::owner_write;
  permissions(path, owner_only);
  write_file(path, "new");
  CHECK(read_file(path) == "new");
  CHECK(status(path).permissions() == owner_only);
  CHECK(files() == 1);
}

TEST_CASE_FIXTURE(OldFile, "a write that fails halfway leaves the old file and no draft") {
  const auto overflow = [&] {
    const SizeLimit limit(100);
    write_file(path, std::string(200, 'x'));
  };
  CHECK(fails(overflow, {path.string(), "cannot write"}));
  CHECK(read_file(path) == "the old content");
  CHECK(files() == 1);
}

TEST_CASE_FIXTURE(OldFile, "the next write clears away the draft of a killed process") {
  write_file(scratch / "file.partial", "a long half-written draft");
  write_file(path, "new");
  CHECK(read_file(path) == "new");
  CHECK(files() == 1);
}

TEST_CASE_FIXTURE(OldFile, "write_file writes through a link") {
  create_symlink(path, scratch / "link");
  write_file(scratch / "link", "new");
  CHECK(is_symlink(scratch / "link"));
  CHECK(read_file(path) == "new");
}

TEST_CASE_FIXTURE(OldFile, "write_file names a place that it cannot write to") {
  CHECK(fails([&] { write_file(scratch / "absent/file", ""); }, {"absent/file", "No such file"}));
  CHECK(fails([&] { write_file(scratch / "", ""); }, {"directory"}));
  CHECK(files() == 1);
}

TEST_CASE_FIXTURE(OldFile, "two writers at once never mix their content") {
  const std::string a(100000, 'a');
  const std::string b(50000, 'b');
  const auto keep_writing = [&](const std::string& content) {
    for (int i = 0; i < 10; ++i) {
      write_file(path, content);
      const std::string seen = read_file(path);
      CHECK((seen == a || seen == b));
    }
  };
  std::thread other(keep_writing, a);
  keep_writing(b);
  other.join();
  CHECK(files() == 1);
}

}  // namespace
}  // namespace stepgrad::testing
