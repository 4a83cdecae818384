// Wrote the files in version1/: `make_released_files FOLDER`. Those are never written again, since
// they stand for what users hold; a new format version gets a folder of its own.
#include <iostream>

#include "training_run.hpp"

using namespace stepgrad;

namespace {

void write_files(const std::filesystem::path& folder) {
  released::TrainingRun run;
  for (int step = 0; step < 3; ++step) run.step();
  run.checkpoint.save(folder / "checkpoint.safetensors");

  released::TrainingRun resumed;
  resumed.checkpoint.load(folder / "checkpoint.safetensors");
  StateDict expected;
  expected.tensors["next_batch"] = resumed.step();
  expected.merge("next_state", resumed.net.state_dict());

  const Tensor x = expected.tensors["input"] = Generator(5).uniform({4, 1, 4, 4}, -1, 1);
  quant::convert(run.net);
  expected.tensors["output"] = run.net(x);
  expected.tensors["conv_codes"] = run.net.state_dict().at("conv.weight");
  save_safetensors(expected, folder / "expected.safetensors");

  quant::Model model = quant::freeze(run.net, x);
  model.metadata["classes"] = "rock,paper,scissors";
  model.save(folder / "model.safetensors");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: make_released_files FOLDER\n";
    return 2;
  }
  write_files(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
