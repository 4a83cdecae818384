#pragma once

#include <set>
#include <string>
#include <vector>

#include <stepgrad/nn/data.hpp>

namespace train {

/// The random changes of --augment, for batches of images.
struct Augmentation {
  std::set<std::string> kinds = {};  ///< Among `augmentation_kinds()`.
  int channel_axis = 1;              ///< 1 or 3.
  std::vector<float> blank = {0};    ///< What a move uncovers: one value, or one for each channel.
};

/// "shift" moves an image by up to an eighth of each side, and "flip" mirrors it left to right.
/// "affine" turns it by up to 10 degrees, scales it by 10%, shears it by 6 degrees and moves it by
/// a fourteenth of each side.
std::vector<std::string> augmentation_kinds();

std::vector<stepgrad::nn::Transform> transforms_for(const Augmentation& augmentation);

}  // namespace train
