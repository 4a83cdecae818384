#pragma once

#include <span>

#include "c/program.hpp"

// Integer forms of the float32 arithmetic that leads to a code, each proved equal to it. In all of
// these, `rounding` is the clamp and the lattice at the end, and the cheapest proved form is taken.
namespace stepgrad::quant::c {

/// The codes that the engine makes of floats whose channels are innermost.
std::vector<uint8_t> codes_of(const Epilogue& epilogue, std::span<const float> values,
                              int64_t channels = 1);

/// The lowest and the highest code that a rounding gives.
std::pair<int, int> end_codes(const Epilogue& rounding);

/// The least and the greatest sum of one channel.
struct Range {
  int64_t least;
  int64_t most;
};

/// For a product's sums; the epilogue has a scale and a shift for each of the ranges.
Requantizer product_form(const std::vector<Range>& ranges, const Epilogue& epilogue);

/// For the totals of an average, with a channel for each kind of window.
Requantizer average_form(const Pooling& pooling, const Epilogue& rounding);

/// For a sum or a product of two codes, whose results `join.table` holds. If there is a form, this
/// clears the table and sets the weights.
std::optional<Requantizer> join_form(Join& join, const Epilogue& rounding);

/// Such as "32-bit" or "64-bit, guarded".
std::string name_of(const Requantizer& form);

}  // namespace stepgrad::quant::c
