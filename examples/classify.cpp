// Loads a model and prints the class of each input.
#include <iostream>

#include <stepgrad/stepgrad.hpp>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: classify MODEL IMAGES.npy\n";
    return 2;
  }
  const auto model = stepgrad::quant::Model::load(argv[1]);
  const stepgrad::Tensor logits = model(stepgrad::load_npy(argv[2]));
  for (const int64_t label : argmax(logits, 1).read<int64_t>()) std::cout << label << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
