// The passes that change only the quanters' state.
#include <stepgrad/autograd/tape.hpp>
#include <stepgrad/quant/passes.hpp>

#include "core/fail.hpp"
#include "core/tensor_impl.hpp"
#include "edit.hpp"

namespace stepgrad::quant {
namespace {

std::vector<Quanter*> quanters_of(nn::Layer& model, std::string_view pass) {
  std::vector<Quanter*> quanters;
  for (const auto& entry : model.named_layers()) {
    if (auto* quanter = dynamic_cast<Quanter*>(entry.second)) quanters.push_back(quanter);
  }
  if (quanters.empty()) {
    detail::fail(pass, "the {} has no quanters; it must be prepared and not yet converted",
                 model.type_name());
  }
  return quanters;
}

}  // namespace

void calibrate(nn::Layer& model, const std::function<void()>& run) {
  const std::vector<Quanter*> quanters = quanters_of(model, "calibrate");
  Edit modes;
  modes.train(model, false);
  Edit states;
  for (Quanter* quanter : quanters) {
    quanter->train();
    StateDict before = quanter->state_dict();
    for (auto& entry : before.tensors) entry.second = detail::snapshot(entry.second);
    states.on_undo([quanter, before] { quanter->load_state_dict(before); });
  }
  const NoGrad unrecorded;
  run();
  states.commit();
}

void freeze_quanters(nn::Layer& model, bool frozen) {
  for (Quanter* quanter : quanters_of(model, "freeze_quanters")) quanter->freeze(frozen);
}

void enable_quanters(nn::Layer& model, bool enabled) {
  for (Quanter* quanter : quanters_of(model, "enable_quanters")) quanter->enable(enabled);
}

}  // namespace stepgrad::quant
