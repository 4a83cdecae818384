#include "digits.hpp"

#include <fmt/core.h>

#include <algorithm>

using namespace stepgrad;
namespace fs = std::filesystem;

namespace {

constexpr int64_t kMostClasses = 100'000;

fs::path locate(const fs::path& folder, const std::string& name) {
  if (!fs::is_directory(folder))
    throw Error(fmt::format("{}: there is no such folder", folder.string()));
  for (const char* suffix : {"", ".gz"}) {
    if (fs::exists(folder / (name + suffix))) return folder / (name + suffix);
  }
  throw Error(
      fmt::format("{}: there is no such file, plain or with .gz", (folder / name).string()));
}

[[noreturn]] void refuse(const fs::path& path, const Tensor& found, std::string_view wanted) {
  throw Error(fmt::format("{}: it holds {} {}, not {}", path.string(), to_string(found.dtype()),
                          to_string(found.shape()), wanted));
}

fs::path default_folder() {
  const fs::path root = STEPGRAD_SOURCE_DIR;
  if (fs::exists(root / "data/mnist")) return root / "data/mnist";
  if (distributed::rank() == 0) {
    fmt::print(
        stderr,
        "Using the sample of MNIST that comes with stepgrad; `./run data` downloads all of it.\n");
  }
  return root / "examples/mnist_sample";
}

}  // namespace

Digits Digits::read(const fs::path& folder, Split split) {
  const std::string prefix = split == Split::Train ? "train" : "t10k";
  const fs::path images_path = locate(folder, prefix + "-images-idx3-ubyte");
  const fs::path labels_path = locate(folder, prefix + "-labels-idx1-ubyte");
  const Tensor images = load_idx(images_path);
  const Tensor labels = load_idx(labels_path);
  if (images.rank() != 3 || images.dtype() != DType::UInt8 || images.numel() == 0) {
    refuse(images_path, images, "images as uint8 [count, height, width]");
  }
  if (labels.rank() != 1) refuse(labels_path, labels, "labels [count]");
  if (labels.size(0) != images.size(0)) {
    throw Error(fmt::format("{}: it holds {} labels for {} images", labels_path.string(),
                            labels.size(0), images.size(0)));
  }
  for (const double label : cast(labels, DType::Float64).read<double>()) {
    if (!(label >= 0 && label < kMostClasses) || label != static_cast<int>(label)) {
      throw Error(fmt::format("{}: the label {} is no whole number from 0 to {}",
                              labels_path.string(), label, kMostClasses - 1));
    }
  }
  return {unsqueeze(images, 1), cast(labels, DType::Int64)};
}

nn::Loader Digits::loader(nn::LoaderOptions options) const {
  return {nn::TensorDataset(images, labels, {.divisor = 255}), std::move(options)};
}

std::vector<int64_t> Digits::predict_with(const std::function<Tensor(const Tensor&)>& model) const {
  const NoGrad unrecorded;
  std::vector<int64_t> predictions;
  for (const nn::Example& batch : loader({.batch_size = 128})) {
    const auto classes = argmax(model(batch.input), 1).read<int64_t>();
    predictions.insert(predictions.end(), classes.begin(), classes.end());
  }
  return predictions;
}

double Digits::accuracy(const std::vector<int64_t>& predictions) const {
  return 100.0 * sum(cast(tensor(predictions) == labels, DType::Float32)).item() /
         static_cast<double>(size());
}

DigitSet::DigitSet(fs::path folder) {
  if (folder.empty()) folder = default_folder();
  train = Digits::read(folder, Digits::Split::Train);
  test = Digits::read(folder, Digits::Split::Test);
  if (train.image_size() != test.image_size()) {
    throw Error(fmt::format("{}: the training images are {}x{}, the test images {}x{}",
                            folder.string(), train.image_size().h, train.image_size().w,
                            test.image_size().h, test.image_size().w));
  }
  classes = 1 + std::max(std::ranges::max(train.labels.read<int64_t>()),
                         std::ranges::max(test.labels.read<int64_t>()));
}
