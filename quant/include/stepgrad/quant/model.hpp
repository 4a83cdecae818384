#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include <stepgrad/core/grid.hpp>
#include <stepgrad/nn/layer.hpp>

namespace stepgrad::detail {
struct ModelContent;
}

namespace stepgrad::quant {

class GraphLayer;

/// An input, a stored tensor, or the output of a node; a size of -1 depends on the batch.
struct ValueInfo {
  std::string name;
  DType dtype = DType::Float32;
  Shape shape = {};
};

/// One op of a model's graph; docs/formats.md lists the ops and their attributes.
struct NodeInfo {
  std::string op;
  std::string layer;                ///< The path of the layer that ran it.
  std::vector<std::string> inputs;  ///< An absent one is "".
  std::string output;
  std::map<std::string, std::variant<int64_t, double, std::string, std::vector<int64_t>>>
      attributes;
};

/// A quantized tensor; an activation has a grid but no stored codes.
struct QuantizedTensor {
  Tensor codes;
  Grid grid;
};

/// One step of the engine, for one sample.
struct KernelInfo {
  std::string layer;
  std::string kernel;       ///< What runs, such as "integer conv2d" or "scale+relu+quantize".
  bool in_float = false;    ///< Whether it is an op of its own in float, outside the integer path.
  std::string format = {};  ///< Of a product's input and weight, such as "uint4 x int4".
  int64_t bytes = 0;        ///< Of a product's weight, as stored.
  int64_t multiply_accumulates = 0;
};

/// With `int4`, weights of up to 4 bits are stored as int4: smaller, but ONNX Runtime uses floats.
struct OnnxOptions {
  bool int4 = false;
};

/// Every identifier in a C header starts with `prefix`.
struct HeaderOptions {
  std::string prefix = "model";
};

/// Every name that generated C shows starts with `prefix`.
struct COptions {
  std::string prefix = "model";
  /// A batch of inputs, or none: NAME_test.h gets them with the engine's outputs.
  Tensor test_inputs = {};
};

/// One step of generated C.
struct CStepInfo {
  std::string layer;
  std::string kernel;  ///< What runs, such as "product+max_pool".
  std::string form;    ///< How its sums become codes, such as "32-bit" or "table".
  int64_t flash_data_bytes = 0;
};

/// What generated C needs on a device, beside its instructions and a small stack.
struct CInfo {
  int64_t flash_data_bytes = 0;  ///< Of weights, tables and all other arrays.
  int64_t arena_bytes = 0;
  std::vector<CStepInfo> steps;
};

/// A self-contained model on the integer engine; any number of threads may call it at once.
class Model {
 public:
  /// Reads a file that `save` wrote.
  static Model load(const std::filesystem::path& path);
  /// Writes the graph, packed codes, scales and metadata as safetensors.
  void save(const std::filesystem::path& path) const;
  /// Writes ONNX in quantize/dequantize form.
  void export_onnx(const std::filesystem::path& path, OnnxOptions options = {}) const;
  /// Writes a C99 header with the packed codes, steps, zero points, multipliers and shifts.
  void export_header(const std::filesystem::path& path, const HeaderOptions& options = {}) const;
  /// Writes NAME.c and NAME.h, which compute the engine's very bits on integers alone.
  CInfo export_c(const std::filesystem::path& path, const COptions& options = {}) const;
  /// What `export_c` would return, or the error that it would throw for this model.
  CInfo c_info() const;
  /// Writes the graph, unpacked codes, steps, zero points, multipliers and shifts for NumPy.
  void export_npz(const std::filesystem::path& path) const;

  /// Runs a model of one input and one output on a batch of any size.
  Tensor operator()(const Tensor& x) const;
  /// Runs a model of any number of inputs and outputs.
  Tensors operator()(const Tensors& inputs) const;

  /// Your own text, such as class names, which is saved with the model.
  std::map<std::string, std::string> metadata;

  /// The graph's inputs, in order.
  std::vector<ValueInfo> inputs() const;
  /// The graph's outputs, in order.
  std::vector<ValueInfo> outputs() const;
  /// The nodes in the order in which they run.
  const std::vector<NodeInfo>& nodes() const;
  /// The value of that name.
  ValueInfo value(const std::string& name) const;
  /// The node that makes a value; null for an input or a stored tensor.
  const NodeInfo* producer(const std::string& name) const;
  /// The nodes that read a value.
  std::vector<const NodeInfo*> consumers(const std::string& name) const;
  /// A copy of a stored tensor, by the name that it had in the layer's state.
  Tensor tensor(const std::string& name) const;
  /// The codes and grid of a weight by its name, or the grid of a quantizing node's output.
  QuantizedTensor quantized(const std::string& name) const;

  /// The engine's steps in order, those in float included.
  std::vector<KernelInfo> kernels() const;
  /// The most memory that activations take at once when one thread runs one sample.
  int64_t peak_activation_bytes() const;

 private:
  explicit Model(std::shared_ptr<const detail::ModelContent> content)
      : content_(std::move(content)) {}
  friend Model freeze(nn::Layer& model, const Tensors& example);
  friend std::shared_ptr<GraphLayer> thaw(const Model& model);
  std::shared_ptr<const detail::ModelContent> content_;
};

/// Traces a converted or float model in evaluation mode; axis 0 of each input is a free batch size.
Model freeze(nn::Layer& model, const Tensors& example);
/// The same for a model of one input.
Model freeze(nn::Layer& model, const Tensor& example);

}  // namespace stepgrad::quant
