#include "cli/quantize/held_out.hpp"

#include <fmt/format.h>

#include <algorithm>

#include <stepgrad/core/distributed.hpp>

#include "train/chance.hpp"

using namespace stepgrad;

namespace commands {
namespace {

int64_t held_count(int64_t samples) {
  constexpr int64_t kMost = 1000;
  return std::min((samples + 9) / 10, kMost);
}

}  // namespace

HeldOut::HeldOut(const SampleStream& training, quant::Model float_model, bool classifier)
    : samples_(training.part(training.size() - held_count(training.size()), training.size())),
      rest_(training.part(0, training.size() - samples_.size()).dataset()),
      bench_(std::move(float_model), samples_, classifier) {}

HeldOut::Result HeldOut::measure(nn::Layer& net, const train::Objective& objective) {
  const distributed::Alone alone;
  double total = 0;
  samples_.for_each_batch([&](const nn::Example& batch) {
    total += objective(net, batch).loss.item() * static_cast<double>(batch.input.size(0));
  });
  return {total / static_cast<double>(samples_.size()),
          bench_.compare([&](const Tensors& inputs) { return net(inputs); }, samples_.size())};
}

std::string change_text(const HeldOut::Result& start, const HeldOut::Result& trained) {
  std::string text =
      fmt::format("On {} training samples set aside, the loss went from {:.4g} to {:.4g}",
                  start.comparison.samples, start.loss, trained.loss);
  if (start.comparison.fit.accuracy()) {
    text += fmt::format(" and the accuracy from {:.2f}% to {:.2f}%", start.comparison.score(),
                        trained.comparison.score());
  }
  return text + ".";
}

bool is_better(const HeldOut::Result& trained, const HeldOut::Result& start) {
  const bool lower_loss = trained.loss < start.loss;
  const Comparison& now = trained.comparison;
  const Comparison& before = start.comparison;
  if (!now.fit.accuracy()) return lower_loss;
  const double gain = now.score() - before.score();
  const double agreement = percent_alike(now.answers, before.answers).value_or(100);
  return lower_loss ? gain >= 0 : gain > train::paired_standard_error(agreement, now.samples);
}

}  // namespace commands
