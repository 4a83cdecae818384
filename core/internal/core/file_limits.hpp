#pragma once

#include <cstdint>

// What a file may claim. docs/formats.md lists the same limits for users.
namespace stepgrad::detail::limits {

constexpr int64_t kAxes = 32;
constexpr int64_t kTensorBytes = int64_t{16} << 30;
/// The product of the other sizes of a tensor without elements, which no bytes vouch for.
constexpr int64_t kEmptyExtent = int64_t{1} << 26;
constexpr int64_t kTensors = 100'000;

constexpr int64_t kNpyHeaderBytes = int64_t{64} << 10;
constexpr int64_t kSafetensorsHeaderBytes = 100'000'000;
constexpr int64_t kJsonDepth = 8;
constexpr int64_t kJsonValues = 4'000'000;

/// A gzip or zip file may unpack to the larger of these bytes and this multiple of its size.
constexpr int64_t kUnpackedBytes = int64_t{1} << 30;
constexpr int64_t kExpansion = 100;

}  // namespace stepgrad::detail::limits
