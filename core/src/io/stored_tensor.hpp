#pragma once

#include <bit>

#include <stepgrad/core/tensor.hpp>

#include "core/input_file.hpp"

namespace stepgrad::detail {

/// The bytes of a tensor that a file describes; throws if the shape is beyond the limits. `what`
/// names the tensor for the message.
int64_t stored_bytes(const std::string& what, const Shape& shape, DType dtype);

/// Reads row-major values straight into a tensor, which is only made if they can all be there.
Tensor read_tensor(Input& input, const std::string& what, const Shape& shape, DType dtype,
                   std::endian order = std::endian::little);

}  // namespace stepgrad::detail
