#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

namespace pictures {

/// A picture as its file stores it.
struct Decoded {
  int64_t height = 0;
  int64_t width = 0;
  std::vector<uint8_t> rgba;
  std::string exif;  ///< As in a JPEG file, from "Exif" on; empty if there is none.

  /// Makes room for the pixels, unless they are past the limit.
  void reserve(int64_t rows, int64_t columns);
  uint8_t* row(int64_t index) { return &rgba[4 * index * width]; }
};

// Errors give the cause, and leave naming the file to the caller.
void decode_png(std::FILE* file, Decoded& picture);
void decode_jpeg(std::FILE* file, Decoded& picture);

}  // namespace pictures
