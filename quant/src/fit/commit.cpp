#include "fit/commit.hpp"

#include <stepgrad/autograd/tape.hpp>
#include <stepgrad/quant/observers.hpp>

#include "passes/places.hpp"
#include "passes/sharding.hpp"
#include "quanters/ranges.hpp"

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

std::vector<Quanter*> calibrated_quanters(nn::Layer& model, std::string_view pass) {
  std::vector<Quanter*> quanters = quanters_of(model, pass);
  std::erase_if(quanters, [](const Quanter* quanter) { return !quanter->enabled(); });
  for (const auto& [path, layer] : model.named_layers()) {
    const auto* quanter = dynamic_cast<const Quanter*>(layer);
    if (quanter == nullptr || !quanter->enabled() || quanter->calibrated()) continue;
    const auto scope = naming(path);
    detail::fail(pass, "the quanter has seen no data; calibrate the model first");
  }
  return quanters;
}

// An observer of a divided value cannot be shown the whole.
bool takes_grids(const Quanter& quanter) {
  const bool observes = dynamic_cast<const Observer*>(&quanter) != nullptr;
  return !quanter.frozen() && !quanter.site().shared && !(observes && quanter.site().split);
}

Grid offer_grid(Quanter& quanter, const Grid& wanted, const Tensor& example) {
  if (dynamic_cast<const Observer*>(&quanter) == nullptr) {
    quanter.seed(reach_of(wanted));
    return quanter.grid();
  }
  for (const auto& entry : quanter.named_buffers())
    entry.second.copy_from(zeros(entry.second.shape(), entry.second.dtype()));
  Edit mode;
  mode.train(quanter, true);
  quanter(example);
  return quanter.grid();
}

}  // namespace stepgrad::quant
