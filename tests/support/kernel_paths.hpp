#pragma once

#include <functional>
#include <vector>

#include <stepgrad/core/tensor.hpp>

// The ways in which one kernel may come to run: instruction sets, threads and orders in memory.
namespace stepgrad::testing {

/// Runs `body` on one thread and on two.
void on_each_thread_count(const std::function<void()>& body);
/// Does that for each of the kernels' instruction sets that this CPU has.
void on_each_path(const std::function<void()>& body);

/// The same values with their axes lying in memory in every possible order.
Tensors in_each_order(const Tensor& x);

}  // namespace stepgrad::testing
