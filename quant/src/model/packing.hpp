#pragma once

#include <stepgrad/core/grid.hpp>

namespace stepgrad::quant {

/// Integer codes in row-major order as one uint8 vector: code i is bits [i * b, (i + 1) * b) of it,
/// counted from the lowest bit of the first byte, in two's complement if signed.
Tensor pack(const Tensor& codes, int bits);

/// The inverse of `pack`; `packed` must have the right size.
Tensor unpack(const Tensor& packed, Format format, const Shape& shape);

}  // namespace stepgrad::quant
