#pragma once

#include <string>

#include <stepgrad/core/random.hpp>

namespace stepgrad::fuzz {

/// A file with a change or two, which may bring in a part of `donor`. A safetensors file stays one
/// most of the time, and has its header, its tensors or a model's graph changed. So does an ONNX
/// file.
std::string mutated(const std::string& file, const std::string& donor, Generator& random);

}  // namespace stepgrad::fuzz
