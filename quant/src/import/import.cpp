// From a file to a GraphLayer: read, translate at some batch size, simplify, free the batch, name.
#include <stepgrad/quant/graph_layer.hpp>

#include <algorithm>
#include <nlohmann/json.hpp>

#include <stepgrad/autograd/shape.hpp>

#include "core/file_limits.hpp"
#include "core/naming_file.hpp"
#include "graph/layer_graph.hpp"
#include "graph/named_graph.hpp"
#include "import/batch.hpp"
#include "import/idioms.hpp"
#include "import/settle_names.hpp"
#include "import/support.hpp"
#include "import/translator.hpp"

namespace stepgrad::quant {

using namespace detail;
using namespace importing;

namespace {

// These names go into model files, whose JSON must be UTF-8.
std::string kept_name(Text name) try {
  expect_at_most(name.size(), limits::kNameBytes, "bytes in the name of an input or output");
  nlohmann::json(name).dump();
  return std::string(name);
} catch (const nlohmann::json::exception&) {
  refuse("the name \"{}\" is not UTF-8", printable(name));
}

void expect_fixed_sizes(const FileInput& input) {
  const auto is_open = [](const Shape& shape) {
    return !shape.empty() && std::count(shape.begin() + 1, shape.end(), -1) > 0;
  };
  if (input.shape && !is_open(*input.shape)) return;
  refuse(
      "input \"{}\" has {}, but only the batch, axis 0, may be left open; export the model with "
      "fixed sizes, or set them with `python -m onnxruntime.tools.make_dynamic_shape_fixed`",
      printable(input.name),
      input.shape ? "the shape " + to_string(*input.shape) : "no tensor's shape");
}

bool has_open_batch(const FileInput& input) {
  return !input.shape->empty() && input.shape->front() == -1;
}

// Nothing if that throws an Error.
template <class Make>
auto attempt(const Make& make) -> std::optional<decltype(make())> {
  try {
    return make();
  } catch (const Error&) {
    return std::nullopt;
  }
}

class Importer {
 public:
  explicit Importer(const OnnxFile& file) : file_(file) {}

  Graph graph() {
    if (std::ranges::any_of(file_.inputs, has_open_batch)) {
      // An input may claim an open batch although the constants behind it allow only one sample.
      const auto some = attempt([&] { return at_batch(kBatch); });
      const auto more = some ? attempt([&] { return at_batch(kOtherBatch); }) : std::nullopt;
      if (more) return of_open_batch(*some, *more);
    }
    const Network network = at_batch(1);
    const int64_t batch = network.inputs[0].rank() > 0 ? network.inputs[0].size(0) : 0;
    // squeeze() leaves a regressor's one prediction a scalar, and quantizing needs a batch.
    Network restored = network;
    for (Tensor& y : restored.outputs) {
      if (batch == 1 && varies(y) && call_of(y)->is_feature && y.rank() == 0) y = unsqueeze(y, 0);
    }
    std::optional<Graph> free = attempt([&] { return freed(restored, batch); });
    return free ? std::move(*free) : builder_.graph_of(network);
  }

 private:
  Network at_batch(int64_t batch) { return simplified(translator_.at_batch(batch)); }

  Graph freed(const Network& network, int64_t batch) {
    Graph graph =
        builder_.graph_of(for_each_sample(for_one_sample(network, batch, builder_), builder_));
    for (const int input : graph.inputs) graph.values[input].shape[0] = -1;
    return graph;
  }

  // What holds at two batch sizes is taken to hold at all, as in tracing.
  Graph of_open_batch(const Network& some, const Network& more) {
    std::optional<Graph> graph =
        attempt([&] { return for_any_batch(freed(some, kBatch), freed(more, kOtherBatch)); });
    if (graph) return std::move(*graph);
    graph =
        attempt([&] { return for_any_batch(builder_.graph_of(some), builder_.graph_of(more)); });
    if (!graph) {
      refuse(
          "its graph changes with the batch size in more than its shapes; export the model with "
          "a fixed batch of 1");
    }
    for (size_t i = 0; i < graph->inputs.size(); ++i)
      graph->values[graph->inputs[i]].shape = *file_.inputs[i].shape;
    return std::move(*graph);
  }

  const OnnxFile& file_;
  Builder builder_;
  Translator translator_{file_, builder_};
};

NamedGraph named_graph_of(const OnnxFile& file) {
  expect_supported(file);
  if (file.inputs.empty()) refuse("the model has no inputs");
  NamedGraph named;
  for (const FileInput& input : file.inputs) {
    expect_fixed_sizes(input);
    named.input_names.push_back(kept_name(input.name));
  }
  for (const Text output : file.outputs) named.output_names.push_back(kept_name(output));
  named.graph = Importer(file).graph();
  expect_at_most(named.graph.nodes.size(), limits::kNodes, "nodes, once they are translated");
  settle_names(named.graph);
  return named;
}

}  // namespace

std::shared_ptr<GraphLayer> import_onnx(const std::filesystem::path& path) {
  return naming_file(path, [&] { return LayerGraph::make_layer(named_graph_of(OnnxFile(path))); });
}

}  // namespace stepgrad::quant
