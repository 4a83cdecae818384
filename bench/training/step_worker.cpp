// Trains a reference model in bursts, for bench/step_time.py and bench/scaling.py.
#include <cmath>
#include <optional>

#include "bursts.hpp"
#include "data/dataset.hpp"
#include "recipe.hpp"

using namespace stepgrad;

namespace {

// Whole batches of one size, epoch after epoch.
class Batches {
 public:
  Batches(const datasets::Samples& digits, int64_t size)
      : loader_(digits.loader({.batch_size = size, .shuffle = true, .drop_last = true})) {
    if (size > digits.size())
      throw Error(fmt::format("a batch of {} exceeds the {} images", size, digits.size()));
  }

  const nn::Example& next() {
    if (!place_ || ++*place_ == nn::Loader::end()) place_ = loader_.begin();
    return **place_;
  }

 private:
  nn::Loader loader_;
  std::optional<nn::Loader::Iterator> place_;
};

void serve(const std::string& model, const std::string& width, const std::string& folder) {
  const datasets::Samples digits = datasets::read(folder).train;
  bursts::reply(fmt::format(R"({{"version": "{}", "default_threads": {}}})", stepgrad::version(),
                            num_threads()));
  bursts::Request request;
  if (!bursts::next(request)) return;

  set_num_threads(request.threads);
  manual_seed(0);
  const std::shared_ptr<nn::Layer> net = models::make(model);
  if (width != "float") {
    const int bits = std::stoi(width);
    quant::prepare(*net, models::recipe(model, bits, bits));
  }
  optim::AdamW optimizer(net->parameters(), {.lr = 1e-3});
  do {
    set_num_threads(request.threads);
    Batches batches(digits, request.batch);
    double last_loss = 0;
    const std::string times = bursts::time(request, [&] {
      const auto& [x, y] = batches.next();
      optimizer.zero_grad();
      const Tensor loss = cross_entropy((*net)(x), y);
      last_loss = loss.item();
      backward(loss);
      optimizer.step();
    });
    if (!std::isfinite(last_loss)) throw Error("training diverged");
    bursts::reply(fmt::format(R"({{"ms": {}, "loss": {}}})", times, last_loss));
  } while (bursts::next(request));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4) throw Error("usage: step_worker MODEL BITS|float DATA_FOLDER");
    serve(argv[1], argv[2], argv[3]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
