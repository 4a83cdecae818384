#pragma once

#include <string>

#include <stepgrad/core/error.hpp>
#include <stepgrad/core/tensor.hpp>

#include "core/input_file.hpp"

// One array in the .npy format, as a file of its own or as a member of an .npz file.
namespace stepgrad::detail {

/// The error for an array whose dtype no tensor has.
struct UnsupportedType : Error {
  using Error::Error;
};

/// Reads an array, which must be all that is left of `input`.
Tensor read_npy(Input& input);

/// The content of a .npy file; throws for a dtype that NumPy lacks.
std::string npy_bytes(const Tensor& values);

}  // namespace stepgrad::detail
