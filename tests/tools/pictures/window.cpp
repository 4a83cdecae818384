// tests/interop/test_pictures.py compares the same with torchvision.
#include "pictures/window.hpp"

#include "tools/users_files.hpp"

namespace stepgrad::testing {
namespace {

Tensor row(const std::vector<uint8_t>& levels) {
  return tensor(levels, {1, 1, 1, std::ssize(levels)});
}

TEST_CASE("the shorter side is scaled as asked, or just enough to cover the window") {
  CHECK(pictures::scaled_size({375, 500}, 224, 256) == Pair(256, 341));
  CHECK(pictures::scaled_size({500, 333}, 224, std::nullopt) == Pair(336, 224));
  CHECK(pictures::scaled_size({100, 150}, {20, 60}, std::nullopt) == Pair(40, 60));
  CHECK(pictures::scaled_size({20, 60}, {20, 60}, std::nullopt) == Pair(20, 60));
}

TEST_CASE("the window is cut from the centre, with a half rounded to even") {
  const Tensor picture = noise({1, 3, 9, 7});
  CHECK(identical(pictures::cut_window(picture, {9, 7}, {9, 7}), picture));
  CHECK(
      identical(pictures::cut_window(picture, {9, 7}, 4), slice(slice(picture, 2, 2, 6), 3, 2, 6)));
}

TEST_CASE("scaling is bilinear, and wider where it shrinks") {
  CHECK(identical(pictures::cut_window(row({0, 200}), {1, 4}, {1, 4}), row({0, 50, 150, 200})));
  // Weights of 1, 3, 3 and 1, of which an edge loses one.
  CHECK(identical(pictures::cut_window(row({70, 0, 0, 80, 0, 0}), {1, 3}, {1, 3}),
                  row({30, 30, 11})));
  const Tensor white = full({1, 1, 3, 5000}, 255, DType::UInt8);
  CHECK(identical(pictures::cut_window(white, {2, 3}, 2), full({1, 1, 2, 2}, 255, DType::UInt8)));
}

}  // namespace
}  // namespace stepgrad::testing
