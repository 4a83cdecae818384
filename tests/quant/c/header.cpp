// What the C header holds; tests/interop compiles and runs it.
#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "quant/nets/nets.hpp"
#include "support/read_file.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

using X = const Tensor&;

std::string exported(nn::Layer& net, const Tensor& x) {
  const Scratch folder;
  quant::freeze(net, x).export_header(folder / "model.h");
  return read_file(folder / "model.h");
}

std::string header_of(nn::Layer& net, const Tensor& x) {
  quant::prepare(net, quant::presets::calibrated_int8());
  quant::calibrate(net, [&] { net(x); });
  quant::convert(net);
  return exported(net, x);
}

// The first number behind the first `name` and the `mark` that follows it.
double number_of(const std::string& header, const std::string& name, char mark = '{') {
  const size_t at = header.find(name);
  REQUIRE_MESSAGE(at != std::string::npos, name);
  return std::strtod(header.c_str() + header.find(mark, at) + 1, nullptr);
}

}  // namespace

TEST_CASE("BatchNorm1d folds into Conv1d as BatchNorm2d does into Conv2d") {
  nn::BatchNorm1d norm(1, {.eps = 0.5625F});
  norm.weight.write<float>()[0] = 10;
  norm.bias.write<float>()[0] = 5;
  nn::Sequential net(nn::Conv1d(ones({1, 1, 1})), std::move(norm));
  const std::string header = header_of(net, tensor<float>({0, 255}, {1, 1, 2}));
  CHECK(number_of(header, "float model_0_shifts") == 5);
  // The steps are 1 and 1 / 127, and the gain is 10 / sqrt(1 + eps).
  CHECK(number_of(header, "float model_0_multipliers") == doctest::Approx(8.0 / 127));
  CHECK(number_of(header, "int32_t model_0_weight_shape", '[') == 3);
  CHECK(header.find("model_weight model_0_weight =") != std::string::npos);
  CHECK(header.find("model_weight model_0_unsqueeze =") != std::string::npos);
  CHECK(header.find("running_var") == std::string::npos);
}

TEST_CASE("a BatchNorm that does not fold comes with its eps, and the ops are counted") {
  nn::Sequential net(nn::Linear(ones({2, 2})), nn::ReLU(), nn::BatchNorm1d(2, {.eps = 0.25F}),
                     nn::Flatten());
  const std::string header = header_of(net, samples(2, {2}));
  CHECK(number_of(header, "model_2_eps", ' ') == 0.25);
  CHECK(number_of(header, "model_ops ", ' ') == 3);
  CHECK(number_of(header, "model_ops_relu", ' ') == 1);
  CHECK(header.find("model_ops_fake_quantize") == std::string::npos);
  CHECK(header.find("model_ops_flatten") == std::string::npos);
}

TEST_CASE("an integer product's bias and its folded BatchNorm keep their own names") {
  nn::BatchNorm1d norm(1, {.eps = 0.5625F});
  norm.weight.write<float>()[0] = 10;
  norm.bias.write<float>()[0] = 5;
  nn::Sequential net;
  net.add("fc", nn::Linear(ones({1, 2}), full({1}, 3)));
  net.add("norm", std::move(norm));
  const std::string header = header_of(net, tensor<float>({0, 255}, {1, 2}));
  // The gain is 10 / sqrt(1 + eps) = 8.
  CHECK(number_of(header, "float model_fc_shifts") == doctest::Approx(3 * 8 + 5));
  for (const auto& [name, value] : {std::pair{"fc_bias", 3},
                                    {"norm_weight", 10},
                                    {"norm_bias", 5},
                                    {"norm_running_mean", 0},
                                    {"norm_running_var", 1}}) {
    const std::string identifier = std::string("model_") + name;
    const double written = number_of(header, "float " + identifier + "_values");
    const bool has_record = header.find("model_constant " + identifier + " =") != std::string::npos;
    const double expected = value;
    CAPTURE(identifier);
    CHECK(written == expected);
    CHECK(has_record);
  }
}

TEST_CASE("the header takes a registered op's grid unless that depends on the input") {
  const auto on_step = [](X x, double step) {
    return fake_quantize(x, {.scales = full({}, step)});
  };
  const auto registered = [](const char* name, const std::function<Tensor(X)>& forward) {
    Function op(
        name, [forward](const Tensors& in) { return forward(in[0]); }, nullptr);
    register_op(op);
    return op;
  };
  const Function pass = registered("header_pass", [](X x) { return x; });
  const Function eighths = registered("header_eighths", [=](X x) { return on_step(x, 0.125); });
  // Its step is the same for all values up to 1.
  const Function dynamic = registered("header_dynamic", [=](X x) {
    return on_step(x, std::max<double>(max(abs(x)).item(), 1) / 127);
  });

  const Tensor weight = on_step(samples(3, {6}), 0.25);
  const auto behind = [&](const std::function<Tensor(X)>& quantizer) {
    nn::Sequential net = nested([&](X x) { return linear(quantizer(x), weight); });
    return exported(net, samples(1, {6}));
  };
  CHECK(number_of(behind(eighths), "_multipliers") == 0.125 * 0.25);
  CHECK(number_of(behind([&](X x) { return eighths(dynamic(x)); }), "_multipliers") ==
        0.125 * 0.25);
  const std::vector<std::string> refusal = {"linear", "block.inner", "depends on the input"};
  CHECK(fails([&] { behind(dynamic); }, refusal));
  CHECK(fails([&] { behind([&](X x) { return flatten(pass(dynamic(x)), 1); }); }, refusal));
  nn::Sequential on_bytes =
      nested([&](X x) { return linear(dynamic(cast(x, DType::Float32)), weight); });
  CHECK(fails([&] { exported(on_bytes, ones({1, 6}, DType::UInt8)); }, refusal));
  // Here no number in the header follows from that grid.
  CHECK_NOTHROW(behind([&](X x) { return tanh(dynamic(x)); }));
}
