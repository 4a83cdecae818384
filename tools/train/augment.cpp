#include "train/augment.hpp"

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>

using namespace stepgrad;

namespace train {
namespace {

int64_t longest_shift(int64_t side) { return side < 4 ? 0 : std::max<int64_t>(side / 8, 1); }

Tensor shift(const Tensor& images, Generator& random) {
  const Pair most(longest_shift(images.size(2)), longest_shift(images.size(3)));
  return nn::random_shift(most)(images, random);
}

Tensor affine(const Tensor& images, Generator& random) {
  const Pair most(images.size(2) / 14, images.size(3) / 14);
  return nn::random_affine(
      {.degrees = 10, .shift = most, .scale_change = 0.1F, .shear_degrees = 6})(images, random);
}

// Makes a transform that fills with zeros fill with `blank`.
nn::Transform filling(const std::vector<float>& blank, const nn::Transform& transform) {
  const Tensor fill = tensor(blank, {1, std::ssize(blank), 1, 1});
  return [fill, transform](const Tensor& images, Generator& random) {
    return transform(images - fill, random) + fill;
  };
}

nn::Transform for_channels_last(const nn::Transform& transform) {
  return [transform](const Tensor& images, Generator& random) {
    return permute(transform(permute(images, {0, 3, 1, 2}), random), {0, 2, 3, 1});
  };
}

}  // namespace

std::vector<std::string> augmentation_kinds() { return {"shift", "flip", "affine"}; }

std::vector<nn::Transform> transforms_for(const Augmentation& augmentation) {
  std::vector<nn::Transform> transforms;
  const auto& [kinds, channel_axis, blank] = augmentation;
  if (kinds.contains("shift")) transforms.push_back(filling(blank, shift));
  if (kinds.contains("flip")) transforms.push_back(nn::random_horizontal_flip());
  if (kinds.contains("affine")) transforms.push_back(filling(blank, affine));
  if (channel_axis == 3) {
    for (nn::Transform& transform : transforms) transform = for_channels_last(transform);
  }
  return transforms;
}

}  // namespace train
