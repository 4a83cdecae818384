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
  /// One after each epoch; NaN for those of a checkpoint that was written without them.
  std::vector<float> test_scores;

  int64_t steps() const { return std::ssize(loss); }

  stepgrad::StateDict state_dict() const override {
    using stepgrad::tensor;
    return {{{"loss", tensor(loss)},
             {"accuracy", tensor(accuracy)},
             {"milliseconds", tensor(milliseconds)},
             {"test_scores", tensor(test_scores)}}};
  }

  void load_state_dict(const stepgrad::StateDict& state) override {
    stepgrad::StateDict given = state;
    // The first release's checkpoints lack them.
    given.tensors.try_emplace("test_scores", stepgrad::zeros({0}));
    // The state decides the lengths, and the usual strict copy checks the rest.
    stepgrad::StateDict loaded = state_dict();
    for (auto& [name, values] : loaded.tensors)
      values = stepgrad::zeros({given.at(name == "test_scores" ? name : "loss").numel()});
    copy_state(given, loaded);
    loss = loaded.at("loss").to_vector();
    accuracy = loaded.at("accuracy").to_vector();
    milliseconds = loaded.at("milliseconds").to_vector();
    test_scores = loaded.at("test_scores").to_vector();
  }
};

}  // namespace train
