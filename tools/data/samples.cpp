#include "data/samples.hpp"

#include <fmt/format.h>

#include <stepgrad/stepgrad.hpp>

#include "data/checksum.hpp"
#include "data/labels.hpp"

using namespace stepgrad;

namespace datasets {

std::shared_ptr<const nn::Dataset> Samples::dataset() const {
  return std::make_shared<nn::TensorDataset>(images, labels,
                                             nn::TensorDatasetOptions{.divisor = 255});
}

nn::Loader Samples::loader(nn::LoaderOptions options) const {
  return {dataset(), std::move(options)};
}

std::vector<int64_t> Samples::predict_with(
    const std::function<Tensor(const Tensor&)>& model) const {
  const NoGrad unrecorded;
  std::vector<int64_t> predictions;
  for (const nn::Example& batch : loader({.batch_size = 128})) {
    const auto classes = argmax(model(batch.input), 1).read<int64_t>();
    predictions.insert(predictions.end(), classes.begin(), classes.end());
  }
  return predictions;
}

double Samples::accuracy(const std::vector<int64_t>& predictions) const {
  return 100.0 * static_cast<double>(count_alike(predictions, labels.read<int64_t>())) /
         static_cast<double>(size());
}

std::string Samples::fingerprint() const {
  return fmt::format("{} images with checksum {:016x}", size(), checksum({images, labels}));
}

}  // namespace datasets
