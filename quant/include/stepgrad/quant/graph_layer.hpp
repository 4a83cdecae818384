#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <stepgrad/quant/config.hpp>
#include <stepgrad/quant/model.hpp>

namespace stepgrad::detail {
struct LayerGraph;
struct NamedGraph;
}  // namespace stepgrad::detail

namespace stepgrad::quant {

/// A trainable network that runs a graph, whose products and BatchNorms are its children; get one
/// from `import_onnx` or `thaw`.
class GraphLayer final : public nn::Layer {
 public:
  /// Its inputs in order; a size of -1 is the batch.
  std::vector<ValueInfo> inputs() const;
  /// Its outputs in order, in the shapes that they have unless a child is replaced.
  std::vector<ValueInfo> outputs() const;
  /// The paths of its convolutions and linear layers, in the order in which they run.
  std::vector<std::string> products() const;
  /// The slot of the quanter for a prepared product's input, which other layers may share.
  nn::Child input_quanter(const std::string& product) const;

  /// Leaves logits where an output was a softmax, and says whether one was; ONNX export restores
  /// it.
  bool drop_final_softmax();

  /// With the names of an ONNX file's inputs and outputs, and any dropped softmax, as metadata.
  StateDict state_dict() const override;

 private:
  friend struct detail::LayerGraph;
  explicit GraphLayer(detail::NamedGraph graph);
  Tensors forward_many(const Tensors& inputs) override;

  std::shared_ptr<detail::LayerGraph> graph_;
};

/// Reads a float ONNX file, with BatchNorm statistics frozen; docs/import.md lists the ops.
std::shared_ptr<GraphLayer> import_onnx(const std::filesystem::path& path);

/// A float Model as a layer again, with tensors of its own and BatchNorm statistics frozen.
std::shared_ptr<GraphLayer> thaw(const Model& model);

/// `prepare`, with quanters also where forks, sums, concatenations, gates and averages need them.
void place_quanters(GraphLayer& model, const Config& config);

}  // namespace stepgrad::quant
