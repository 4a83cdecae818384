// The files of generated C, as users' builds meet them.

#include <regex>

#include "quant/c/generated/on_host.hpp"
#include "support/read_file.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

TEST_CASE("two models link into one program") {
  const Scratch folder;
  const Tensor x = samples(1, {2, 6, 6});
  frozen_convnet().export_c(folder / "first net.c", {"first", x});
  const auto [other, inputs] = random_device_model(1);
  other.export_c(folder / "second.c", {"second", inputs});
  write_file(folder / "main.c", R"(#include "first net_test.h"
#include "second_test.h"
static uint64_t arena[(first_arena_bytes + second_arena_bytes) / 8];
static int32_t sums[first_output_size + second_output_size];
static float output[first_output_size + second_output_size];
int main(void) {
  return !first_test_passes(0, sums, output, arena) || !second_test_passes(0, sums, output, arena);
}
)");
  CHECK(compiles_and_runs(folder, "'first net.c' second.c main.c"));
}

TEST_CASE("the test vector notices a port that is wrong") {
  const Scratch folder;
  const quant::Model model = frozen_convnet();
  model.export_c(folder / "model.c", {.test_inputs = samples(2, {2, 6, 6})});
  write_file(folder / "main.c", R"(#include "model_test.h"
static uint64_t arena[model_arena_bytes / 8];
static int32_t sums[model_output_size];
static float output[model_output_size];
int main(void) { return !model_test_passes(1, sums, output, arena); }
)");
  CHECK(compiles_and_runs(folder, "model.c main.c"));
  std::string source = read_file(folder / "model.c");
  source.replace(source.find("0x000F000Fu"), 11, "0x000F0003u");
  write_file(folder / "model.c", source);
  CHECK_FALSE(compiles_and_runs(folder, "model.c main.c"));
}

TEST_CASE("bytes get the recorded normalization, or else are pixels from 0 to 1") {
  struct Case {
    const char* record;
    Shape sample;
    std::function<Tensor(const Tensor&)> normalized;
  };
  const Tensor mean = tensor<float>({0.4F, 0.5F, 0.7F});
  std::vector<Case> cases = {{nullptr, {3, 16, 16}, [](const Tensor& x) { return x / 255; }},
                             {"divisor=200 mean=0.4,0.5,0.7 std=0.3 resize=20",
                              {3, 16, 16},
                              [&](const Tensor& x) {
                                return (x / 200 - reshape(mean, {3, 1, 1})) / 0.3F;
                              }},
                             {"divisor=200 mean=0.4,0.5,0.7", {16, 16, 3}, [&](const Tensor& x) {
                                return x / 200 - mean;
                              }}};
  // With a mean for each of so many channels, the codes are computed and not looked up.
  cases.push_back(
      {"divisor=90 mean=0,0.1,0.2,0.3,0.4,0.5 std=0.7", {6, 128}, [](const Tensor& x) {
         return (x / 90 - tensor<float>({0, 0.1F, 0.2F, 0.3F, 0.4F, 0.5F}, {6, 1})) / 0.7F;
       }});
  for (const auto& [record, sample, normalized] : cases) {
    // The scaling in the graph comes on top of it.
    nn::Sequential net(nn::Lambda([](const Tensor& x) { return flatten(x * 3 - 1, 1); }),
                       nn::Linear(768, 2));
    quant::Model model = placed(net, sample, quant::presets::lsq_plus(8, 8));
    if (record != nullptr) model.metadata["stepgrad_preprocessing"] = record;
    std::vector<float> bytes(768);
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<float>(i % 256);
    const Scratch folder;
    model.export_c(folder / "model.c",
                   {.test_inputs = normalized(unsqueeze(tensor(bytes, sample), 0))});
    CHECK(model.c_info().steps[0].flash_data_bytes < 1100);
    write_file(folder / "main.c", R"(#include "model_test.h"
int main(void) {
  uint8_t codes[model_input_size];
  for (int i = 0; i < model_input_size; ++i) codes[i] = (uint8_t)i;
  model_encode_bytes(codes, codes);
  return memcmp(codes, model_test_codes, sizeof codes) != 0;
}
)");
    CHECK(compiles_and_runs(folder, "model.c main.c"));
  }
}

TEST_CASE("no prefix makes a public name that a kernel has") {
  const std::regex taken(
      R"(\w_(run|classify|encode|encode_bytes|decode|input_size|output_size|arena_bytes)\()");
  for (const auto& file :
       std::filesystem::directory_iterator(STEPGRAD_SOURCE_DIR "/quant/src/c/kernels"))
    CHECK_MESSAGE(!std::regex_search(read_file(file.path()), taken), file.path().string());
}

TEST_CASE("a NaN gets the lowest code, under fast math too") {
  const Scratch folder;
  nn::Sequential net{nn::Linear(1, 2)};
  placed(net, {1}, quant::presets::lsq_plus(8, 8)).export_c(folder / "model.c");
  write_file(folder / "main.c", R"(#include <string.h>
#include "model.h"
int main(void) {
  float x;
  uint8_t code;
  memset(&x, 255, sizeof x);
  model_encode(&x, &code);
  return code;
}
)");
  CHECK(compiles_and_runs(folder, "-Ofast model.c main.c"));
}

TEST_CASE("names from a model stay text") {
  nn::Sequential net;
  for (const char* name : {"é */ \"\\\n#error ?"
                           "?/",
                           "a@b", "a_b", "{}"})
    net.add(name, nn::Linear(3, 3));
  CHECK(runs_exactly(placed(net, {3}, quant::presets::lsq_plus(4, 4)), samples(1, {3})));
}

TEST_CASE("an export replaces its own files, and no header of another kind") {
  const Scratch folder;
  const quant::Model model = frozen_convnet();
  model.export_c(folder / "own.c");
  const std::string first = read_file(folder / "own.c");
  model.export_c(folder / "own.c");
  CHECK(read_file(folder / "own.c") == first);

  model.export_header(folder / "model.h");
  const std::string header = read_file(folder / "model.h");
  CHECK(fails([&] { model.export_c(folder / "model.c"); }, {"model.h", "another kind"}));
  CHECK(read_file(folder / "model.h") == header);
  CHECK_FALSE(exists(folder / "model.c"));
  write_file(folder / "own_test.h", "/* Mine. */");
  CHECK(fails(
      [&] {
        model.export_c(folder / "own.c", {.test_inputs = samples(1, {2, 6, 6})});
      },
      {"own_test.h", "another kind"}));

  CHECK(fails([&] { model.export_c(folder / "a.c", {"2nd"}); }, {"prefix", "2nd"}));
  CHECK(fails([&] { model.export_c(folder / "a.h"); }, {"NAME.c"}));
  CHECK(fails([&] { model.export_c(folder / "a\".c"); }, {"#include"}));
  CHECK(fails([&] { model.export_c(folder / "a.c", {.test_inputs = zeros({1, 3})}); }, {"[1, 3]"}));
  CHECK_FALSE(exists(folder / "a.c"));
}
