#include <png.h>

#include <csetjmp>

#include <stepgrad/core/error.hpp>

#include "pictures/decoders.hpp"

namespace pictures {
namespace {

struct PngReader {
  PngReader() = default;
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png, &info, nullptr); }

  static void on_error(png_structp png, const char* cause) {
    static_cast<PngReader*>(png_get_error_ptr(png))->cause = cause;
    png_longjmp(png, 1);
  }

  std::string cause;
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error,
                                           [](png_structp, const char*) {});
  png_infop info = png_create_info_struct(png);
};

// libpng's errors jump back to here, so nothing in this function may need a destructor.
bool run_libpng(png_structp png, png_infop info, std::FILE* file, Decoded& picture) {
  if (setjmp(png_jmpbuf(png)) != 0) return false;
  png_init_io(png, file);
  png_read_info(png, info);
  picture.reserve(png_get_image_height(png, info), png_get_image_width(png, info));
  // The values stay as they are stored, like a dataset's: no gamma is applied.
  png_set_expand(png);
  png_set_scale_16(png);
  png_set_gray_to_rgb(png);
  png_set_add_alpha(png, 0xFF, PNG_FILLER_AFTER);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  for (int pass = 0; pass < passes; ++pass) {
    for (int64_t y = 0; y < picture.height; ++y) png_read_row(png, picture.row(y), nullptr);
  }
  png_read_end(png, info);
  return true;
}

}  // namespace

void decode_png(std::FILE* file, Decoded& picture) {
  PngReader reader;
  if (reader.info == nullptr) throw stepgrad::Error("libpng could not start");
  if (!run_libpng(reader.png, reader.info, file, picture)) {
    throw stepgrad::Error(std::feof(file) != 0 ? "the PNG is truncated"
                                               : "the PNG is damaged: " + reader.cause);
  }
  png_uint_32 size = 0;
  png_bytep exif = nullptr;
  if (png_get_eXIf_1(reader.png, reader.info, &size, &exif) != 0)
    picture.exif.assign("Exif\0\0", 6).append(exif, exif + size);
}

}  // namespace pictures
