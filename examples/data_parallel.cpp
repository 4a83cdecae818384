// Trains one model on any number of processes: mpirun -n 2 data_parallel
#include <iostream>

#include <stepgrad/stepgrad.hpp>

using namespace stepgrad;

int main() try {
  distributed::init();

  // Every rank makes the same data: points, and whether each lies outside the unit circle.
  const Tensor points = randn({2000, 2});
  const Tensor outside = cast(sum(points * points, 1) > 1, DType::Int64);
  nn::Loader loader(nn::TensorDataset(points, outside),
                    {.batch_size = 64, .shuffle = true, .shard = true});

  nn::Sequential net(nn::Linear(2, 32), nn::ReLU(), nn::Linear(32, 2));
  quant::prepare(net, quant::presets::lsq_plus(8, 8));
  nn::make_data_parallel(net);
  optim::AdamW adamw(net.parameters(), {.lr = 1e-2});
  for (int epoch = 0; epoch < 10; ++epoch) {
    for (const auto& [x, y] : loader) {
      adamw.zero_grad();
      backward(cross_entropy(net(x), y) * loader.loss_weight());
      nn::average_gradients(net);
      adamw.step();
    }
  }

  if (distributed::rank() != 0) return 0;
  net.eval();
  const Tensor right = cast(argmax(net(points), 1) == outside, DType::Float32);
  std::cout << 100 * mean(right).item() << "% right\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
