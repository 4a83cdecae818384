#pragma once

#include "data/dataset.hpp"
#include "support/checks.hpp"
#include "tools/encoded_bytes.hpp"

/// The bytes of files as other programs write them, made without the library's writers.
namespace stepgrad::testing {

/// Writes a file and the folders above it, and returns its path.
std::filesystem::path put(const std::filesystem::path& path, const std::string& content);

/// Of uint8 values.
std::string idx(const Tensor& values);
/// `descr` is NumPy's, such as ">f8", and must have the size of the tensor's dtype.
std::string npy(const Tensor& values, const std::string& descr, bool fortran_order = false);
/// An undefined tensor stands for an array of two letters.
std::string npz(const std::vector<std::pair<std::string, Tensor>>& arrays);

/// Of uint8 [H, W] or [H, W, 1 or 3].
std::string png_of(const Tensor& pixels);

/// Random uint8 pixels.
Tensor noise(const Shape& shape, uint64_t seed = 0);
/// uint8 labels that go through `classes` numbers from `first` again and again.
Tensor cycle(int64_t count, int classes, int first = 0);

/// Whether the samples are these uint8 images, in any shape, and these indices of classes.
Verdict holds(const datasets::Samples& samples, const Tensor& images, const Tensor& labels);
/// Whether `text` holds `part`.
Verdict says(const std::string& text, const std::string& part);
Verdict says(const datasets::Notes& notes, const std::string& part);

}  // namespace stepgrad::testing
