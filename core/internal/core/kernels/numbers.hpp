#pragma once

#include "core/kernels/quantize.hpp"

namespace stepgrad::detail::kernels {

/// Numbers that a kernel reads as floats: float32, bfloat16, int16, or the codes of a lattice.
struct Numbers {
  Numbers(const float* floats = nullptr) : data(floats) {}
  Numbers(const void* numbers, DType type) : data(numbers), dtype(type) {}
  Numbers(const void* codes, const Lattice& of)
      : data(codes), dtype(Format{of.encoding}.dtype()), lattice(of) {}

  /// Those from `index` on.
  Numbers from(int64_t index) const {
    Numbers rest = *this;
    rest.data = static_cast<const std::byte*>(data) + index * size_of(dtype);
    return rest;
  }

  const void* data;
  DType dtype = DType::Float32;
  Lattice lattice = {};  ///< For int8 and uint8.
};

/// Where a kernel writes floats: as float32, rounded to bfloat16, or as int16 if they are such.
struct Results {
  Results(float* floats = nullptr) : data(floats) {}
  Results(void* numbers, DType type) : data(numbers), dtype(type) {}

  /// All of a tensor, in its own order; none if it is undefined.
  static Results in(const Tensor& tensor) {
    return tensor.defined() ? Results(mutable_bytes(tensor), tensor.dtype()) : Results();
  }

  Results from(int64_t index) const {
    return {static_cast<std::byte*>(data) + index * size_of(dtype), dtype};
  }

  void* data;
  DType dtype = DType::Float32;
};

}  // namespace stepgrad::detail::kernels
