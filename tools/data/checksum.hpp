#pragma once

#include <stepgrad/core/tensor.hpp>

namespace datasets {

inline constexpr uint64_t kEmptyChecksum = 0xCBF29CE484222325;

/// What a checksum becomes with further bytes.
inline uint64_t checksum_after(uint64_t hash, std::span<const std::byte> bytes) {
  for (const std::byte value : bytes) hash = (hash ^ static_cast<uint64_t>(value)) * 0x100000001B3;
  return hash;
}

/// FNV-1a of the tensors' bytes. Checkpoints and model files record it.
inline uint64_t checksum(const stepgrad::Tensors& parts) {
  uint64_t hash = kEmptyChecksum;
  for (const stepgrad::Tensor& part : parts) hash = checksum_after(hash, part.read_bytes());
  return hash;
}

}  // namespace datasets
