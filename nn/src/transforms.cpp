#include <stepgrad/nn/data.hpp>

#include "autograd/op.hpp"
#include "core/fail.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad::nn {

using namespace detail;
using kernels::positions;

namespace {

// A transform that rebuilds each image from the positions that `choose(axis, size, random)` gives.
template <class F>
Transform per_image(std::string_view name, F choose) {
  return [=](const Tensor& images, Generator& random) {
    if (images.rank() != 4 || images.size(0) == 0) {
      fail(name, "inputs have shape {}, not [N, C, H, W]", to_string(images.shape()));
    }
    Tensors changed;
    for (int64_t n = 0; n < images.size(0); ++n) {
      const Shape rows = choose(&Pair::h, images.size(2), random);
      const Shape columns = choose(&Pair::w, images.size(3), random);
      changed.push_back(
          kernels::take(kernels::take(kernels::take(images, 0, {&n, 1}), 2, rows), 3, columns));
    }
    return kernels::concat(changed, 0);
  };
}

Transform random_flip(std::string_view name, int64_t Pair::*flipped, float p) {
  expect_probability(name, p);
  return per_image(name, [=](int64_t Pair::*axis, int64_t size, Generator& random) {
    const bool flips = axis == flipped && random.uniform({}).item() < p;
    return flips ? positions(size, size - 1, size, -1) : positions(size, 0, size);
  });
}

}  // namespace

Transform random_shift(Pair most) {
  if (most.h < 0 || most.w < 0)
    fail("random_shift", "the shift [{}, {}] is negative", most.h, most.w);
  return per_image("random_shift", [=](int64_t Pair::*axis, int64_t size, Generator& random) {
    return positions(size, random.below(2 * most.*axis + 1) - most.*axis, size);
  });
}

Transform random_crop(Pair size, Pair padding) {
  return per_image("random_crop", [=](int64_t Pair::*axis, int64_t given, Generator& random) {
    const int64_t slack = given + 2 * padding.*axis - size.*axis;
    if (size.*axis < 1 || padding.*axis < 0 || slack < 0) {
      fail("random_crop", "{} pixels cannot be cut from {} padded by {}", size.*axis, given,
           padding.*axis);
    }
    return positions(given, random.below(slack + 1) - padding.*axis, size.*axis);
  });
}

Transform random_horizontal_flip(float p) {
  return random_flip("random_horizontal_flip", &Pair::w, p);
}

Transform random_vertical_flip(float p) { return random_flip("random_vertical_flip", &Pair::h, p); }

}  // namespace stepgrad::nn
