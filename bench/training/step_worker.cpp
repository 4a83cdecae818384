// Trains a network in bursts, for bench/step_time.py and bench/scaling.py.
#include <cmath>
#include <optional>
#include <span>

#include "bursts.hpp"
#include "networks/workload.hpp"

using namespace stepgrad;

namespace {

// Whole batches of one size, epoch after epoch.
class Batches {
 public:
  Batches(const std::shared_ptr<const nn::Dataset>& data, int64_t size)
      : loader_(data, {.batch_size = size, .shuffle = true, .drop_last = true}) {
    if (size > data->size())
      throw Error(fmt::format("a batch of {} exceeds the {} samples", size, data->size()));
  }

  const nn::Example& next() {
    if (!place_ || ++*place_ == nn::Loader::end()) place_ = loader_.begin();
    return **place_;
  }

 private:
  nn::Loader loader_;
  std::optional<nn::Loader::Iterator> place_;
};

struct Settings {
  std::string model;
  networks::Width width;
  std::string folder = {};
  std::string onnx = {};
  bool rounded_gradients = true;
};

Settings parse(std::span<char*> words) {
  constexpr const char* kUsage =
      "usage: step_worker MODEL BITS|float [DATA_FOLDER] [--onnx FILE] [--no-rounded-gradients]";
  if (words.size() < 2) throw Error(kUsage);
  Settings settings{words[0], networks::parse_width(words[1])};
  for (size_t i = 2; i < words.size(); ++i) {
    const std::string_view word = words[i];
    if (word == "--no-rounded-gradients")
      settings.rounded_gradients = false;
    else if (word == "--onnx" && i + 1 < words.size())
      settings.onnx = words[++i];
    else if (i == 2 && !word.starts_with("--"))
      settings.folder = word;
    else
      throw Error(kUsage);
  }
  return settings;
}

void serve(const Settings& settings) {
  const networks::Workload workload(settings.model, settings.folder);
  bursts::reply(fmt::format(R"({{"version": "{}"}})", stepgrad::version()));
  bursts::Request request;
  if (!bursts::next(request)) return;

  set_num_threads(request.threads);
  manual_seed(0);
  const bool imported = !settings.onnx.empty();
  const std::shared_ptr<nn::Layer> net = imported ? workload.imported(settings.width, settings.onnx)
                                                  : workload.written(settings.width);
  // An imported network has no batch statistics to keep it steady.
  optim::AdamW optimizer(net->parameters(), {.lr = imported ? 1e-4 : 1e-3});
  std::optional<RoundedGradients> rounded;
  if (settings.rounded_gradients) rounded.emplace();
  do {
    set_num_threads(request.threads);
    Batches batches(workload.data(), request.batch);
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
    serve(parse({argv + 1, argv + argc}));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
