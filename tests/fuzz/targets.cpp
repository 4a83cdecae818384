#include "fuzz/targets.hpp"

#include <cstdlib>
#include <fstream>

#include "cli/given_model.hpp"
#include "cli/quantize/quantize.hpp"
#include "core/npz.hpp"
#include "data/dataset.hpp"
#include "data/for_model/model_data.hpp"
#include "fuzz/seeds.hpp"
#include "graph/layer_graph.hpp"
#include "model/graph_json.hpp"
#include "model/model_file.hpp"
#include "pictures/picture.hpp"
#include "pictures/window.hpp"
#include "plan/inference.hpp"
#include "support/read_file.hpp"
#include "tools/encoded_bytes.hpp"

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

Tensor made_up(quant::ValueInfo input, int64_t batch) {
  std::ranges::replace(input.shape, -1, batch);
  return cast(Generator(1).uniform(input.shape, -1, 3), input.dtype);
}

void run(const quant::Model& model, int64_t batch) {
  Tensors inputs;
  for (const quant::ValueInfo& input : model.inputs()) inputs.push_back(made_up(input, batch));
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
  succeeds([&] { model.export_c(temporary("out.c")); });
  succeeds([&] { model.export_npz(temporary("out")); });
  succeeds([&] { model.save(temporary("out")); });
}

bool is_small(const quant::GraphLayer& net) {
  return std::ranges::all_of(detail::LayerGraph::of(net).graph.values, [](const auto& value) {
    Shape shape = value.shape;
    for (int64_t& size : shape) size = size < 0 ? 3 : std::max<int64_t>(size, 1);
    return detail::Traits::count(shape) <= 0x1p12;
  });
}

// Importing has no limit but the product's own either. Only a small network is then run.
void read_onnx(Path path) {
  const std::shared_ptr<quant::GraphLayer> net = quant::import_onnx(path);
  if (!is_small(*net)) return;
  Tensors inputs;
  for (const quant::ValueInfo& input : net->inputs()) inputs.push_back(made_up(input, 3));
  succeeds([&] { backward(sum((*net)(inputs)[0])); });
  succeeds([&] {
    const quant::Model model = quant::freeze(*net, inputs);
    run(model, 1);
    model.export_onnx(temporary("out"));
  });
}

// `stepgrad quantize` on samples that suit the model, then a run and generated C of its result. The
// file's length picks the widths, and whether it trains.
void quantize(Path path) {
  const std::shared_ptr<quant::GraphLayer> net = commands::GivenModel(path).into_layer();
  if (!is_small(*net)) return;
  std::map<std::string, Tensor> arrays;
  const std::vector<quant::ValueInfo> inputs = net->inputs();
  for (const quant::ValueInfo& input : inputs)
    arrays[inputs.size() == 1 ? "x" : input.name] = made_up(input, 12);
  detail::write_npz(temporary("data.npz"), arrays);

  const auto length = static_cast<int>(file_size(path));
  commands::QuantizeOptions options{.request = {.data = temporary("data.npz")},
                                    .widths = {2 + length % 7, 2 + length / 7 % 7},
                                    .threads = 1};
  options.training.max_steps = length % 3 == 0 ? 2 : 0;
  options.training.out = temporary("quantized");
  commands::quantize(path, options);

  const quant::Model model = quant::Model::load(temporary("quantized/model.safetensors"));
  run(model, 1);
  succeeds([&] { model.export_c(temporary("out.c"), {.test_inputs = made_up(inputs[0], 2)}); });
}

void quantize_onnx(Path path) {
  // One that cannot be quantized, as with a batch that stays fixed, still counts as read.
  quant::import_onnx(path);
  succeeds([&] { quantize(path); });
}

void quantize_model(Path path) {
  quant::Model::load(path);
  expect_little(path, 2);
  quantize(path);
}

// libpng would refuse nearly every mutant for its checksums.
std::string with_right_checksums(std::string file) {
  constexpr size_t kFrame = 12;  // A chunk's length, type and checksum.
  for (size_t at = 8; file.starts_with("\x89PNG") && at + kFrame <= file.size();) {
    size_t length = 0;
    for (const char byte : file.substr(at, 4)) length = length << 8 | static_cast<uint8_t>(byte);
    if (length > file.size() - at - kFrame) break;
    file.replace(at, length + kFrame,
                 testing::png_chunk(file.substr(at + 4, 4), file.substr(at + 8, length)));
    at += length + kFrame;
  }
  return file;
}

void read_picture(Path path) {
  write_file(path, with_right_checksums(testing::read_file(path)));
  const Tensor levels = pictures::read_levels(path, {.channels = 3});
  const Pair window = {5, 3};
  const Pair size = {levels.size(2), levels.size(3)};
  use(pictures::cut_window(levels, pictures::scaled_size(size, window, std::nullopt), window));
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
      {"quantize_onnx", onnx_seeds, quantize_onnx},
      {"quantize_model", float_model_seeds, quantize_model},
      {"picture", picture_seeds, read_picture},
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
