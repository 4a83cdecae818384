// stepgrad's side of test_resnet18_int8.py: calibrates ResNet-18 to 8 bits and saves the model.
#include <iostream>

#include <stepgrad/core/npy.hpp>

#include "resnet18.hpp"

using namespace stepgrad;

int main(int argc, char** argv) try {
  if (argc != 6) {
    std::cerr << "usage: resnet18_driver WEIGHTS CALIBRATION.npy IMAGES.npy MODEL LOGITS.npy\n";
    return 2;
  }
  set_num_threads(1);
  const NoGrad unrecorded;
  models::ResNet18 net;
  net.load_state_dict(load_safetensors(argv[1]));
  quant::prepare(net, quant::presets::calibrated_int8());
  quant::calibrate(net, [&] { net(load_npy(argv[2])); });
  quant::convert(net);
  const Tensor images = load_npy(argv[3]);
  quant::freeze(net, images).save(argv[4]);
  save_npy(net(images), argv[5]);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
