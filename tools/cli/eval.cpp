// `stepgrad eval`: the accuracy or the error on a dataset.
#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/target_fit.hpp"
#include "core/fail.hpp"
#include "data/keys.hpp"
#include "train/progress.hpp"

using namespace stepgrad;

namespace commands {
namespace {

TargetFit measure(const GivenModel& model, const datasets::ModelData& data) {
  TargetFit fit;
  train::PassProgress progress(data.test.samples->size());
  nn::Loader loader(data.test.samples, {.batch_size = model.samples_per_call()});
  for (const nn::Example& batch : loader) {
    fit.add(model.by_sample(data.arguments(batch.input))[0], batch.target);
    progress.advance(batch.input.size(0));
  }
  return fit;
}

}  // namespace

void evaluate(const GivenModel& model, const datasets::Request& request) {
  const datasets::ModelData data = datasets::read_test_for(model.interface(), request);
  for (const std::string& note : data.notes) fmt::print(stderr, "{}\n", note);
  if (data.test.targets == datasets::Targets::None) {
    detail::fail(request.data.string(),
                 "it has no labels or targets to measure the model against; `stepgrad run` gives "
                 "the model's answers without them");
  }
  const TargetFit fit = measure(model, data);
  const std::string samples = fmt::format("{} {}", data.test.samples->size(),
                                          data.are_images && !fit.rmse() ? "images" : "samples");
  if (fit.is_logit()) fmt::print(stderr, "{}\n", kLogitNote);
  if (fit.rmse() && model.interface().metadata.contains(datasets::keys::kFinalSoftmax)) {
    fmt::print(stderr,
               "The model's final softmax was removed, so the targets are compared with logits.\n");
  }
  if (const auto accuracy = fit.accuracy())
    fmt::print("accuracy {:.2f}% on {}\n", *accuracy, samples);
  if (const auto rmse = fit.rmse()) fmt::print("RMSE {:.6g} on {}\n", *rmse, samples);
}

}  // namespace commands
