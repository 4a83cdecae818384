// stepgrad's side of test_pytorch_models.py. All files are safetensors.
#include <iostream>
#include <string>
#include <vector>

#include <stepgrad/stepgrad.hpp>

#include "models.hpp"
#include "resnet18.hpp"

namespace {

using namespace stepgrad;

// One AdamW step on each batch of images [steps, N, 1, H, W] and labels [steps, N]. Returns the
// losses, and the first step's gradients under their parameters' names.
StateDict train(nn::Layer& net, const StateDict& data) {
  optim::AdamW adamw(net.parameters(), {.lr = data.at("lr").item<double>()});
  const nn::TensorDataset batches(data.at("images"), data.at("labels"));
  std::vector<float> losses;
  StateDict results;
  for (int64_t step = 0; step < batches.size(); ++step) {
    const auto [x, y] = batches.get(step);
    adamw.zero_grad();
    const Tensor loss = cross_entropy(net(x), y);
    backward(loss);
    for (const auto& [name, parameter] : net.named_parameters()) {
      if (step == 0) results.tensors[name] = clone(parameter.grad());
    }
    adamw.step();
    losses.push_back(loss.item());
  }
  results.tensors["losses"] = tensor(losses);
  return results;
}

StateDict predict(nn::Layer& net, const StateDict& data) {
  const NoGrad inference;
  net.eval();
  return {{{"logits", net(data.at("images"))}}};
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() != 5 || (args[0] != "train" && args[0] != "predict")) {
    std::cerr << "usage: pytorch_driver train|predict MODEL WEIGHTS DATA OUTPUT\n";
    return 2;
  }
  const std::shared_ptr<nn::Layer> net =
      args[1] == "resnet18" ? std::make_shared<models::ResNet18>() : models::make(args[1]);
  net->load_state_dict(load_safetensors(args[2]));
  const StateDict data = load_safetensors(args[3]);
  save_safetensors(args[0] == "train" ? train(*net, data) : predict(*net, data), args[4]);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
