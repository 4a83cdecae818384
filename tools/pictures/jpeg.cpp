#include <csetjmp>
#include <cstdio>
#include <string_view>

#include <stepgrad/core/error.hpp>

#include "pictures/decoders.hpp"

// These need <cstdio>, and the second needs the first.
#include <jpeglib.h>
//
#include <jerror.h>

namespace pictures {
namespace {

// Real files have about ten. Each one passes over the whole picture, however few bytes it has.
constexpr int kMostScans = 500;

struct JpegReader {
  JpegReader() {
    jpeg.err = jpeg_std_error(&errors);
    jpeg.client_data = this;
    errors.error_exit = on_error;
    // libjpeg only warns of lost data, and fills in grey.
    errors.emit_message = [](j_common_ptr common, int /*level*/) {
      const int code = common->err->msg_code;
      if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE)
        on_error(common);
    };
    progress.progress_monitor = [](j_common_ptr common) {
      JpegReader& reader = *static_cast<JpegReader*>(common->client_data);
      if (reader.jpeg.input_scan_number <= kMostScans) return;
      std::snprintf(reader.cause, sizeof(reader.cause), "it has more than %d scans", kMostScans);
      std::longjmp(reader.start, 1);
    };
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg); }

  static void on_error(j_common_ptr common) {
    JpegReader& reader = *static_cast<JpegReader*>(common->client_data);
    common->err->format_message(common, reader.cause);
    std::longjmp(reader.start, 1);
  }

  jpeg_decompress_struct jpeg{};
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{};
  std::jmp_buf start{};
  char cause[JMSG_LENGTH_MAX] = {};
};

// libjpeg's errors jump back to here, so nothing in this function may need a destructor.
bool run_libjpeg(JpegReader& reader, std::FILE* file, Decoded& picture) {
  jpeg_decompress_struct& jpeg = reader.jpeg;
  if (setjmp(reader.start) != 0) return false;
  jpeg_create_decompress(&jpeg);
  jpeg.progress = &reader.progress;
  jpeg_stdio_src(&jpeg, file);
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xFFFF);
  jpeg_read_header(&jpeg, TRUE);
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with("Exif")) picture.exif = data;
  }
  picture.reserve(jpeg.image_height, jpeg.image_width);
  if (jpeg.out_color_space != JCS_CMYK) jpeg.out_color_space = JCS_EXT_RGBA;
  jpeg_start_decompress(&jpeg);
  for (int64_t y = 0; y < picture.height; ++y) {
    JSAMPROW row = picture.row(y);
    jpeg_read_scanlines(&jpeg, &row, 1);
  }
  return true;
}

}  // namespace

void decode_jpeg(std::FILE* file, Decoded& picture) {
  JpegReader reader;
  if (!run_libjpeg(reader, file, picture))
    throw stepgrad::Error(std::string("the JPEG cannot be decoded: ") + reader.cause);
  if (reader.jpeg.out_color_space != JCS_CMYK) return;
  // The four inks are stored inverted, so 255 is none.
  for (size_t i = 0; i < picture.rgba.size(); i += 4) {
    uint8_t* pixel = &picture.rgba[i];
    for (int c = 0; c < 3; ++c) pixel[c] = static_cast<uint8_t>((pixel[c] * pixel[3] + 127) / 255);
    pixel[3] = 255;
  }
}

}  // namespace pictures
