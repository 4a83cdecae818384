#pragma once

#include <cstdint>
#include <cstdio>
#include <string>

// This needs <cstdio>.
#include <jpeglib.h>

/// Gzip, PNG and JPEG as bytes, for the tests and for the fuzzer's seeds.
namespace stepgrad::testing {

/// A number in `size` bytes, the lowest first.
std::string little(uint64_t value, int size);
/// A number in four bytes, the highest first.
std::string big(uint64_t value);
uint64_t crc(const std::string& bytes);

std::string gzipped(const std::string& content);

struct Png {
  int width = 1;
  int height = 1;
  int colour_type = 0;  ///< 0 grey, 2 RGB, 3 palette, 4 grey and alpha, 6 RGBA.
  int bits = 8;
  std::string rows;         ///< As stored, without the filters' bytes.
  std::string chunks = {};  ///< What stands between the header and the pixels.
};
std::string png_chunk(const std::string& type, const std::string& content);
std::string png(const Png& picture);

/// 16 rows of 32 pixels, of one colour in the top left 16x16 and 0 in every channel elsewhere.
std::string jpeg(J_COLOR_SPACE space, const std::string& colour, bool progressive = false,
                 const std::string& exif = "");
/// A TIFF header and one entry, big-endian.
std::string orientation(int value);

}  // namespace stepgrad::testing
