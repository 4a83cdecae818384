#pragma once

#include <stepgrad/stepgrad.hpp>

namespace stepgrad::released {

/// The run behind the files in this folder. They must load into it as it stands here.
struct TrainingRun {
  static nn::Sequential prepared_net() {
    manual_seed(0);
    nn::Sequential made;
    made.add("conv", nn::Conv2d(1, 3, 3, {.padding = 1, .bias = false}));
    made.add("norm", nn::BatchNorm2d(3));
    made.add("relu", nn::ReLU());
    made.add("pool", nn::MaxPool2d(2));
    made.add("flat", nn::Flatten());
    made.add("fc", nn::Linear(12, 3));
    quant::prepare(made, quant::presets::lsq_plus(3, 4));
    return made;
  }

  /// Trains on the loader's next batch, with noise from the generator, and returns that input.
  Tensor step() {
    const nn::Example batch = *loader.begin();
    Tensor x = batch.input + noise.uniform(batch.input.shape(), 0, 0.125F);
    adamw.zero_grad();
    backward(cross_entropy(net(x), batch.target));
    adamw.step();
    schedule.step();
    return x;
  }

  nn::Sequential net = prepared_net();
  optim::AdamW adamw{net.parameters(), {.lr = 1e-2}};
  optim::Schedule schedule = optim::cosine(adamw, {.total_steps = 10});
  nn::Loader loader{nn::TensorDataset(Generator(1).uniform({12, 1, 4, 4}, -1, 1),
                                      cast(Generator(2).uniform({12}, 0, 3), DType::Int64)),
                    {.batch_size = 4, .shuffle = true, .seed = 3}};
  Generator noise{4};
  Checkpoint checkpoint{{{"model", net},
                         {"optimizer", adamw},
                         {"schedule", schedule},
                         {"loader", loader},
                         {"noise", noise}},
                        {{"bits", "3"}}};
};

}  // namespace stepgrad::released
