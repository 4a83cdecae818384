// stepgrad's side of tests/interop/test_onnx_export.py. It writes into the working directory.
#include "cases.hpp"

using namespace stepgrad;

void write_layer(const std::string& name, nn::Layer& net, const Tensors& inputs,
                 const CaseOptions& options) {
  quant::Model model = quant::freeze(net, inputs);
  model.metadata = {{"case", name}, {"empty", ""}};
  model.export_onnx(name + ".onnx", options.onnx);
  model.export_npz(name + ".npz");
  model.save(name + ".model");
  StateDict record{{{"step", full({}, options.step)}}};
  const Tensors outputs = model(inputs);
  for (size_t i = 0; i < inputs.size(); ++i) record.tensors[fmt::format("x{}", i)] = inputs[i];
  for (size_t i = 0; i < outputs.size(); ++i) record.tensors[fmt::format("y{}", i)] = outputs[i];
  for (const quant::NodeInfo& node : model.nodes()) record.metadata["ops"] += node.op + " ";
  save_safetensors(record, name + ".safetensors");
}

void write_case(const std::string& name, const Forward& forward, const Tensor& x,
                const CaseOptions& options) {
  nn::Lambda net(forward);
  write_layer(name, net, {x}, options);
}

Grid grid_of(const std::string& format, float step, float zero_point) {
  return {parse_format(format), per_tensor(), full({}, step), full({}, zero_point)};
}

namespace {

void write_in_layer(const Forward& forward) {
  nn::Sequential net;
  net.add("odd", nn::Lambda(forward));
  write_layer("refused", net, {rand({2, 3})});
}

void write_users_op() {
  const Function twice(
      "twice", [](const Tensors& in) { return in[0] * 2; },
      [](const Tensors&, const Tensor&, const Tensor& grad) { return Tensors{grad * 2}; });
  register_op(twice);
  write_in_layer(twice);
}

void write_moving_grid() {
  write_in_layer([](const Tensor& x) { return fake_quantize(x, {.scales = max(x) + 1}); });
}

void write_batch_groups() {
  const Grid grid{{}, per_group(64, 0), ones({1, 3}), {}, ones({1, 3})};
  write_in_layer([&](const Tensor& x) { return fake_quantize(x, grid); });
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)()> groups = {{"ops", write_ops},
                                                    {"formats", write_formats},
                                                    {"corners", write_corners},
                                                    {"users_op", write_users_op},
                                                    {"moving_grid", write_moving_grid},
                                                    {"batch_groups", write_batch_groups}};
  if (argc != 2) {
    fmt::print(stderr, "usage: onnx_driver GROUP|NETWORK\n");
    return 2;
  }
  set_num_threads(1);
  manual_seed(0);
  groups.contains(argv[1]) ? groups.at(argv[1])() : write_network(argv[1]);
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
