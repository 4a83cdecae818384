#pragma once

#include <bit>

#include <stepgrad/core/tensor.hpp>

#include "core/input_file.hpp"

namespace stepgrad::detail {

/// Throws if a file may not hold such a tensor; `what` names it for the message.
void expect_storable(const std::string& what, const Shape& shape, DType dtype);

/// The bytes of a tensor that a file describes, which must be storable.
int64_t stored_bytes(const std::string& what, const Shape& shape, DType dtype);

/// Reads row-major values straight into a tensor, which is only made if they can all be there.
Tensor read_tensor(Input& input, const std::string& what, const Shape& shape, DType dtype,
                   std::endian order = std::endian::little);

}  // namespace stepgrad::detail
