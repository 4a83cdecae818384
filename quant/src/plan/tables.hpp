#pragma once

#include "plan/plan.hpp"

namespace stepgrad::quant {

/// Elementwise nodes that lead from the codes of one value to a quantizer and nowhere else.
struct TableRegion {
  int source;
  std::vector<int> nodes;  ///< In order, with the quantizer last.
  Table table;
};

/// The regions of a plan that a Table can replace, by their quantizer's node.
std::map<int, TableRegion> find_tables(const Plan& plan);

}  // namespace stepgrad::quant
