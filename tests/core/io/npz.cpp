#include <zip.h>

#include <stepgrad/core/npy.hpp>

#include "core/pool.hpp"
#include "support/checks.hpp"
#include "support/read_file.hpp"

namespace stepgrad::testing {
namespace {

using namespace std::string_literals;

std::filesystem::path fixture(const std::string& name) {
  return std::filesystem::path(STEPGRAD_SOURCE_DIR) / "tests/core/io/archives" / (name + ".npz");
}

// The arrays of archives/make_archives.py.
StateDict arrays() {
  return {{{"images", reshape(arange(24, DType::UInt8), {2, 3, 4})},
           {"labels", tensor<int64_t>({7, -1})},
           {"größe", tensor<float>({0, 1, 2, 3, 4, 5}, {2, 3})},
           {"empty", zeros({0, 3}, DType::Float64)}}};
}

StateDict loaded_npz(const std::string& content) {
  const Scratch scratch;
  write_file(scratch / "x.npz", content);
  return load_npz(scratch / "x.npz");
}

Verdict refused_npz(const std::string& content, const std::string& cause) {
  return fails([&] { loaded_npz(content); }, {"x.npz", cause});
}

// An archive with other bytes at some distance from the first record that starts with `signature`.
std::string changed(const std::string& name, const std::string& signature, size_t distance,
                    const std::string& bytes) {
  std::string content = read_file(fixture(name));
  return content.replace(content.find(signature) + distance, bytes.size(), bytes);
}

TEST_CASE(".npz files load as NumPy and archivers write them") {
  for (const std::string name : {"stored", "deflated", "zip64", "streamed", "repacked"}) {
    CAPTURE(name);
    CHECK(identical(load_npz(fixture(name)), arrays()));
  }
  CHECK(load_npz(fixture("nothing")).tensors.empty());
}

TEST_CASE("an .npz member that holds no plain numbers is named, with the cause") {
  const auto unread = [](const std::string& name, const std::string& cause) {
    return fails([&] { load_npz(fixture(name)); }, {name + ".npz", "\"odd.npy\"", cause});
  };
  CHECK(unread("objects", "Python objects"));
  CHECK(unread("text", "text"));
  CHECK(unread("records", "record"));
  CHECK(unread("bzip2", "method 12"));
  CHECK(unread("twice", "two members"));
}

TEST_CASE("a cut .npz file is refused") {
  const std::string whole = read_file(fixture("zip64"));
  for (size_t size = 4; size < whole.size(); size += 13) {
    CHECK(refused_npz(whole.substr(0, size), "truncated"));
  }
  CHECK(refused_npz("", "not a zip archive"));
  CHECK(refused_npz("\x93NUMPY", "not a zip archive"));
}

TEST_CASE("each kind of damage to an .npz file is named") {
  const std::string entry = "PK\1\2";
  CHECK(refused_npz(changed("stored", "\1\2\3\4\5", 0, "x"), "CRC"));
  CHECK(refused_npz(changed("deflated", entry, 16, "crc!"), "CRC"));
  CHECK(refused_npz(changed("deflated", "images.npy", 30, "\xff"), "damaged"));
  CHECK(refused_npz(changed("deflated", entry, 24, "\0\1\0\0"s), "the archive is damaged"));
  CHECK(refused_npz(changed("stored", entry, 8, "\1"), "encrypted"));
  CHECK(refused_npz(changed("stored", entry, 42, "\1"), "damaged"));
  CHECK(refused_npz(changed("stored", entry, 46 + 10 + 42, "\0\0"s), "labels.npy"));
  CHECK(refused_npz(changed("stored", entry, 20, "\0\3"s), "overlaps"));
  CHECK(refused_npz(changed("stored", "PK\5\6", 16, "\0\0\0\x7f"s), "cannot read the archive"));
}

TEST_CASE("an .npz file that claims too much is refused before memory is taken") {
  const size_t peak = detail::pool_statistics().peak_live_bytes;
  CHECK(refused_npz(changed("deflated", "PK\1\2", 24, "\1\0\0\x40"s), "100 times"));
  CHECK(refused_npz(changed("zip64", "PK\6\6", 32, "\xa1\x86\1"), "cannot read the archive"));
  CHECK(refused_npz(changed("stored", "(2, 3, 4), }", 0, "(4000000000,)}"), "truncated"));
  CHECK(detail::pool_statistics().peak_live_bytes <= peak + 1024);
}

TEST_CASE("an .npz file of too many members is refused") {
  const Scratch scratch;
  zip_t* archive = zip_open((scratch / "x.npz").c_str(), ZIP_CREATE, nullptr);
  for (int i = 0; i < 100'001; ++i) zip_dir_add(archive, std::to_string(i).c_str(), 0);
  REQUIRE(zip_close(archive) == 0);
  CHECK(fails([&] { load_npz(scratch / "x.npz"); }, {"x.npz", "100001 members"}));
}

}  // namespace
}  // namespace stepgrad::testing
