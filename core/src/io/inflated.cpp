#include "core/inflated.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/file_limits.hpp"

namespace stepgrad::detail {
namespace {

constexpr size_t kFirstChunk = 512;
constexpr size_t kLargestChunk = size_t{256} << 10;
// Deflate's longest match, of 258 bytes, takes two bits at least.
constexpr int64_t kBestRatio = 1032;

}  // namespace

void expect_expansion(const InputFile& file, uint64_t unpacked) {
  const uint64_t most = file.size()
                            ? std::max(limits::kUnpackedBytes, limits::kExpansion * *file.size())
                            : limits::kUnpackedBytes;
  if (unpacked > most) {
    throw Error(
        fmt::format("it claims to unpack to {} bytes, and the limit is {} GiB or {} times the "
                    "file's size; if that is no damage, store it uncompressed",
                    unpacked, limits::kUnpackedBytes >> 30, limits::kExpansion));
  }
}

Inflated::Inflated(InputFile& packed, Wrapper wrapper) : packed_(packed), wrapper_(wrapper) {
  if (inflateInit2(&stream_, wrapper == Wrapper::Gzip ? 16 + MAX_WBITS : -MAX_WBITS) != Z_OK) {
    throw Error("zlib could not start");
  }
}

// Chunks start small, so that each of an archive's many small members reads little beyond its end.
bool Inflated::refill() {
  if (stream_.avail_in == 0) {
    chunk_ = packed_.up_to(std::clamp(2 * chunk_.size(), kFirstChunk, kLargestChunk));
    stream_.next_in = reinterpret_cast<const Bytef*>(chunk_.data());
    stream_.avail_in = static_cast<uInt>(chunk_.size());
  }
  return stream_.avail_in > 0;
}

// Parallel compressors write several gzip members one after another. Anything else is padding.
bool Inflated::next_member() {
  return wrapper_ == Wrapper::Gzip && refill() && *stream_.next_in == 0x1f &&
         inflateReset(&stream_) == Z_OK;
}

size_t Inflated::read(std::span<char> into) {
  size_t filled = 0;
  while (filled < into.size() && !ended_) {
    refill();
    const auto room = static_cast<uInt>(std::min<size_t>(into.size() - filled, UINT32_MAX));
    stream_.next_out = reinterpret_cast<Bytef*>(&into[filled]);
    stream_.avail_out = room;
    const int status = inflate(&stream_, Z_NO_FLUSH);
    filled += room - stream_.avail_out;
    if (status == Z_STREAM_END) {
      ended_ = !next_member();
    } else if (status == Z_BUF_ERROR) {
      throw Error("the compressed data is truncated");
    } else if (status != Z_OK) {
      throw Error(fmt::format("the compressed data is damaged ({})",
                              stream_.msg != nullptr ? stream_.msg : zError(status)));
    }
  }
  return filled;
}

void Inflated::expect(int64_t count, const std::string& what) const {
  expect_expansion(packed_, count);
  if (packed_.size() && count / kBestRatio > *packed_.size()) {
    throw Error(fmt::format("the file is truncated: {} needs {} bytes, more than {} can unpack to",
                            what, count, *packed_.size()));
  }
}

}  // namespace stepgrad::detail
