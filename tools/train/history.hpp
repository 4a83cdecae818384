#pragma once

#include <vector>

#include <stepgrad/core/state_dict.hpp>

namespace train {

/// What each training step measured. It is part of the checkpoint, so curves survive a resume.
struct History : stepgrad::Stateful {
  std::vector<float> loss;
  std::vector<float> accuracy;  ///< On the batch, in percent; NaN if the objective has none.
  std::vector<float> milliseconds;
  std::vector<float> exchange_milliseconds;  ///< Of averaging the gradients; not saved.

  int64_t steps() const { return std::ssize(loss); }

  stepgrad::StateDict state_dict() const override {
    using stepgrad::tensor;
    return {{{"loss", tensor(loss)},
             {"accuracy", tensor(accuracy)},
             {"milliseconds", tensor(milliseconds)}}};
  }

  void load_state_dict(const stepgrad::StateDict& state) override {
    // The state decides the length, and the usual strict copy checks the rest.
    stepgrad::StateDict loaded = state_dict();
    for (auto& entry : loaded.tensors) entry.second = stepgrad::zeros({state.at("loss").numel()});
    copy_state(state, loaded);
    loss = loaded.at("loss").to_vector();
    accuracy = loaded.at("accuracy").to_vector();
    milliseconds = loaded.at("milliseconds").to_vector();
  }
};

}  // namespace train
