// stepgrad's side of tests/interop/test_onnx_import.py and test_onnx_nodes.py.
//
// For each MODEL.onnx it reads the inputs "RUN.PLACE" in MODEL.onnx.in, and writes MODEL.onnx.out
// with the outputs under such names, and with what the layer is made of or else the error.
#include <fmt/format.h>

#include <stepgrad/stepgrad.hpp>

using namespace stepgrad;

namespace {

Tensors inputs_of(const StateDict& given, int run) {
  Tensors inputs;
  for (size_t i = 0; given.tensors.contains(fmt::format("{}.{}", run, i)); ++i)
    inputs.push_back(given.tensors.at(fmt::format("{}.{}", run, i)));
  return inputs;
}

void keep(StateDict& record, const std::string& name, const Tensors& outputs) {
  for (size_t i = 0; i < outputs.size(); ++i)
    record.tensors[fmt::format("{}.{}", name, i)] = clone(detach(outputs[i]));
}

void describe(quant::GraphLayer& net, const Tensors& example, StateDict& record) {
  for (const std::string& name : net.products()) record.metadata["products"] += name + " ";
  for (const auto& entry : net.state_dict().tensors) record.metadata["state"] += entry.first + " ";
  const bool is_free = net.inputs()[0].shape.size() > 0 && net.inputs()[0].shape[0] == -1;
  record.metadata["batch"] = is_free ? "free" : "fixed";
  if (!is_free || example.empty() || example[0].numel() == 0) return;
  try {
    const quant::Model model = quant::freeze(net, example);
    for (const quant::NodeInfo& node : model.nodes()) {
      record.metadata["ops"] += node.op + " ";
      record.metadata["layers"] += node.layer + " ";
    }
  } catch (const Error& error) {
    record.metadata["not frozen"] = error.what();
  }
}

// A few steps towards the float outputs, and then the way to a file.
void quantize(quant::GraphLayer& net, const Tensors& inputs, const std::string& path,
              StateDict& record) {
  const Tensor wanted = detach(net(inputs)[0]);
  quant::place_quanters(net, quant::presets::lsq_plus(8, 8));
  net.train();
  optim::AdamW adamw(net.parameters(), {.lr = 1e-5});
  for (int step = 0; step < 2; ++step) {
    adamw.zero_grad();
    backward(mse_loss(net(inputs)[0], wanted));
    adamw.step();
  }
  for (const auto& [name, parameter] : net.named_parameters()) {
    if (!parameter.grad().defined()) record.metadata["no gradient"] += name + " ";
  }
  net.eval();
  const NoGrad unrecorded;
  keep(record, "trained", net(inputs));
  quant::convert(net);
  keep(record, "converted", net(inputs));
  quant::freeze(net, inputs).save(path + ".safetensors");
  const quant::Model model = quant::Model::load(path + ".safetensors");
  keep(record, "engine", model(inputs));
  for (const quant::KernelInfo& kernel : model.kernels()) {
    if (kernel.in_float) record.metadata["in float"] += kernel.kernel + " ";
  }
  model.export_onnx(path + ".quantized");
}

StateDict examined(const std::string& path, bool quantizes) {
  StateDict record;
  try {
    const std::shared_ptr<quant::GraphLayer> net = quant::import_onnx(path);
    const StateDict given = load_safetensors(path + ".in");
    Tensors last;
    for (int run = 0; !inputs_of(given, run).empty(); ++run) {
      const NoGrad unrecorded;
      last = inputs_of(given, run);
      keep(record, std::to_string(run), (*net)(last));
    }
    describe(*net, last, record);
    if (quantizes) quantize(*net, last, path, record);
  } catch (const Error& error) {
    record.metadata["error"] = error.what();
  }
  return record;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view job = argc > 1 ? argv[1] : "";
  if (job != "run" && job != "quantize") {
    fmt::print(stderr, "usage: import_driver run|quantize MODEL.onnx...\n");
    return 2;
  }
  set_num_threads(1);
  for (const std::string path : std::span(argv + 2, argv + argc))
    save_safetensors(examined(path, job == "quantize"), path + ".out");
}
