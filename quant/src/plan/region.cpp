#include "plan/region.hpp"

#include <set>

#include <stepgrad/autograd/math.hpp>

#include "core/kernels/layout.hpp"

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
    if (plan.grids[next] && plan.grids[next]->fixed) {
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

Tensor on_grid(const Tensor& codes, const Grid& grid) {
  return detail::Coded::tensor(
      detail::kernels::cast(codes + grid.format.lowest(), grid.format.dtype()), grid);
}

}  // namespace stepgrad::quant
