#include "fit/commit.hpp"

#include <stepgrad/autograd/tape.hpp>

#include "passes/edit.hpp"
#include "passes/sharding.hpp"

namespace stepgrad::quant {

void change_whole(nn::Layer& model, const std::function<void()>& change) {
  const NoGrad unrecorded;
  StateDict changed;
  {
    const GatheredShards whole(model);
    Edit temporary;
    temporary.keep_state(model);
    change();
    changed = model.state_dict().clone();
  }
  for (auto& entry : changed.tensors) entry.second = distributed::broadcast(entry.second);
  model.load_state_dict(changed);
}

}  // namespace stepgrad::quant
