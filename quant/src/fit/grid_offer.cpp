#include "fit/grid_offer.hpp"

#include <stepgrad/quant/observers.hpp>

#include "passes/edit.hpp"
#include "passes/places.hpp"
#include "quanters/ranges.hpp"

namespace stepgrad::quant {

void expect_calibrated(nn::Layer& model, std::string_view pass) {
  expect_prepared(model, pass);
  for (const auto& [path, layer] : model.named_layers()) {
    const auto* quanter = dynamic_cast<const Quanter*>(layer);
    if (quanter == nullptr || !quanter->enabled() || quanter->calibrated()) continue;
    const auto scope = naming(path);
    detail::fail(pass, "the quanter has seen no data; calibrate the model first");
  }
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
  show_batch(quanter, example);
  return quanter.grid();
}

}  // namespace stepgrad::quant
