#pragma once

#include <stepgrad/stepgrad.hpp>

#include "fuzz/targets.hpp"

namespace stepgrad::fuzz {

Files idx_seeds();
Files npy_seeds();
Files npz_seeds();
Files csv_seeds();
Files feature_seeds();
Files safetensors_seeds();
Files model_seeds();
Files float_model_seeds();
Files picture_seeds();
Files onnx_seeds();
Files exporters_onnx_seeds();
Files weights_seeds();
Files checkpoint_seeds();

/// A run with every kind of state that a checkpoint can hold.
struct TrainingRun {
  static nn::Sequential prepared_net();
  static Tensor example();
  void step();

  nn::Sequential net = prepared_net();
  optim::AdamW adamw{net.parameters(), {.lr = 1e-2}};
  optim::Schedule schedule = optim::one_cycle(adamw, {.total_steps = 10});
  nn::Loader loader{nn::TensorDataset(example(), zeros({6}, DType::Int64)),
                    {.batch_size = 2, .shuffle = true}};
  Generator noise{1};
  Checkpoint checkpoint{{{"model", net},
                         {"optimizer", adamw},
                         {"schedule", schedule},
                         {"loader", loader},
                         {"noise", noise}},
                        {{"bits", "3"}}};
};

}  // namespace stepgrad::fuzz
