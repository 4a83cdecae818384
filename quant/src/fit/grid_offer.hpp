#pragma once

#include <string_view>

#include <stepgrad/quant/quanter.hpp>

// How a grid that a pass has found gets into a quanter of any kind.
namespace stepgrad::quant {

/// Throws in the name of `pass` unless all quanters that are switched on have seen data.
void expect_calibrated(nn::Layer& model, std::string_view pass);

/// Whether a quanter's grid may be chosen for one of its places.
bool takes_grids(const Quanter& quanter);

/// Asks such a quanter to take a grid, and returns the one that it then has. An observer measures
/// `example` in place of all that it has seen.
Grid offer_grid(Quanter& quanter, const Grid& wanted, const Tensor& example);

}  // namespace stepgrad::quant
