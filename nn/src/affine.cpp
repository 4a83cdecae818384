// The one transform that resamples images; the others only pick their pixels.
#include <cmath>
#include <numbers>

#include <stepgrad/nn/data.hpp>

#include "core/fail.hpp"
#include "core/kernels/layout.hpp"
#include "core/parallel.hpp"

namespace stepgrad::nn {

using namespace detail;

namespace {

constexpr std::string_view kName = "random_affine";
constexpr int64_t kDraws = 5;

struct Point {
  float y;
  float x;
};

// One image's change, undone: it says where each pixel of the result comes from.
class Warp {
 public:
  // Each of the draws lies between -1 and 1.
  Warp(const RandomAffineOptions& most, Pair size, const float* draws)
      : centre_{static_cast<float>(size.h - 1) / 2, static_cast<float>(size.w - 1) / 2},
        shift_{draws[0] * static_cast<float>(most.shift.h),
               draws[1] * static_cast<float>(most.shift.w)},
        sine_(std::sin(draws[2] * radians(most.degrees))),
        cosine_(std::cos(draws[2] * radians(most.degrees))),
        slant_(std::tan(draws[3] * radians(most.shear_degrees))),
        scale_(1 + draws[4] * most.scale_change) {}

  Point source(int64_t row, int64_t column) const {
    const float y = static_cast<float>(row) - centre_.y - shift_.y;
    const float x = static_cast<float>(column) - centre_.x - shift_.x;
    const Point upright = {cosine_ * y - sine_ * x, sine_ * y + cosine_ * x};
    return {upright.y / scale_ + centre_.y, (upright.x - slant_ * upright.y) / scale_ + centre_.x};
  }

 private:
  static float radians(float degrees) { return degrees * std::numbers::pi_v<float> / 180; }

  Point centre_;
  Point shift_;
  float sine_;
  float cosine_;
  float slant_;
  float scale_;
};

float bilinear(const float* plane, Pair size, Point at) {
  const bool is_near = at.y > -1 && at.y < static_cast<float>(size.h) && at.x > -1 &&
                       at.x < static_cast<float>(size.w);
  if (!is_near) return 0;
  const Pair corner = {static_cast<int64_t>(at.y + 1) - 1, static_cast<int64_t>(at.x + 1) - 1};
  const Point share = {at.y - static_cast<float>(corner.h), at.x - static_cast<float>(corner.w)};
  const auto pixel = [&](int64_t row, int64_t column) {
    const bool inside = row >= 0 && row < size.h && column >= 0 && column < size.w;
    return inside ? plane[row * size.w + column] : 0;
  };
  const auto along = [&](int64_t row) {
    return pixel(row, corner.w) * (1 - share.x) + pixel(row, corner.w + 1) * share.x;
  };
  return along(corner.h) * (1 - share.y) + along(corner.h + 1) * share.y;
}

Tensor warped(const Tensor& images, const RandomAffineOptions& most, const Tensor& draws) {
  const Pair size = {images.size(2), images.size(3)};
  const int64_t pixels = size.h * size.w;
  const int64_t channels = images.size(1);
  Tensor result = empty(images.shape());
  const float* from = data(images);
  const float* drawn = data(draws);
  float* to = mutable_data(result);
  parallel_for(images.size(0) * channels, 16 * pixels, [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      const Warp warp(most, size, drawn + plane / channels * kDraws);
      float* next = to + plane * pixels;
      for (int64_t row = 0; row < size.h; ++row) {
        for (int64_t column = 0; column < size.w; ++column)
          *next++ = bilinear(from + plane * pixels, size, warp.source(row, column));
      }
    }
  });
  return result;
}

}  // namespace

Transform random_affine(const RandomAffineOptions& most) {
  if (!(most.degrees >= 0 && most.degrees <= 180))
    fail(kName, "degrees is {}, outside 0 to 180", most.degrees);
  if (!(most.scale_change >= 0 && most.scale_change < 1))
    fail(kName, "scale_change is {}; it is a share from 0 to below 1", most.scale_change);
  if (!(most.shear_degrees >= 0 && most.shear_degrees < 90))
    fail(kName, "shear_degrees is {}, outside 0 to below 90", most.shear_degrees);
  if (most.shift.h < 0 || most.shift.w < 0)
    fail(kName, "the shift [{}, {}] is negative", most.shift.h, most.shift.w);
  return [most](const Tensor& images, Generator& random) {
    if (images.rank() != 4 || images.dtype() != DType::Float32) {
      fail(kName, "inputs are {}, not float32 [N, C, H, W]", dtype_and_shape(images));
    }
    return warped(kernels::to_row_major(images), most,
                  random.uniform({images.size(0), kDraws}, -1, 1));
  };
}

}  // namespace stepgrad::nn
