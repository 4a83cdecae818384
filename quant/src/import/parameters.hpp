#pragma once

#include <vector>

#include "autograd/graph.hpp"

// Which of a file's constants training may change.
namespace stepgrad::quant::importing {

/// A mask has two values, and one of them is 0. It is never learned.
bool is_mask(const Tensor& constant);

/// By value, whether it is a constant to be learned by its name. What is applied to an input before
/// any product normalizes it, and stays.
std::vector<bool> find_parameters(const detail::Graph& graph);

}  // namespace stepgrad::quant::importing
