#include "tools/encoded_bytes.hpp"

#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <vector>

namespace stepgrad::testing {
namespace {

using namespace std::string_literals;

std::string deflated(std::string content, int window_bits) {
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, window_bits, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, content.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(content.data());
  stream.avail_in = content.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  if (deflate(&stream, Z_FINISH) != Z_STREAM_END) throw std::runtime_error("deflate failed");
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

}  // namespace

std::string little(uint64_t value, int size) {
  std::string bytes;
  for (int i = 0; i < size; ++i) bytes += static_cast<char>(value >> 8 * i);
  return bytes;
}

std::string big(uint64_t value) {
  const std::string bytes = little(value, 4);
  return {bytes.rbegin(), bytes.rend()};
}

uint64_t crc(const std::string& bytes) {
  return crc32(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string gzipped(const std::string& content) { return deflated(content, 16 + MAX_WBITS); }

std::string png_chunk(const std::string& type, const std::string& content) {
  return big(content.size()) + type + content + big(crc(type + content));
}

std::string png(const Png& picture) {
  const size_t row = std::max<size_t>(picture.rows.size() / picture.height, 1);
  std::string filtered;
  for (size_t at = 0; at < picture.rows.size(); at += row)
    filtered += '\0' + picture.rows.substr(at, row);
  const std::string header = big(picture.width) + big(picture.height) + little(picture.bits, 1) +
                             little(picture.colour_type, 4);
  return "\x89PNG\r\n\x1a\n" + png_chunk("IHDR", header) + picture.chunks +
         png_chunk("IDAT", deflated(filtered, MAX_WBITS)) + png_chunk("IEND", "");
}

std::string jpeg(J_COLOR_SPACE space, const std::string& colour, bool progressive,
                 const std::string& exif) {
  jpeg_compress_struct writer{};
  jpeg_error_mgr errors{};
  writer.err = jpeg_std_error(&errors);
  jpeg_create_compress(&writer);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&writer, &bytes, &size);
  writer.image_height = 16;
  writer.image_width = 32;
  writer.input_components = static_cast<int>(colour.size());
  writer.in_color_space = space;
  jpeg_set_defaults(&writer);
  jpeg_set_quality(&writer, 100, TRUE);
  if (progressive) jpeg_simple_progression(&writer);
  jpeg_start_compress(&writer, TRUE);
  if (!exif.empty())
    jpeg_write_marker(&writer, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(exif.data()),
                      exif.size());
  std::vector<JSAMPLE> row(32 * colour.size());
  for (size_t i = 0; i < row.size() / 2; ++i) row[i] = colour[i % colour.size()];
  for (JSAMPROW start = row.data(); writer.next_scanline < 16;)
    jpeg_write_scanlines(&writer, &start, 1);
  jpeg_finish_compress(&writer);
  jpeg_destroy_compress(&writer);
  const std::string file(bytes, bytes + size);
  std::free(bytes);
  return file;
}

std::string orientation(int value) {
  return "MM\0*\0\0\0\x08\0\1\x01\x12\0\3\0\0\0\1\0"s + static_cast<char>(value) +
         std::string(6, '\0');
}

}  // namespace stepgrad::testing
