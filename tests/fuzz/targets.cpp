#include "fuzz/targets.hpp"

#include <cstdlib>
#include <fstream>

#include "data/dataset.hpp"
#include "data/for_model/model_data.hpp"
#include "fuzz/seeds.hpp"
#include "graph/layer_graph.hpp"
#include "model/graph_json.hpp"
#include "model/model_file.hpp"
#include "plan/inference.hpp"

namespace stepgrad::fuzz {
namespace {

using Path = const std::filesystem::path&;

// Far below the documented limits, so that a run that takes long or much memory is a fault.
constexpr quant::Limits kLittle = {
    .tensor_bytes = 0x1p22, .memory_bytes = 0x1p26, .operations = 0x1p28};

// The next step runs even if this one is refused.
template <class F>
bool succeeds(const F& step) {
  try {
    step();
    return true;
  } catch (const Error&) {
    return false;
  }
}

void use(const Tensor& values) { cast(values, DType::Float32).read<float>(); }

void use(const StateDict& state) {
  for (const auto& entry : state.tensors) use(entry.second);
}

void run(const quant::Model& model, int64_t batch) {
  Tensors inputs;
  for (quant::ValueInfo input : model.inputs()) {
    input.shape[0] = batch;
    inputs.push_back(cast(Generator(1).uniform(input.shape, -1, 3), input.dtype));
  }
  for (const Tensor& output : model(inputs)) use(output);
}

void inspect(const quant::Model& model) {
  for (const quant::NodeInfo& node : model.nodes()) {
    model.value(node.output);
    model.producer(node.output);
    model.consumers(node.output);
    if (!node.op.ends_with("quantize")) continue;
    for (const std::string& name : {node.inputs[0], node.output})
      succeeds([&] { model.quantized(name); });
  }
  model.outputs();
  model.kernels();
  model.peak_activation_bytes();
}

// Throws if a call would take more than a little.
void expect_little(Path path, int64_t batch) {
  const StateDict state = quant::ModelFile::read(path).state;
  auto [graph, largest_value] = quant::graph_from_json(state.metadata.at("stepgrad_graph"), state);
  const quant::Analysis analysis(std::move(graph), largest_value);
  Tensors constants = analysis.stored_constants();
  const quant::Inference checked(analysis, batch, kLittle, constants);
}

// Loading has no limit but the product's own: it must be cheap for any small file.
void read_model(Path path) {
  const quant::Model model = quant::Model::load(path);
  expect_little(path, 2);
  for (const int64_t batch : {0, 1, 5}) {
    succeeds([&] {
      expect_little(path, batch);
      run(model, batch);
    });
  }
  succeeds([&] { inspect(model); });
  succeeds([&] { model.export_onnx(temporary("out")); });
  succeeds([&] { model.export_onnx(temporary("out"), {.int4 = true}); });
  succeeds([&] { model.export_header(temporary("out")); });
  succeeds([&] { model.c_info(); });
  succeeds([&] { model.save(temporary("out")); });
}

// Importing has no limit but the product's own either. Only a small network is then run.
void read_onnx(Path path) {
  const std::shared_ptr<quant::GraphLayer> net = quant::import_onnx(path);
  for (const detail::Graph::Value& value : detail::LayerGraph::of(*net).graph.values) {
    Shape shape = value.shape;
    for (int64_t& size : shape) size = size < 0 ? 3 : std::max<int64_t>(size, 1);
    if (detail::Traits::count(shape) > 0x1p12) return;
  }
  Tensors inputs;
  for (quant::ValueInfo input : net->inputs()) {
    std::ranges::replace(input.shape, -1, 3);
    inputs.push_back(cast(Generator(1).uniform(input.shape, -1, 3), input.dtype));
  }
  succeeds([&] { backward(sum((*net)(inputs)[0])); });
  succeeds([&] {
    const quant::Model model = quant::freeze(*net, inputs);
    run(model, 1);
    model.export_onnx(temporary("out"));
  });
}

void read_table(Path path) {
  const datasets::Dataset data = datasets::read(path);
  use(data.train.images);
  Shape shape = data.train.images.shape();
  shape[0] = -1;
  const datasets::Consumer model{{{"x", DType::Float32, shape}},
                                 {{"y", DType::Float32, {-1, std::ssize(data.classes)}}},
                                 data.metadata};
  use(datasets::read_test_for(model, {.data = path}).test.samples->get(0).input);
}

// For a classifier and a regressor from ONNX, and for a model file without the record.
void read_features(Path path) {
  const auto read = [&](int64_t outputs, bool is_onnx) {
    const datasets::Consumer model{
        {{"x", DType::Float32, {-1, 4}}}, {{"y", DType::Float32, {-1, outputs}}}, {}, is_onnx};
    const datasets::ModelData data = datasets::read_for(model, {.data = path});
    use(data.train.samples->get(0).input);
    use(data.test.samples->get(0).input);
  };
  const bool regresses = succeeds([&] { read(1, true); });
  succeeds([&] { read(3, false); });
  if (!succeeds([&] { read(3, true); }) && !regresses) throw Error("no model takes the table");
}

void read_weights(Path path) {
  TrainingRun training;
  quant::load(training.net, path);
  training.net.eval();
  use(training.net(training.example()));
}

void read_checkpoint(Path path) {
  TrainingRun training;
  training.checkpoint.load(path);
  training.step();
  quant::convert(training.net);
}

struct Directory {
  Directory() {
    if (mkdtemp(path.data()) == nullptr) throw std::runtime_error("cannot make " + path);
  }
  ~Directory() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path = std::filesystem::temp_directory_path() / "stepgrad-fuzz-XXXXXX";
};

}  // namespace

const std::vector<Target>& targets() {
  static const std::vector<Target> all = {
      {"idx", idx_seeds, [](Path path) { use(load_idx(path)); }},
      {"npy", npy_seeds, [](Path path) { use(load_npy(path)); }},
      {"npz", npz_seeds, [](Path path) { use(load_npz(path)); }},
      {"csv", csv_seeds, read_table},
      {"features", feature_seeds, read_features},
      {"safetensors", safetensors_seeds, [](Path path) { use(load_safetensors(path)); }},
      {"model", model_seeds, read_model},
      {"onnx", onnx_seeds, read_onnx},
      {"weights", weights_seeds, read_weights},
      {"checkpoint", checkpoint_seeds, read_checkpoint},
  };
  return all;
}

bool Target::accepts(std::string_view content) const {
  const std::filesystem::path path = temporary("input." + name);
  if (!(std::ofstream(path, std::ios::binary) << content << std::flush))
    throw std::runtime_error("cannot write " + path.string());
  return succeeds([&] { read(path); });
}

std::filesystem::path temporary(const std::string& name) {
  static const Directory directory;
  return std::filesystem::path(directory.path) / name;
}

}  // namespace stepgrad::fuzz
