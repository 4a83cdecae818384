// What large and deep models cost before they run: freezing, loading, prepare and convert.
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cmath>

#include <stepgrad/stepgrad.hpp>

#include "resnet18.hpp"

using namespace stepgrad;

namespace {

using Work = std::function<void()>;

double milliseconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

double peak_megabytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) * 1024 / 1e6;
}

// So that each has a peak of its own, and a load starts with nothing at hand.
void in_new_process(const Work& work) {
  if (fork() == 0) {
    work();
    _exit(std::fflush(stdout));
  }
  int status = 0;
  if (wait(&status) < 0 || status != 0) throw std::runtime_error("a measurement failed");
}

void quantize_and_save(nn::Layer& net, const Shape& input, const std::filesystem::path& file) {
  quant::prepare(net, quant::presets::lsq_plus(8, 8));
  net(rand({2, input[1], 32, 32}));
  quant::convert(net);
  const double time = milliseconds([&] { quant::freeze(net, rand(input)).save(file); });
  fmt::print("  freeze and save: {:.0f} ms, peak {:.0f} MB\n", time, peak_megabytes());
}

void load_and_run(const Shape& input, const std::filesystem::path& file) {
  const Tensor x = rand(input);
  std::optional<quant::Model> model;
  const double load = milliseconds([&] { model = quant::Model::load(file); });
  const Work call = [&] { model.value()(x); };
  const double first = milliseconds(call);
  double later = first;
  for (int i = 0; i < 10; ++i) later = std::min(later, milliseconds(call));
  fmt::print("  load: {:.1f} ms, first call: {:.1f} ms, a later call: {:.1f} ms, peak {:.0f} MB\n",
             load, first, later, peak_megabytes());
}

nn::Sequential convolutions(int count) {
  nn::Sequential net;
  for (int i = 0; i < count; ++i)
    net.add(std::to_string(i), nn::Sequential(nn::Conv2d(16, 16, 3, {.padding = 1}), nn::ReLU()));
  return net;
}

// The least of several times for each pass.
void passes(int layers) {
  double prepare = INFINITY;
  double convert = INFINITY;
  for (int round = 0; round < 9; ++round) {
    nn::Sequential net = convolutions(layers);
    prepare = std::min(prepare,
                       milliseconds([&] { quant::prepare(net, quant::presets::lsq_plus(8, 8)); }));
    net(rand({2, 16, 4, 4}));
    convert = std::min(convert, milliseconds([&] { quant::convert(net); }));
  }
  fmt::print("{} convolutions\n  prepare: {:.2f} ms, convert: {:.2f} ms\n", layers, prepare,
             convert);
}

}  // namespace

int main() try {
  const auto file =
      std::filesystem::temp_directory_path() / fmt::format("stepgrad-{}.safetensors", getpid());
  const auto measure = [&](const char* name, const auto& make, const Shape& input) {
    in_new_process([&] {
      fmt::print("{}\n", name);
      auto net = make();
      quantize_and_save(net, input, file);
    });
    in_new_process([&] { load_and_run(input, file); });
  };
  measure("24 convolutions on 640x480", [] { return convolutions(24); }, {1, 16, 480, 640});
  measure("ResNet-18", [] { return models::ResNet18(); }, {1, 3, 224, 224});
  std::filesystem::remove(file);
  passes(100);
  passes(1000);
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
