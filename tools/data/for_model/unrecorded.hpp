#pragma once

#include "data/for_model/intake.hpp"

// A model file that records no preprocessing takes pixels as the first release gave them, from 0
// to 1 in 256 levels, and other values as they are stored.
namespace datasets {

/// Whether the values could be pixels for this model.
bool look_like_pixels(const stepgrad::Tensor& values, const Intake& intake);

/// Throws what the reading of pixels has refused, with the remedy for values that are none.
[[noreturn]] void refuse_as_pixels(const stepgrad::Error& cause);

/// Settles `intake.pixels` if that is open. Pixels then become bytes, in the layout of the model
/// if the first release could read them for it.
void settle_pixels(Stored& stored, Intake& intake);

}  // namespace datasets
