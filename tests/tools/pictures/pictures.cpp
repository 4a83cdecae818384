#include "pictures/picture.hpp"
#include "tools/users_files.hpp"

namespace stepgrad::testing {
namespace {

using namespace std::string_literals;

Tensor read(const std::string& file, pictures::Options options = {}) {
  const Scratch scratch;
  return pictures::read(put(scratch / "图 1", file), options);
}

Tensor grey(const std::vector<float>& values, int64_t height = 1) {
  return tensor(values, {1, 1, height, std::ssize(values) / height}) / 255;
}

TEST_CASE("every kind of PNG gives the stored values") {
  const std::string palette = png_chunk("PLTE", "\xFF\xFF\xFF\x55\x55\x55\0\0\0"s);
  for (const Png& picture :
       {Png{3, 1, 0, 8, "\0\x55\xFF"s}, Png{3, 1, 0, 2, "\x1C"},
        Png{3, 1, 0, 16, "\0\0\x55\x55\xFF\xFF"s},
        Png{3, 1, 0, 8, "\0\x55\xFF"s, png_chunk("gAMA", "\0\1\x86\xA0"s)},
        Png{3, 1, 2, 8, "\0\0\0\x55\x55\x55\xFF\xFF\xFF"s}, Png{3, 1, 3, 8, "\2\1\0"s, palette},
        Png{3, 1, 4, 8, "\x80\0\xFF\x55\xFF\xFF"s},
        Png{3, 1, 3, 8, "\0\1\3"s,
            png_chunk("PLTE", std::string(12, '\xFF')) + png_chunk("tRNS", "\0\x55"s)},
        Png{3, 1, 6, 8, "\xFF\0\0\0\x55\x55\x55\xFF\xFF\xFF\xFF\xFF"s}}) {
    CAPTURE(picture.colour_type);
    CAPTURE(picture.bits);
    CHECK(identical(read(png(picture)), grey({0, 85, 255})));
  }
}

TEST_CASE("colour becomes grey by BT.601, or stays for a model that takes it") {
  const std::string file = png({2, 1, 2, 8, "\xFF\0\0\0\x64\xC8"s});
  CHECK(close(read(file), grey({0.299F * 255, 0.587F * 100 + 0.114F * 200})));
  CHECK(identical(read(file, {.channels = 3}),
                  reshape(grey({255, 0, 0, 100, 0, 200}), {1, 3, 1, 2})));
}

TEST_CASE("inverting leaves what is transparent as background") {
  CHECK(identical(read(png({3, 1, 4, 8, "\0\0\0\xFF\xF0\xFF"s}), {.invert = true}),
                  grey({0, 255, 15})));
}

TEST_CASE("each EXIF orientation is set upright") {
  // By the standard's table of where the stored first row and first column belong.
  const std::vector<float> upright[] = {{1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4}, {6, 5, 4, 3, 2, 1},
                                        {4, 5, 6, 1, 2, 3}, {1, 4, 2, 5, 3, 6}, {4, 1, 5, 2, 6, 3},
                                        {6, 3, 5, 2, 4, 1}, {3, 6, 2, 5, 1, 4}};
  for (int value = 1; value <= 8; ++value) {
    CAPTURE(value);
    const std::string file =
        png({3, 2, 0, 8, "\1\2\3\4\5\6", png_chunk("eXIf", orientation(value))});
    const Tensor expected = grey(upright[value - 1], value <= 4 ? 2 : 3);
    CHECK(identical(read(file), expected));
    CHECK(identical(read(file, {.transpose = true}), transpose(expected, 2, 3)));
  }
}

TEST_CASE("JPEG is read in grey, colour, CMYK, progressive and turned") {
  const Tensor expected = concat({full({1, 1, 16, 16}, 0.4), zeros({1, 1, 16, 16})}, 3);
  for (const std::string& file :
       {jpeg(JCS_GRAYSCALE, "\x66"), jpeg(JCS_RGB, "\x66\x66\x66"),
        jpeg(JCS_RGB, "\x66\x66\x66", true), jpeg(JCS_CMYK, "\xFF\xFF\xFF\x66")})
    CHECK(close(read(file), expected, 0.02));
  CHECK(close(read(jpeg(JCS_GRAYSCALE, "\x66", false, "Exif\0\0"s + orientation(6))),
              transpose(expected, 2, 3), 0.02));
}

TEST_CASE("a picture that is cut off, damaged or too large is refused") {
  const std::string whole = png({3, 1, 0, 8, "abc"});
  CHECK(fails([&] { read(whole.substr(0, whole.size() - 20)); }, {"图 1", "truncated"}));
  CHECK(fails([&] { read(std::string(whole).replace(20, 1, "x")); }, {"damaged"}));
  CHECK(fails([&] { read(png({20'000, 30'000, 0, 8, "abc"})); }, {"30000x20000", "limit"}));
  std::string photo = jpeg(JCS_GRAYSCALE, "\x66");
  CHECK(fails([&] { read(photo.substr(0, photo.size() - 8)); }, {"JPEG", "Premature end"}));
  CHECK(fails([&] { read(photo.replace(photo.find("\xFF\xC0") + 5, 4, "\x75\x30\x4E\x20")); },
              {"30000x20000", "limit"}));
  CHECK(fails([&] { read("GIF89a"); }, {"neither PNG nor JPEG"}));
}

}  // namespace
}  // namespace stepgrad::testing
