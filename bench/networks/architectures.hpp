#pragma once

#include <stepgrad/stepgrad.hpp>

// Written with the public API alone, under the parameter names of their twins in torch_networks.py.
namespace networks {

/// timm's mobilenetv2_100.
stepgrad::nn::Sequential mobilenet_v2();
/// timm's mobilenetv3_small_100.
stepgrad::nn::Sequential mobilenet_v3();
/// The small DS-CNN of Zhang et al. 2017, for the 12 classes of MLPerf Tiny.
stepgrad::nn::Sequential dscnn();

}  // namespace networks
