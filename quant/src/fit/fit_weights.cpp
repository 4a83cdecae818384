// Weight by weight, two replays of each batch move through the model side by side: one in float,
// and one with all that has been fitted so far.
#include <stepgrad/quant/fit.hpp>

#include "fit/commit.hpp"
#include "fit/grid_offer.hpp"
#include "fit/weight_fit.hpp"
#include "passes/places.hpp"

namespace stepgrad::quant {
namespace {

constexpr std::string_view kFitWeights = "fit_weights";
constexpr RecordingLimit kFitWeightsLimit{
    .bytes = int64_t{1} << 30, .is_pause = quantizes_a_weight, .replays = 2};

// Returns its error over that of nearest rounding.
double fit_weight(const QuantizedWeight& weight, Moments moments, Variant& quantized) {
  Quanter& quanter = *weight.quanter;
  const WeightFit fit(weight, std::move(moments));
  const Grid before = detail::kernels::settle(kFitWeights, quanter.grid(), weight.weight.shape());
  Grid grid = before;
  if (takes_grids(quanter)) {
    const Grid best = fit.best_grid(quanter.spec());
    grid = offer_grid(quanter, best, fit.values_on(best));
  }
  const Tensor values = fit.values_on(grid);
  fit.put(values, quantized);
  quantized.grids[&quanter] = grid;
  return fit.error_against_nearest(values, before);
}

}  // namespace

std::vector<FittedLayer> fit_weights(nn::Layer& model, const std::function<void()>& run) {
  expect_calibrated(model, kFitWeights);
  std::vector<FittedLayer> errors;
  change_whole(model, [&] {
    const std::vector<Recording> recordings = record(kFitWeights, model, run, kFitWeightsLimit);
    const std::vector<QuantizedWeight> weights = quantized_weights(model, recordings);
    const Variant unchanged;
    Variant fitted;
    for (const Quanter* quanter : quanters_of(model, kFitWeights)) {
      if (quanter->enabled()) fitted.grids[quanter] = quanter->grid();
    }
    std::vector<Replay> in_float = replays_of(recordings, unchanged);
    std::vector<Replay> quantized = replays_of(recordings, fitted);
    for (const QuantizedWeight& weight : weights) {
      if (!weight.can_be_fitted) continue;
      for (size_t i = 0; i < recordings.size(); ++i) {
        in_float[i].run_to(weight.pause[i]);
        quantized[i].run_to(weight.pause[i]);
      }
      const auto scope = naming(weight.layers[0]);
      fitted.grids.erase(weight.quanter);
      const double error = fit_weight(weight, measure_moments(weight, in_float, quantized), fitted);
      for (const std::string& layer : weight.layers) errors.push_back({layer, error});
    }
    fitted.commit();
  });
  return errors;
}

}  // namespace stepgrad::quant
