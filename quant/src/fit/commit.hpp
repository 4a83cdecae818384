#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include <stepgrad/quant/quanter.hpp>

// How what a pass has found gets into a model and its quanters.
namespace stepgrad::quant {

/// Lets `change` work on the whole model as the only rank, without a tape. Then all ranks take the
/// state that it left on rank 0; if it throws, the state is as before.
void change_whole(nn::Layer& model, const std::function<void()>& change);

/// The quanters that are switched on. Throws in the name of `pass` if one has seen no data.
std::vector<Quanter*> calibrated_quanters(nn::Layer& model, std::string_view pass);

/// Whether a quanter's grid may be chosen for one of its places.
bool takes_grids(const Quanter& quanter);

/// Asks such a quanter to take a grid, and returns the one that it then has. An observer measures
/// `example` in place of all that it has seen.
Grid offer_grid(Quanter& quanter, const Grid& wanted, const Tensor& example);

}  // namespace stepgrad::quant
