#pragma once

#include <stepgrad/core/tensor.hpp>

namespace datasets {

/// FNV-1a of the tensors' bytes. Checkpoints and model files record it.
inline uint64_t checksum(const stepgrad::Tensors& parts) {
  uint64_t hash = 0xCBF29CE484222325;
  for (const stepgrad::Tensor& part : parts) {
    for (const std::byte value : part.read_bytes())
      hash = (hash ^ static_cast<uint64_t>(value)) * 0x100000001B3;
  }
  return hash;
}

}  // namespace datasets
