#include <zlib.h>

#include <stepgrad/core/idx.hpp>

#include "core/pool.hpp"
#include "support/checks.hpp"
#include "support/read_file.hpp"

namespace stepgrad::testing {
namespace {

using namespace std::string_literals;

const std::string kImages = "\0\0\x08\2\0\0\0\2\0\0\0\3\1\2\3\4\5\xff"s;

std::string gzipped(const std::string& content) {
  const Scratch scratch;
  gzFile file = gzopen((scratch / "packed").c_str(), "wb");
  gzwrite(file, content.data(), content.size());
  REQUIRE(gzclose(file) == Z_OK);
  return read_file(scratch / "packed");
}

Tensor loaded_idx(const std::string& content, const std::string& name = "images") {
  const Scratch scratch;
  write_file(scratch / name, content);
  return load_idx(scratch / name);
}

Verdict refused_idx(const std::string& content, const std::string& cause) {
  return fails([&] { loaded_idx(content); }, {"images", cause});
}

TEST_CASE("IDX files load plain or gzipped, whatever their name") {
  const Tensor expected = tensor<uint8_t>({1, 2, 3, 4, 5, 255}, {2, 3});
  CHECK(identical(loaded_idx(kImages, "images.gz"), expected));
  CHECK(identical(loaded_idx(gzipped(kImages)), expected));
  CHECK(
      identical(loaded_idx(gzipped(kImages.substr(0, 7)) + gzipped(kImages.substr(7))), expected));
}

TEST_CASE("wider IDX values are big-endian") {
  CHECK(identical(loaded_idx("\0\0\x0b\1\0\0\0\2\1\2\xff\xfe"s), tensor<int16_t>({258, -2})));
  CHECK(identical(loaded_idx("\0\0\x0d\1\0\0\0\1\x3f\xc0\0\0"s), tensor({1.5F})));
}

TEST_CASE("a gzipped IDX file may be longer than the reader's chunks") {
  const Tensor values = cast(Generator(1).uniform({0x280000}, 0, 256), DType::UInt8);
  const auto raw = values.read<uint8_t>();
  const std::string content = "\0\0\x08\1\0\x28\0\0"s + std::string(raw.begin(), raw.end());
  CHECK(std::ranges::equal(loaded_idx(gzipped(content)).read<uint8_t>(), raw));
}

TEST_CASE("an IDX file cut at any length is reported as truncated") {
  for (size_t size = 0; size < kImages.size(); ++size) {
    CHECK(refused_idx(kImages.substr(0, size), "truncated"));
  }
  const std::string packed = gzipped(kImages);
  for (size_t size = 2; size < packed.size(); ++size) {
    CHECK(refused_idx(packed.substr(0, size), "truncated"));
  }
}

TEST_CASE("a long gzipped IDX file is reported as truncated though only its checksum is cut") {
  const std::string packed = gzipped("\0\0\x08\1\0\x10\0\0"s + std::string(0x100000, 'x'));
  for (size_t cut = 1; cut <= 8; ++cut)
    CHECK(refused_idx(packed.substr(0, packed.size() - cut), "truncated"));
}

TEST_CASE("an IDX file that claims too much is refused before memory is taken") {
  const size_t peak = detail::pool_statistics().peak_live_bytes;
  const auto claiming = [](const std::string& size) { return "\0\0\x08\1"s + size + "values"; };
  CHECK(refused_idx(claiming("\x40\0\0\0"s), "truncated"));
  CHECK(refused_idx(gzipped(claiming("\x40\0\0\0"s)), "can unpack to"));
  CHECK(refused_idx(gzipped(claiming("\x40\0\0\1"s)), "1 GiB or 100 times"));
  CHECK(refused_idx("\0\0\x08\x21"s + std::string(33 * 4, '\0'), "33 axes"));
  CHECK(refused_idx("\0\0\x08\2\0\0\0\0\4\0\0\1"s, "empty tensor"));
  CHECK(detail::pool_statistics().peak_live_bytes == peak);
}

TEST_CASE("other faults of an IDX file are named") {
  CHECK(refused_idx("<html>Not Found</html>", "not an IDX file"));
  CHECK(refused_idx("\0\0\x07\1\0\0\0\0"s, "not an IDX file"));
  CHECK(refused_idx(kImages + "x", "too long"));
  CHECK(refused_idx("\0\0\x08\3"s + std::string(12, '\xff'), "too large"));
  std::string wrong_checksum = gzipped(kImages);
  wrong_checksum[wrong_checksum.size() - 6] ^= 1;
  CHECK(refused_idx(wrong_checksum, "damaged"));
  const Scratch scratch;
  CHECK(fails([&] { load_idx(scratch / "absent"); }, {"absent", "No such file"}));
  CHECK(fails([&] { load_idx(scratch / ""); }, {"directory"}));
}

}  // namespace
}  // namespace stepgrad::testing
