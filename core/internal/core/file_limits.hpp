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

constexpr int64_t kNodes = 50'000;
constexpr int64_t kGraphInputsOrOutputs = 1000;
constexpr int64_t kNameBytes = 1000;
/// Of a shape or an attribute; `pad` has two numbers for each axis.
constexpr int64_t kListLength = 2 * kAxes;
/// Of one value of a graph, for one sample.
constexpr int64_t kValueElements = int64_t{1} << 28;
/// What three samples may take in one tensor and at one time, and what one to three take in all.
constexpr double kGraphTensorBytes = 0x1p32;
constexpr double kGraphMemoryBytes = 0x1p34;
constexpr double kGraphOperations = 0x1p43;

/// Protobuf's own limit; external data comes on top.
constexpr int64_t kOnnxBytes = INT32_MAX;
constexpr int64_t kOnnxAttributes = 16;
/// Of sizes, axes or indices that an op reads from a constant.
constexpr int64_t kOnnxListLength = int64_t{1} << 20;
/// The constants that an ONNX file computes may take these bytes and this multiple of its tensors'.
constexpr double kFoldedBytes = 0x1p28;
constexpr double kFoldedPerStored = 16;

}  // namespace stepgrad::detail::limits
