#pragma once

#include <filesystem>

#include <stepgrad/core/tensor.hpp>

/// PNG and JPEG files as a model's input. This is no part of the API.
namespace pictures {

struct Options {
  int64_t channels = 1;  ///< 1 for grey, or 3 for red, green and blue.
  bool invert = false;
  bool transpose = false;
};

/// Whether a file starts as PNG or JPEG does.
bool is_picture(const std::filesystem::path& path);

/// The upright picture as float32 [1, C, H, W] from 0 to 1; what is transparent becomes 0.
stepgrad::Tensor read(const std::filesystem::path& path, Options options = {});
/// The same as uint8, from 0 to 255.
stepgrad::Tensor read_levels(const std::filesystem::path& path, Options options = {});

}  // namespace pictures
