#include "plan/region.hpp"

#include <set>

#include <stepgrad/autograd/math.hpp>

#include "core/kernels/layout.hpp"
#include "plan/holds_nan.hpp"

namespace stepgrad::quant {

Region::Region(const Plan& plan, int value, const std::function<bool(int node)>& belongs) {
  constexpr size_t kMostNodes = 32;
  std::set<int> members;
  std::set<int> codes;
  for (std::vector<int> open = {value}; !open.empty() && !obstacle;) {
    const int next = open.back();
    open.pop_back();
    if (!plan.analysis.varies(next)) continue;
    const int node = plan.analysis.producer[next];
    if (plan.fixed_grid(next) != nullptr) {
      codes.insert(next);
    } else if (node == kNone || !belongs(node) || members.size() >= kMostNodes) {
      obstacle = next;
    } else if (members.insert(node).second) {
      const std::vector<int>& inputs = plan.analysis.graph.nodes[node].inputs;
      open.insert(open.end(), inputs.begin(), inputs.end());
    }
  }
  sources.assign(codes.begin(), codes.end());
  nodes.assign(members.begin(), members.end());
}

bool Region::run(const Plan& plan, Tensors& values) const {
  Tensor result;
  for (const int node : nodes) {
    result = plan.analysis.run(node, plan.constants, values);
    values[plan.analysis.graph.nodes[node].output] = result;
  }
  return nodes.empty() || !holds_nan(result);
}

Tensor on_grid(const Tensor& codes, const Grid& grid) {
  return detail::Coded::tensor(
      detail::kernels::cast(codes + grid.format.lowest(), grid.format.dtype()), grid);
}

}  // namespace stepgrad::quant
