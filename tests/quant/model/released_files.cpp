// Files that users already hold. Every later release must pass these tests as they stand.
#include "released/training_run.hpp"
#include "support/checks.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

std::filesystem::path version1(const std::string& name) {
  return STEPGRAD_SOURCE_DIR "/tests/quant/model/released/version1/" + name + ".safetensors";
}

}  // namespace

TEST_CASE("a model file of version 1 runs bit for bit") {
  const StateDict expected = load_safetensors(version1("expected"));
  const quant::Model model = quant::Model::load(version1("model"));
  CHECK(identical(model(expected.at("input")), expected.at("output")));
  CHECK(model.metadata == std::map<std::string, std::string>{{"classes", "rock,paper,scissors"}});
  CHECK(model.quantized("conv.weight").grid.format == Format{Encoding::Signed, 3});
  CHECK(identical(model.quantized("conv.weight").codes, expected.at("conv_codes")));
}

TEST_CASE("a model file with the ops that release 0.2 added runs") {
  const StateDict expected = load_safetensors(version1("expected_0_2"));
  const quant::Model model = quant::Model::load(version1("model_0_2"));
  // The last bit of erf is not fixed.
  CHECK(close(model(expected.at("input")), expected.at("output"), 1e-6));
}

TEST_CASE("a model file of version 1 loads into its layers") {
  const StateDict expected = load_safetensors(version1("expected"));
  nn::Sequential net = released::TrainingRun::prepared_net();
  quant::load(net, version1("model"));
  CHECK(identical(net(expected.at("input")), expected.at("output")));
}

TEST_CASE("a checkpoint of version 1 restores every part, and training goes on from it") {
  const StateDict stored = load_safetensors(version1("checkpoint"));
  released::TrainingRun run;
  run.checkpoint.load(version1("checkpoint"));
  const Scratch folder;
  run.checkpoint.save(folder / "again");
  const StateDict again = load_safetensors(folder / "again");
  for (const auto& entry : stored.tensors) {
    CHECK_MESSAGE(identical(again.at(entry.first), entry.second), entry.first);
  }
  CHECK(run.schedule.steps() == 3);

  const StateDict expected = load_safetensors(version1("expected"));
  CHECK(identical(run.step(), expected.at("next_batch")));
  // Gradients round differently from one CPU to another.
  const StateDict state = run.net.state_dict();
  for (const auto& entry : expected.under("next_state").tensors) {
    CHECK_MESSAGE(close(state.at(entry.first), entry.second, 1e-4), entry.first);
  }
}
