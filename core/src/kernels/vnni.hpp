#pragma once

#include <cstdint>

// What oneDNN finds out about the CPU, without its header.
namespace stepgrad::detail::kernels::onednn {

/// Whether the CPU has VNNI for vectors of 256 or 512 bits, and ONEDNN_MAX_CPU_ISA allows it.
bool has_vnni(int64_t bits);
/// Whether oneDNN adds up products of bytes in 32 bits. Without VNNI, pairs of them saturate at 16.
inline bool has_wide_byte_products() { return has_vnni(512) || has_vnni(256); }

}  // namespace stepgrad::detail::kernels::onednn
