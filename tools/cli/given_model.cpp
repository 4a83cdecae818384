#include "cli/given_model.hpp"

#include <algorithm>
#include <fstream>

#include <stepgrad/autograd/shape.hpp>
#include <stepgrad/autograd/tape.hpp>

#include "core/fail.hpp"
#include "data/for_model/shapes.hpp"
#include "data/text.hpp"

namespace fs = std::filesystem;
using namespace stepgrad;
using datasets::sample_size;
using detail::fail;

namespace commands {
namespace {

// ONNX, or another framework's format, for which the importer knows the remedy.
bool is_for_importer(const fs::path& path) {
  std::string start(10, '\0');
  std::error_code absent;
  // A pipe can be read only once, so its name decides.
  if (is_regular_file(path, absent))
    std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  const bool safetensors = start[7] == '\0' && start[8] == '{';
  if (safetensors) return false;
  const bool onnx = start[0] == '\x08';
  const bool tflite = start.substr(4, 4) == "TFL3";
  const bool pytorch = start.starts_with("PK") || start[0] == '\x80';
  const bool keras = start.starts_with("\x89HDF");
  return onnx || tflite || pytorch || keras ||
         datasets::is_among(datasets::lowered(path.extension().string()),
                            ".onnx .tflite .pt .pth .h5 .keras .pb");
}

// The library says what a file is not, but only the command knows what else would do.
quant::Model load_model_file(const fs::path& path) try {
  return quant::Model::load(path);
} catch (const Error& error) {
  const std::string_view cause = error.what();
  if (cause.ends_with("not a safetensors file"))
    throw Error(fmt::format("{}, nor ONNX; export the float model as ONNX", cause));
  if (!cause.ends_with("not a stepgrad model")) throw;
  throw Error(fmt::format(
      "{}, but only holds tensors; give the model.safetensors beside a checkpoint, or load "
      "PyTorch's weights into their model and write that with torch.onnx.export",
      cause));
}

bool starts_with(const Shape& shape, int64_t size) { return !shape.empty() && shape[0] == size; }

}  // namespace

GivenModel::GivenModel(fs::path path) : path_(std::move(path)) {
  if (!is_for_importer(path_)) {
    model_ = load_model_file(path_);
    interface_ = {model_->inputs(), model_->outputs(), model_->metadata};
    return;
  }
  layer_ = quant::import_onnx(path_);
  layer_->eval();
  interface_ = {.inputs = layer_->inputs(), .outputs = layer_->outputs(), .is_onnx = true};
  const auto all_start_with = [&](int64_t size) {
    return std::ranges::all_of(interface_.inputs, [&](const quant::ValueInfo& input) {
      return starts_with(input.shape, size);
    });
  };
  if (all_start_with(-1)) return;
  batch_ = all_start_with(1) ? Batch::One : Batch::Fixed;
  if (batch_ == Batch::Fixed) return;
  // Such a model still takes any dataset, one sample at a time.
  for (auto* values : {&interface_.inputs, &interface_.outputs}) {
    for (quant::ValueInfo& value : *values) {
      if (!starts_with(value.shape, 1)) value.shape.insert(value.shape.begin(), 1);
      value.shape[0] = -1;
    }
  }
}

Tensors GivenModel::operator()(const Tensors& inputs) const {
  const NoGrad unrecorded;
  return model_ ? (*model_)(inputs) : (*layer_)(inputs);
}

Tensors GivenModel::by_sample(const Tensors& inputs) const {
  Tensors outputs = (*this)(inputs);
  for (Tensor& output : outputs) {
    if (batch_ == Batch::One && !starts_with(output.shape(), 1)) output = unsqueeze(output, 0);
  }
  return outputs;
}

int64_t GivenModel::samples_per_call() const {
  if (batch_ == Batch::One) return 1;
  expect_free_batch();
  constexpr int64_t kElements = int64_t{1} << 21;
  const int64_t each = sample_size(interface_.inputs) + sample_size(interface_.outputs);
  return std::clamp<int64_t>(kElements / std::max<int64_t>(each, 1), 1, 128);
}

bool GivenModel::drop_final_softmax() { return layer_ && layer_->drop_final_softmax(); }

quant::Model GivenModel::frozen() const {
  expect_free_batch();
  return model_ ? *model_ : freeze_graph(*layer_);
}

std::shared_ptr<quant::GraphLayer> GivenModel::into_layer() && {
  expect_free_batch();
  if (layer_) return std::move(layer_);
  try {
    return quant::thaw(*model_);
  } catch (const Error& error) {
    constexpr std::string_view kFunction = "thaw: ";
    const std::string_view cause = error.what();
    fail(path_.string(), "{}", cause.substr(cause.starts_with(kFunction) ? kFunction.size() : 0));
  }
}

void GivenModel::expect_free_batch() const {
  if (batch_ == Batch::Free) return;
  fail(path_.string(),
       "it works only on the shapes that it was exported with, and this command needs any batch "
       "size; export it again with a dynamic first axis in every input and output");
}

Tensors zero_inputs(const quant::GraphLayer& layer) {
  Tensors example;
  for (quant::ValueInfo input : layer.inputs()) {
    input.shape[0] = 1;
    example.push_back(zeros(input.shape, input.dtype));
  }
  return example;
}

quant::Model freeze_graph(quant::GraphLayer& layer) {
  return quant::freeze(layer, zero_inputs(layer));
}

}  // namespace commands
