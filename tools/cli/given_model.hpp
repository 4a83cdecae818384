#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include <stepgrad/quant/graph_layer.hpp>

#include "data/for_model/model_data.hpp"

namespace commands {

/// The MODEL of a command: a model file or a float ONNX file, told apart by their content.
class GivenModel {
 public:
  explicit GivenModel(std::filesystem::path path);

  /// Its inputs, its outputs as `by_sample` gives them, and its metadata.
  const datasets::Consumer& interface() const { return interface_; }
  /// Runs it. An ONNX file runs as a layer, which takes the shapes that the file does.
  stepgrad::Tensors operator()(const stepgrad::Tensors& inputs) const;
  /// The same with the samples along axis 0 of each output, also where a fixed batch of 1 was
  /// squeezed away.
  stepgrad::Tensors by_sample(const stepgrad::Tensors& inputs) const;
  /// How many samples of a dataset to give it at once.
  int64_t samples_per_call() const;
  /// Makes an ONNX file give logits, and says whether it ended in a softmax.
  bool drop_final_softmax();

  /// As a Model, which an ONNX file can become only if its batch is free.
  stepgrad::quant::Model frozen() const;
  /// As a trainable layer, which only a float model with a free batch can become.
  std::shared_ptr<stepgrad::quant::GraphLayer> into_layer() &&;

 private:
  enum class Batch : uint8_t { Free, One, Fixed };

  void expect_free_batch() const;

  std::filesystem::path path_;
  std::optional<stepgrad::quant::Model> model_;
  std::shared_ptr<stepgrad::quant::GraphLayer> layer_;
  datasets::Consumer interface_;
  Batch batch_ = Batch::Free;
};

/// One sample of zeros for each input of a layer.
stepgrad::Tensors zero_inputs(const stepgrad::quant::GraphLayer& layer);

/// Freezes a layer on those.
stepgrad::quant::Model freeze_graph(stepgrad::quant::GraphLayer& layer);

}  // namespace commands
