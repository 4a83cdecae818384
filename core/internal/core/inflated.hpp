#pragma once

#include <zlib.h>

#include "core/input_file.hpp"

namespace stepgrad::detail {

/// Throws if a file may not unpack to so many bytes.
void expect_expansion(const InputFile& file, uint64_t unpacked);

/// What the compressed data at a file's present place unpacks to; only what is read is unpacked.
class Inflated final : public Input {
 public:
  enum class Wrapper { None, Gzip };

  Inflated(InputFile& packed, Wrapper wrapper);
  ~Inflated() override { inflateEnd(&stream_); }

  /// The place in the file up to which data has been used.
  int64_t place() const { return packed_.place() - stream_.avail_in; }

  size_t read(std::span<char> into) override;
  void expect(int64_t count, const std::string& what) const override;

 private:
  bool refill();
  bool next_member();

  InputFile& packed_;
  Wrapper wrapper_;
  z_stream stream_{};
  std::string chunk_;
  bool ended_ = false;
};

}  // namespace stepgrad::detail
