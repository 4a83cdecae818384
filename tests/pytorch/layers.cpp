#include "cases.hpp"

namespace stepgrad {
namespace {

using namespace nn;
using enum PaddingMode;

TEST_CASE("linear and convolution layers") {
  TORCH_LAYER("nn.Linear(7, 5), r(2,3,7)", Linear(7, 5));
  TORCH_LAYER("nn.Linear(19, 1, False), r(1,19)", Linear(19, 1, {.bias = false}));
  TORCH_LAYER("nn.Conv1d(3, 2, 3, 2, 1), r(2,3,7)", Conv1d(3, 2, 3, {2, 1}));
  TORCH_LAYER("nn.Conv1d(3, 3, 2, 1, 2, 2, 3, False, 'reflect'), r(2,3,7)",
              Conv1d(3, 3, 2, {1, 2, 2, 3, false, Reflect}));
  TORCH_LAYER("nn.Conv1d(3, 2, 4, 1, 'same', padding_mode='circular'), r(2,3,7)",
              Conv1d(3, 2, 4, {.padding = Padding::same(), .padding_mode = Circular}));
  TORCH_LAYER("nn.Conv2d(3, 2, (3,2), 2, 1), r(2,3,5,4)", Conv2d(3, 2, {3, 2}, {2, 1}));
  TORCH_LAYER("nn.Conv2d(4, 2, 2, 1, 0, 2, 2, False), r(1,4,3,4)",
              Conv2d(4, 2, 2, {1, 0, 2, 2, false}));
  TORCH_LAYER("nn.Conv2d(2, 2, 3, 2, (2,1), padding_mode='reflect'), r(1,2,5,4)",
              Conv2d(2, 2, 3, {.stride = 2, .padding = {2, 1}, .padding_mode = Reflect}));
  TORCH_LAYER("nn.Conv2d(2, 2, 3, 1, 1, groups=2, padding_mode='replicate'), r(1,2,5,4)",
              Conv2d(2, 2, 3, {.padding = 1, .groups = 2, .padding_mode = Replicate}));
  TORCH_LAYER("nn.Conv2d(2, 1, (2,4), 1, 'same', padding_mode='circular'), r(1,2,5,4)",
              Conv2d(2, 1, {2, 4}, {.padding = Padding::same(), .padding_mode = Circular}));
  TORCH_LAYER("nn.ConvTranspose2d(2, 3, 3, 2, 1, 1), r(1,2,3,2)",
              ConvTranspose2d(2, 3, 3, {2, 1, 1}));
  TORCH_LAYER("nn.ConvTranspose2d(4, 6, (1,2), 1, 0, 0, 2, False, 2), r(1,4,2,2)",
              ConvTranspose2d(4, 6, {1, 2}, {1, 0, 0, 2, false, 2}));
}

TEST_CASE("normalization layers") {
  TORCH_LAYER("nn.BatchNorm1d(19), r(5,19)", BatchNorm1d(19));
  TORCH_LAYER("nn.BatchNorm1d(3, 0.1, 0.7), r(2,3,7)", BatchNorm1d(3, {0.1F, 0.7F}));
  TORCH_LAYER("nn.BatchNorm2d(3), r(2,3,2,5)", BatchNorm2d(3));
  TORCH_LAYER("nn.BatchNorm2d(1, affine=False), r(1,1,5,4)", BatchNorm2d(1, {.affine = false}));
  TORCH_LAYER("nn.BatchNorm2d(3, track_running_stats=False), r(2,3,2,5)",
              BatchNorm2d(3, {.track_running_stats = false}));
  TORCH_LAYER("nn.GroupNorm(2, 4), r(1,4,3,4)", GroupNorm(2, 4));
  TORCH_LAYER("nn.GroupNorm(1, 3, 0.5, False), r(2,3,7)", GroupNorm(1, 3, {0.5, false}));
  TORCH_LAYER("nn.LayerNorm(7), r(2,3,7)", LayerNorm(7));
  TORCH_LAYER("nn.LayerNorm((3,7)), r(2,3,7)", LayerNorm({3, 7}));
  TORCH_LAYER("nn.LayerNorm(7, 0.5, False), r(2,3,7)", LayerNorm(7, {0.5, false}));
}

TEST_CASE("activation, pooling and reshaping layers") {
  TORCH_LAYER("nn.Identity(), r(37)", Identity());
  TORCH_LAYER("nn.ReLU(), r(2,3,7, scale=3)", ReLU());
  TORCH_LAYER("nn.ReLU6(), r(2,3,7, scale=5)", ReLU6());
  TORCH_LAYER("nn.LeakyReLU(), r(2,3,7, scale=3)", LeakyReLU());
  TORCH_LAYER("nn.LeakyReLU(1.5), r(2,3,7, scale=3)", LeakyReLU(1.5));
  TORCH_LAYER("nn.PReLU(), r(2,3,7)", PReLU());
  TORCH_LAYER("nn.PReLU(3), r(2,3,7)", PReLU(3));
  TORCH_LAYER("nn.Sigmoid(), r(2,3,7, scale=3)", Sigmoid());
  TORCH_LAYER("nn.Tanh(), r(2,3,7, scale=3)", Tanh());
  TORCH_LAYER("nn.SiLU(), r(2,3,7, scale=3)", Swish());
  TORCH_LAYER("nn.Hardswish(), r(2,3,7, scale=3)", Hardswish());
  TORCH_LAYER("nn.Hardsigmoid(), r(2,3,7, scale=3)", Hardsigmoid());
  TORCH_LAYER("nn.GELU(), r(2,3,7, scale=3)", GELU());
  TORCH_LAYER("nn.Softmax(0), r(2,3,7)", Softmax(0));
  TORCH_LAYER("nn.Dropout(1), r(37)", Dropout(1));
  TORCH_LAYER("nn.Flatten(), r(2,3,2,5)", Flatten());
  TORCH_LAYER("nn.Flatten(0, 2), r(2,3,2,5)", Flatten(0, 2));
  TORCH_LAYER("nn.MaxPool2d(3, 2, 1), r(1,2,7,6)", MaxPool2d(3, {2, 1}));
  TORCH_LAYER("nn.AvgPool2d(3, 2, 1, True, False), r(1,2,7,6)", AvgPool2d(3, {2, 1, true, false}));
  TORCH_LAYER("nn.AdaptiveAvgPool2d((3,4)), r(1,2,7,6)", AdaptiveAvgPool2d({3, 4}));
  TORCH_LAYER("nn.AdaptiveMaxPool2d((3,4)), r(1,2,7,6)", AdaptiveMaxPool2d({3, 4}));
  TORCH_LAYER("nn.MaxPool1d(3, 2, 1), r(2,3,7)", MaxPool1d(3, {2, 1}));
  TORCH_LAYER("nn.AvgPool1d(2), r(2,3,7)", AvgPool1d(2));
  TORCH_LAYER("nn.AdaptiveAvgPool1d(3), r(2,3,7)", AdaptiveAvgPool1d(3));
  TORCH_LAYER("nn.AdaptiveMaxPool1d(3), r(2,3,7)", AdaptiveMaxPool1d(3));
  TORCH_LAYER("nn.Upsample(scale_factor=3), r(2,3,7)", Upsample({.scale_factor = 3}));
  TORCH_LAYER("nn.Upsample(None, 2, 'bilinear', True), r(2,3,2,5)",
              Upsample({{}, 2, InterpolationMode::Linear, true}));
}

TEST_CASE("chains of layers") {
  TORCH_LAYER(
      "nn.Sequential(nn.Conv2d(3, 5, 3, 1, 1, bias=False), nn.BatchNorm2d(5), nn.ReLU(), "
      "nn.MaxPool2d(2), nn.Flatten(), nn.Linear(30, 2)), r(2,3,4,6)",
      Sequential(Conv2d(3, 5, 3, {.padding = 1, .bias = false}), BatchNorm2d(5), ReLU(),
                 MaxPool2d(2), Flatten(), Linear(30, 2)));
  TORCH_LAYER("nn.Sequential(nn.Linear(7, 3, False), nn.BatchNorm1d(3), nn.ReLU6()), r(5,7)",
              Sequential(Linear(7, 3, {.bias = false}), BatchNorm1d(3), ReLU6()));
  TORCH_LAYER("nn.Sequential(nn.Linear(7, 3), nn.BatchNorm1d(3)), r(2,3,7)",
              Sequential(Linear(7, 3), BatchNorm1d(3)));
}

TEST_CASE("state dicts in half precision") {
  TORCH_LAYER("nn.Sequential(nn.BatchNorm2d(3), nn.Conv2d(3, 2, 3)), r(2,3,5,4), float16",
              Sequential(BatchNorm2d(3), Conv2d(3, 2, 3)));
  TORCH_LAYER("nn.Sequential(nn.BatchNorm2d(3), nn.Conv2d(3, 2, 3)), r(2,3,5,4), bfloat16",
              Sequential(BatchNorm2d(3), Conv2d(3, 2, 3)));
}

}  // namespace
}  // namespace stepgrad
