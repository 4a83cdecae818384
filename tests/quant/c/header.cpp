// What the C header holds; tests/interop compiles and runs it.
#include <cmath>
#include <cstdlib>

#include "quant/nets/nets.hpp"
#include "support/read_file.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

std::string header_of(nn::Layer& net, const Tensor& x) {
  quant::prepare(net, quant::presets::calibrated_int8());
  quant::calibrate(net, [&] { net(x); });
  quant::convert(net);
  const Scratch folder;
  quant::freeze(net, x).export_header(folder / "model.h");
  return read_file(folder / "model.h");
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
  nn::Sequential net(nn::Linear(ones({2, 2})), nn::ReLU(), nn::BatchNorm1d(2, {.eps = 0.25F}));
  const std::string header = header_of(net, samples(2, {2}));
  CHECK(number_of(header, "model_2_eps", ' ') == 0.25);
  CHECK(number_of(header, "model_ops ", ' ') == 4);
  CHECK(number_of(header, "model_ops_relu", ' ') == 1);
}
