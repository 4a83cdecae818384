#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include <stepgrad/stepgrad.hpp>

/// The networks of bench/workloads.py, with their data and their quanters.
namespace networks {

/// Bits for weights and activations, or none for float.
using Width = std::optional<int>;
/// Reads a number of bits, or "float".
Width parse_width(const std::string& text);

class Workload {
 public:
  /// A reference model trains on the images in `folder`; the others' data is made up.
  explicit Workload(std::string name, const std::filesystem::path& folder = {});

  const std::shared_ptr<const stepgrad::nn::Dataset>& data() const { return data_; }

  /// The network as C++ writes it, with mnist_qat's quanters. Given PyTorch's `weights`, it takes
  /// those and is calibrated.
  std::shared_ptr<stepgrad::nn::Layer> written(Width width,
                                               const std::filesystem::path& weights = {}) const;
  /// A float ONNX file with the quanters that `stepgrad quantize` trains, calibrated but not
  /// fitted.
  std::shared_ptr<stepgrad::nn::Layer> imported(Width width,
                                                const std::filesystem::path& file) const;
  /// A few inputs.
  stepgrad::Tensor example() const;

 private:
  std::string name_;
  std::shared_ptr<const stepgrad::nn::Dataset> data_;
};

}  // namespace networks
