#include "pictures/picture.hpp"

#include <fmt/format.h>
#include <libexif/exif-data.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <memory>

#include <stepgrad/core/error.hpp>

#include "pictures/decoders.hpp"

using namespace stepgrad;

namespace pictures {
namespace {

constexpr int64_t kMostPixels = 120'000'000;

using Decoder = void (*)(std::FILE*, Decoded&);

Decoder decoder_for(const std::filesystem::path& path) {
  std::string start(4, '\0');
  // A pipe could not be read a second time.
  if (is_regular_file(path)) std::ifstream(path, std::ios::binary).read(start.data(), 4);
  if (start == "\x89PNG") return decode_png;
  return start.starts_with("\xFF\xD8\xFF") ? decode_jpeg : nullptr;
}

// From 1 to 8: 2, 3, 7 and 8 mirror the stored columns, 3, 4, 6 and 7 the rows, and 5 to 8 then
// swap both.
int orientation_in(const std::string& exif) {
  if (exif.empty()) return 1;
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(exif.data()), exif.size()),
      exif_data_unref);
  const ExifEntry* entry =
      data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->size < 2) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

float value_of(const uint8_t* rgba, int64_t channel, const Options& options) {
  // The weights of ITU-R BT.601, in whole numbers so that grey stays exactly as it is.
  int thousandths =
      options.channels == 1 ? 299 * rgba[0] + 587 * rgba[1] + 114 * rgba[2] : 1000 * rgba[channel];
  if (options.invert) thousandths = 255'000 - thousandths;
  return static_cast<float>(thousandths) / 1000 / 255 * (static_cast<float>(rgba[3]) / 255);
}

uint8_t level_of(const uint8_t* rgba, int64_t channel, const Options& options) {
  // The same weights in 16 bits, which round as Pillow's do.
  int level = options.channels == 1
                  ? (19595 * rgba[0] + 38470 * rgba[1] + 7471 * rgba[2] + 0x8000) >> 16
                  : rgba[channel];
  if (options.invert) level = 255 - level;
  return static_cast<uint8_t>((level * rgba[3] + 127) / 255);
}

Decoded decoded(const std::filesystem::path& path) try {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"));
  if (!file) throw Error(fmt::format("cannot read the file: {}", std::strerror(errno)));
  const Decoder decode = decoder_for(path);
  if (decode == nullptr) throw Error("it is neither PNG nor JPEG");
  Decoded picture;
  decode(file.get(), picture);
  return picture;
} catch (const Error& error) {
  throw Error(fmt::format("{}: {}", path.string(), error.what()));
}

template <class T, T (*kValueOf)(const uint8_t*, int64_t, const Options&)>
Tensor upright(Decoded picture, const Options& options) {
  const int orientation = orientation_in(picture.exif);
  const bool mirror_columns = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool mirror_rows =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool swap = (orientation >= 5) != options.transpose;
  const int64_t height = picture.height;
  const int64_t width = picture.width;
  const Tensor result =
      zeros({1, options.channels, swap ? width : height, swap ? height : width}, dtype_of<T>());
  const auto values = result.write<T>();
  for (int64_t y = 0; y < height; ++y) {
    const uint8_t* row = picture.row(mirror_rows ? height - 1 - y : y);
    for (int64_t x = 0; x < width; ++x) {
      for (int64_t c = 0; c < options.channels; ++c) {
        values[c * height * width + (swap ? x * height + y : y * width + x)] =
            kValueOf(row + 4 * (mirror_columns ? width - 1 - x : x), c, options);
      }
    }
  }
  return result;
}

}  // namespace

void Decoded::reserve(int64_t rows, int64_t columns) {
  if (rows * columns > kMostPixels) {
    throw Error(fmt::format("it has {}x{} pixels, and the limit is {} million", rows, columns,
                            kMostPixels / 1'000'000));
  }
  height = rows;
  width = columns;
  rgba.resize(4 * rows * columns);
}

bool is_picture(const std::filesystem::path& path) { return decoder_for(path) != nullptr; }

Tensor read(const std::filesystem::path& path, Options options) {
  return upright<float, value_of>(decoded(path), options);
}

Tensor read_levels(const std::filesystem::path& path, Options options) {
  return upright<uint8_t, level_of>(decoded(path), options);
}

}  // namespace pictures
