#pragma once

#include "plan/plan.hpp"

namespace stepgrad::quant::c {

// Remedies that several errors share.
inline constexpr std::string_view kPlaceQuanters =
    "`stepgrad quantize` and quant::place_quanters put quanters between the steps of a float "
    "model; where they have not, it is part of a normalization, such as LayerNorm or GroupNorm, or "
    "of attention, so replace that";
inline constexpr std::string_view kBeforeEncode =
    "take it out of the model and apply it before model_encode";
inline constexpr std::string_view kAfterDecode =
    "take it out of the model and apply it to model_decode's result";

/// Throws in the name of a node and its layer.
[[noreturn]] void refuse(const Plan& plan, int node, std::string_view cause,
                         std::string_view remedy);

/// Throws for all that shows without lowering: the interface, sizes, formats and kinds of ops.
void expect_exportable(const Plan& plan);

/// By value, whether it follows from the input in float, with no quantizer on the way.
std::vector<bool> before_quantizers(const Plan& plan);

}  // namespace stepgrad::quant::c
