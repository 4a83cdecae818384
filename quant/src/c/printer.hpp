#pragma once

#include <stepgrad/quant/model.hpp>

#include "c/memory.hpp"
#include "c/source.hpp"
#include "quant/preprocessing.hpp"

// Writes a program's definitions. In all of them, @ stands for the prefix.
namespace stepgrad::quant::c {

/// A function for each step, and @_run.
std::vector<CStepInfo> print_steps(const Program& program, const Memory& memory, const Graph& graph,
                                   Source& source);  // print_steps.cpp

/// @_encode and @_encode_bytes; `bytes` says what the model's input is for a stored byte.
void print_encoding(const Program& program, const Shape& input, const detail::Normalizer& bytes,
                    Source& source);  // print_ends.cpp

/// @_decode and @_classify.
void print_decoding(const Program& program, Source& source);  // print_ends.cpp

/// The codes that @_encode makes of a batch, by the engine's arithmetic.
std::vector<uint8_t> encoded(const Program& program, const Tensor& inputs);  // print_ends.cpp

}  // namespace stepgrad::quant::c
