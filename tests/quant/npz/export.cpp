// What an exported .npz holds; tests/interop runs it in NumPy.
#include <regex>

#include "quant/fixtures.hpp"
#include "support/named_op.hpp"
#include "support/read_file.hpp"
#include "support/size_limit.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

quant::Model in_int8(nn::Layer& net, const Tensor& x) {
  quant::prepare(net, quant::presets::calibrated_int8());
  calibrate_on(net, x);
  quant::convert(net);
  return quant::freeze(net, x);
}

StateDict arrays_of(const quant::Model& model) {
  const Scratch folder;
  model.export_npz(folder / "model.npz");
  return load_npz(folder / "model.npz");
}

std::string graph_of(const StateDict& arrays) {
  const auto bytes = arrays.at("stepgrad_graph").read<uint8_t>();
  return {bytes.begin(), bytes.end()};
}

nn::BatchNorm1d norm_with_gain_8_and_bias_5() {
  nn::BatchNorm1d norm(2, {.eps = 0.5625F});
  norm.weight.copy_from(full({2}, 10));
  norm.bias.copy_from(full({2}, 5));
  return norm;
}

// The inputs run from -10 to 245, so their step is 1. The weights' steps are 1 / 127 and 2 / 127.
const Tensor& inputs() {
  static const Tensor x = tensor<float>({-10, 0, 245, 7}, {2, 2});
  return x;
}
nn::Linear product() {
  return nn::Linear(tensor<float>({1, -0.25F, 0, -2}, {2, 2}), tensor<float>({1, -1}));
}

}  // namespace

TEST_CASE("an .npz holds a product's codes, steps, zero points and folded numbers") {
  nn::Sequential net;
  net.add("fc", product());
  net.add("norm", norm_with_gain_8_and_bias_5());
  const StateDict arrays = arrays_of(in_int8(net, inputs()));
  CHECK(identical(arrays.at("fc.weight"), tensor<int8_t>({127, -32, 0, -127}, {2, 2})));
  CHECK(close(arrays.at("fc.weight_steps"), tensor<float>({1, 2}, {2, 1}) / 127));
  CHECK(identical(arrays.at("fc.weight_zero_points"), zeros({2, 1}, DType::Int32)));
  CHECK(identical(arrays.at("fc.input_step"), ones({})));
  CHECK(identical(arrays.at("fc.input_zero_point"), full({}, 10, DType::Int32)));
  CHECK(close(arrays.at("fc.multipliers"), tensor<float>({8, 16}) / 127));
  CHECK(close(arrays.at("fc.shifts"), tensor<float>({13, -3})));
  CHECK(!arrays.tensors.contains("norm.running_var"));
  CHECK(graph_of(arrays).find("\"integer_linear\"") != std::string::npos);
  CHECK(graph_of(arrays).find("\"batch_norm\"") == std::string::npos);
}

TEST_CASE("in an .npz, a product with a second reader is there with and without its BatchNorm") {
  struct Forked : nn::Layer {
    nn::Child fc = child("fc", product());
    nn::Child norm = child("norm", norm_with_gain_8_and_bias_5());
    Tensor forward(const Tensor& x) override {
      const Tensor y = fc(x);
      return norm(y) * y;
    }
  } net;
  const StateDict arrays = arrays_of(in_int8(net, inputs()));
  CHECK(close(arrays.at("fc.shifts"), tensor<float>({1, -1})));
  CHECK(close(arrays.at("norm.shifts"), tensor<float>({13, -3})));
}

TEST_CASE("an .npz holds the weight of a layer that runs three times once") {
  struct Recurrent : nn::Layer {
    nn::Child fc = child("fc", product());
    Tensor forward(const Tensor& x) override { return fc(fc(fc(x))); }
  } net;
  const StateDict arrays = arrays_of(in_int8(net, inputs()));
  CHECK(std::ranges::count_if(arrays.tensors, [](const auto& entry) {
          return entry.second.shape() == Shape{2, 2};
        }) == 1);
}

TEST_CASE("an .npz holds a float model's tensors as they are, and its metadata") {
  nn::Sequential net = small_mlp();
  quant::Model model = quant::freeze(net, zeros({2, 6}));
  model.metadata["classes"] = "a\xFF";
  const StateDict arrays = arrays_of(model);
  for (const auto& [name, values] : net.named_parameters())
    CHECK(identical(arrays.at(name), values));
  CHECK(graph_of(arrays).find("\"classes\":\"a\xEF\xBF\xBD\"") != std::string::npos);
}

TEST_CASE("layers' names become harmless and different members of an .npz") {
  const std::vector<std::string> names = {"/etc/x",       "\\etc\\x",           "a\nb", "a b", "-f",
                                          "\xE5\x8D\xB7", std::string(300, 'n')};
  nn::Sequential net;
  for (const std::string& name : names) net.add(name, nn::Linear(2, 2));
  const StateDict arrays = arrays_of(in_int8(net, inputs()));
  int64_t weights = 0;
  for (const auto& entry : arrays.tensors) {
    const std::string& key = entry.first;
    CHECK_MESSAGE(std::regex_match(key, std::regex(R"(\w+(\.\w+)*)")), key);
    CHECK(key.size() < 250);
    weights += entry.second.dtype() == DType::Int8 && entry.second.rank() == 2;
  }
  CHECK(weights == std::ssize(names));
}

TEST_CASE("a name that is not UTF-8 is refused in the name of export_npz") {
  nn::Sequential net;
  net.add("a\xFF", nn::ReLU());
  const quant::Model model = quant::freeze(net, inputs());
  CHECK(fails([&] { arrays_of(model); }, {"export_npz", "UTF-8"}));
}

TEST_CASE("an .npz has the step that a registered op gives an average, unless it varies") {
  const auto averaged = [](const char* name, double (*step)(const Tensor&)) {
    const auto forward = [step](const Tensors& in) {
      return fake_quantize(in[0], {.scales = full({}, step(in[0]))});
    };
    const Function quantizer(name, forward, nullptr);
    register_op(quantizer);
    nn::Sequential net;
    net.add("pool", nn::Lambda([&](const Tensor& x) { return integer_mean(quantizer(x), {1}); }));
    return arrays_of(quant::freeze(net, inputs()));
  };
  const StateDict fixed = averaged("npz_fixed", [](const Tensor&) { return 0.125; });
  CHECK(identical(fixed.at("pool.input_step"), full({}, 0.125)));
  const StateDict dynamic =
      averaged("npz_dynamic", [](const Tensor& x) { return (max(abs(x)).item() + 1) / 127.0; });
  CHECK(!dynamic.tensors.contains("pool.input_step"));
}

TEST_CASE("an .npz has no date, and a full disk leaves the earlier one") {
  nn::Sequential net = small_mlp();
  const quant::Model model = in_int8(net, randn({4, 6}));
  const Scratch folder;
  model.export_npz(folder / "first.npz");
  const std::string bytes = read_file(folder / "first.npz");
  // The first member's time and date: midnight on 1 January 1980.
  CHECK(bytes.substr(10, 4) == std::string("\0\0\x21\0", 4));
  model.save(folder / "model");
  quant::Model::load(folder / "model").export_npz(folder / "second.npz");
  CHECK(read_file(folder / "second.npz") == bytes);

  const auto export_with_room = [&](size_t room) {
    const SizeLimit limit(room);
    model.export_npz(folder / "first.npz");
  };
  CHECK(fails([&] { export_with_room(bytes.size() / 2); }, {"first.npz", "cannot write"}));
  CHECK(read_file(folder / "first.npz") == bytes);
}
