// The flags and errors of `stepgrad quantize`, and what it leaves for the other commands.
// tests/interop/test_quantize.py checks its numbers against ONNX Runtime.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "support/read_file.hpp"
#include "tools/cli/shell.hpp"
#include "train/output_folder.hpp"

namespace stepgrad::testing {
namespace {

namespace fs = std::filesystem;

// Four linear layers that name the largest of three features, or scale it by `sign` = -1 to name
// the smallest.
class Largest : public nn::Layer {
 public:
  explicit Largest(float sign = 1) {
    const Tensor same = tensor<float>({1, 0, 0, 0, 1, 0, 0, 0, 1}, {3, 3});
    layers_ = {
        child("first", nn::Linear(clone(same))),
        child("body", nn::Sequential(nn::Linear(clone(same)), nn::ReLU(), nn::Linear(clone(same)))),
        child("last", nn::Linear(same * sign))};
  }

 protected:
  Tensor forward(const Tensor& x) override { return layers_[2](layers_[1](layers_[0](x))); }

 private:
  std::vector<nn::Child> layers_;
};

struct Quantize : Shell {
  Quantize() { save(Largest(), float_model); }

  static void save(const nn::AnyLayer& net, const fs::path& path) {
    quant::freeze(*net.pointer, ones({1, 3})).save(path);
  }

  // The large feature is named by the label, if there is one.
  fs::path table(const std::string& name, int rows, bool labelled = true) const {
    std::string text = labelled ? "a,b,c,label\n" : "a,b,c\n";
    for (int row = 0; row < rows; ++row) {
      const auto feature = [&](int i) { return row % 3 == i ? 20 + row % 7 : (row + i) % 5; };
      text += fmt::format("{},{},{}", feature(0), feature(1), feature(2));
      text += labelled ? fmt::format(",{}\n", row % 3) : "\n";
    }
    return put(scratch / name, text);
  }

  Result quantize(const Words& flags = {}) const {
    Words words = {"stepgrad", "quantize",  float_model, "--data",    data, "--out",
                   out,        "--divisor", "10",        "--threads", "1"};
    words.insert(words.end(), flags.begin(), flags.end());
    return run(words);
  }

  // Of each product, such as "uint8 x int4".
  std::map<std::string, std::string> formats() const {
    std::map<std::string, std::string> found;
    for (const quant::KernelInfo& kernel : quant::Model::load(model).kernels()) {
      if (!kernel.format.empty()) found[kernel.layer] = kernel.format;
    }
    return found;
  }

  fs::path float_model = scratch / "float.safetensors";
  fs::path data = table("data.csv", 90);
};

TEST_CASE_FIXTURE(Quantize, "quantize writes its files, which eval and run take as they are") {
  const Result result = quantize();
  REQUIRE(ends(result, 0, "100.00%"));
  CHECK(says(result.out, "left in float  nothing"));
  CHECK(result.errors.find("Warning") == std::string::npos);
  for (const std::string name : train::kRunFiles)
    CHECK(exists(out / name) == (name != train::kCheckpointFile));
  CHECK(run({"stepgrad", "eval", model, "--data", data}).out == "accuracy 100.00% on 9 samples\n");

  const fs::path unlabelled = table("new.csv", 4, false);
  const Result answers = run({"stepgrad", "run", model, unlabelled});
  CHECK(std::ranges::count(answers.out, '\n') == 4);
  CHECK(ends(answers, 0, ": 2 ("));
  CHECK(ends(run({"stepgrad", "eval", model, "--data", unlabelled}), 1, "no labels or targets"));
  CHECK(ends(run({"stepgrad", "inspect", model, "--json"}), 0, "\"weight_bytes\": 36"));
  CHECK(ends(run({"stepgrad", "export", model, "--output", scratch / "m.npz"}), 0));
  CHECK(!load_npz(scratch / "m.npz").tensors.empty());
}

TEST_CASE_FIXTURE(Quantize, "run preprocesses a dataset, and takes a .npy input as it is") {
  const Tensor stored = tensor<float>({10, 20, 40}, {1, 3});
  const fs::path x = put(scratch / "x.npy", npy(stored, "<f4"));
  const fs::path y = scratch / "y.npy";
  REQUIRE(ends(run({"stepgrad", "run", float_model, x, "--output", y}), 0));
  CHECK(identical(load_npy(y), stored));
  REQUIRE(ends(run({"stepgrad", "run", float_model, "--data", x, "--divisor", "10", "--output", y}),
               0));
  CHECK(identical(load_npy(y), tensor<float>({1, 2, 4}, {1, 3})));
  for (const std::string flag : {"--divisor", "--pixel-max"})
    CHECK(ends(run({"stepgrad", "run", float_model, x, flag, "10"}), 1, "normalized already"));
  CHECK(ends(run({"stepgrad", "run", float_model, x, "--data", x}), 2, "excludes"));
  CHECK(ends(run({"stepgrad", "run", float_model, "--data", x, "--output", x}), 2, "overwrite"));
}

TEST_CASE_FIXTURE(Quantize, "eval does not call images what it has found to be no pixels") {
  const fs::path signs = put(scratch / "signs.csv", "a,b,c,label\n9,-1,0,0\n-2,9,0,1\n0,-3,9,2\n");
  const Result result = run({"stepgrad", "eval", float_model, "--data", signs});
  CHECK(says(result.errors, "are no pixels"));
  CHECK(result.out == "accuracy 100.00% on 3 samples\n");
}

TEST_CASE_FIXTURE(Quantize, "export preprocesses its test samples as the flags say") {
  REQUIRE(ends(quantize(), 0));
  Words words = {"stepgrad",       "export", model,       "--output", scratch / "m.c",
                 "--test-samples", "1",      "--divisor", "8"};
  CHECK(ends(run(words), 2, "--data"));
  words.insert(words.end(), {"--data", data});
  REQUIRE(ends(run(words), 0));
  // The first row is 20, 1, 2.
  for (const std::string value : {"2.50000000e+00f", "1.25000000e-01f", "2.50000000e-01f"})
    CHECK(says(read_file(scratch / "m_test.h"), value));
}

TEST_CASE_FIXTURE(Quantize, "squared errors count over the variance among all samples") {
  // The output is 3 for one of 90 samples and else 0, and each target is 2 more.
  save(nn::Linear(ones({1, 3})), float_model);
  std::string text = "a,b,c,target\n10,10,10,5\n";
  for (int row = 1; row < 90; ++row) text += "0,0,0,2\n";
  data = put(scratch / "outlier.csv", text);
  const Result result = quantize({"--test-data", data, "--max-steps", "1"});
  const std::string lead = "the loss went from ";
  REQUIRE(says(result.errors, lead));
  const double loss = std::stod(result.errors.substr(result.errors.find(lead) + lead.size()));
  const double variance = 3.0 * 3 / 90 - (3.0 / 90) * (3.0 / 90);
  CHECK(loss == doctest::Approx(2 * 2 / variance).epsilon(0.02));
}

TEST_CASE_FIXTURE(Quantize, "under --max-bytes, each layer's pace is set against the mean width") {
  // 29 bytes leave 2 bits for body.2, and make a mean of 6.
  const auto after_one_step = [&](const std::string& rate) {
    REQUIRE(ends(quantize({"--max-bytes", "29", "--layer-bits", "*st=8/8", "--layer-bits",
                           "body.0=7/8", "--max-steps", "1", "--lr", rate}),
                 0));
    return load_safetensors(out / train::kCheckpointFile);
  };
  // A cycle of one step runs at 1 / 250,000 of its peak.
  const StateDict slow = after_one_step("250");
  const StateDict fast = after_one_step("500");
  REQUIRE(formats().at("body.2") == "uint8 x int2");
  // Adam's first step moves a weight by its pace times its channel's size, whatever the gradient.
  const auto pace = [&](const std::string& layer) {
    for (const auto& [name, weight] : slow.tensors) {
      if (!name.starts_with("model." + layer + ".") || weight.shape() != Shape{3, 3}) continue;
      const Tensor sizes = sqrt(mean(weight * weight, 1, {.keepdim = true}));
      return std::ranges::max((abs(fast.at(name) - weight) / sizes).to_vector());
    }
    return NAN;
  };
  // One bit above the mean halves the pace, and two quarter it.
  CHECK(pace("body.0") / pace("first") == doctest::Approx(2).epsilon(0.05));
}

TEST_CASE_FIXTURE(Quantize,
                  "the first and last product keep 8 bits unless --layer-bits names them") {
  using Formats = std::map<std::string, std::string>;
  REQUIRE(ends(quantize({"--weight-bits", "4", "--act-bits", "5"}), 0));
  CHECK(formats() == Formats{{"first", "uint8 x int8"},
                             {"body.0", "uint5 x int4"},
                             {"body.2", "uint5 x int4"},
                             {"last", "uint8 x int8"}});
  REQUIRE(ends(quantize({"--layer-bits", "body.2=2/2", "--layer-bits", "body=6/7", "--layer-bits",
                         "*st=3/4", "--layer-bits", "last=5/6", "--max-steps", "1"}),
               0));
  CHECK(formats() == Formats{{"first", "uint4 x int3"},
                             {"body.0", "uint7 x int6"},
                             {"body.2", "uint7 x int6"},
                             {"last", "uint6 x int5"}});
}

TEST_CASE_FIXTURE(Quantize, "quantize refuses bad flags before it makes anything") {
  for (const Words& flags : std::vector<Words>{{"--weight-bits", "1"},
                                               {"--act-bits", "9"},
                                               {"--epochs", "-1"},
                                               {"--max-steps", "0"},
                                               {"--batch-size", "0"},
                                               {"--lr", "nan"},
                                               {"--std", "0"},
                                               {"--test-data", ""},
                                               {"--augment", "shift,blur"},
                                               {"--layer-bits", "last"},
                                               {"--layer-bits", "last=4"},
                                               {"--layer-bits", "last=4/16"},
                                               {"--layer-bits", "=4/4"}}) {
    CAPTURE(flags[1]);
    CHECK(ends(quantize(flags), 2, flags[0]));
  }
  CHECK(ends(run({"stepgrad", "quantize", float_model}), 2, "--data"));
  CHECK(ends(quantize({"--layer-bits", "conv*=4/4"}), 1, "first, body.0, body.2, last"));
  CHECK(ends(quantize({"--augment", "flip", "--epochs", "1"}), 1, "takes [-1, 3]"));
  CHECK(!exists(out));
}

TEST_CASE_FIXTURE(Quantize, "quantize never overwrites its model, which may lie in --out") {
  create_directories(out);
  const std::string before = read_file(float_model);
  for (const char* name : train::kRunFiles) {
    float_model = put(out / name, before);
    CHECK(ends(quantize(), 2, "would overwrite the float model"));
    CHECK((read_file(float_model) == before));
    remove(float_model);
  }
  float_model = put(out / "float.safetensors", before);
  CHECK(ends(quantize(), 0));
}

TEST_CASE_FIXTURE(Quantize, "a model that cannot be quantized is told apart by its content") {
  REQUIRE(ends(quantize(), 0));
  copy_file(model, float_model, fs::copy_options::overwrite_existing);
  CHECK(ends(quantize(), 1, "float.safetensors: the model is quantized already"));
  save_safetensors(Largest().state_dict(), float_model);
  CHECK(ends(quantize(), 1, "torch.onnx.export"));
  put(float_model, "neither the one format nor the other");
  CHECK(ends(quantize(), 1, "export the float model as ONNX"));
  save(nn::Sequential(nn::ReLU()), float_model);
  CHECK(ends(quantize(), 1, "no convolution or linear layer"));

  const std::string padding(64, '\0');
  for (const std::string name : {"net.safetensors", "net.onnx", "net"}) {
    CAPTURE(name);
    float_model = put(scratch / name, std::string("\x1C\0\0\0TFL3", 8) + padding);
    CHECK(ends(quantize(), 1, "TFLite"));
    put(float_model, npz({{"archive/data.pkl", noise({4})}}));
    CHECK(ends(run({"stepgrad", "inspect", float_model}), 1, "PyTorch"));
    save(Largest(), float_model);
    CHECK(ends(run({"stepgrad", "inspect", float_model}), 0, "body.2"));
  }
}

TEST_CASE_FIXTURE(Quantize,
                  "a float model near chance is warned of first, with the flags to check") {
  save(Largest(-1), float_model);
  const Result result = quantize();
  CHECK(ends(result, 0));
  CHECK(says(result.errors, "--divisor, --mean, --std"));
  CHECK(result.errors.find("near chance") < result.errors.find("Calibrating"));
}

TEST_CASE_FIXTURE(Quantize, "a lead over chance on very few samples is called uncertain") {
  const fs::path few = put(scratch / "few.csv", "a,b,c,label\n9,0,0,0\n0,9,0,1\n9,0,0,2\n");
  CHECK(says(quantize({"--test-data", few}).errors, "3 test samples are too few to tell"));
}

TEST_CASE_FIXTURE(Quantize, "no name steers the terminal, in results or in errors") {
  // U+009B starts an escape sequence, and U+202E turns the line around.
  const std::string controls = {'\xC2', '\x9B', '\xE2', '\x80', '\xAE'};
  quant::Model named = quant::Model::load(float_model);
  named.metadata["classes"] = "a" + controls + "z,b,c";
  named.save(float_model);
  CHECK(says(quantize().errors, "a  z"));
  CHECK(ends(run({"stepgrad", "inspect", model}), 0, "a  z"));
  CHECK(ends(run({"stepgrad", "run", model, data}), 0, ": a  z ("));
  CHECK(ends(run({"stepgrad", "inspect", "a\x1B" + controls + "z"}), 1, "a   z: cannot read"));
}

TEST_CASE_FIXTURE(Quantize, "a checkpoint of another job is refused before any measuring") {
  const Words usual = {"--max-steps", "2", "--resume"};
  REQUIRE(ends(quantize(usual), 0));
  const std::string before = read_file(model);
  const auto refused = [&](const Words& more, const std::string& cause) {
    Words flags = usual;
    flags.insert(flags.end(), more.begin(), more.end());
    const Result result = quantize(flags);
    CHECK(ends(result, 1, cause + " was"));
    CHECK(result.errors.find("Measuring") == std::string::npos);
  };
  for (const std::string flag :
       {"--weight-bits", "--act-bits", "--epochs", "--max-steps", "--batch-size", "--seed", "--lr"})
    refused({flag, "3"}, flag);
  refused({"--layer-bits", "last=4/4"}, "--layer-bits");
  refused({"--mean", "1"}, "--data");
  refused({"--data", table("other.csv", 93)}, "--data");
  save(Largest(2), float_model);
  refused({}, "the model");

  float_model = scratch / "moved.safetensors";
  save(Largest(), float_model);
  remove(model);
  CHECK(says(quantize(usual).errors, "Resuming from step 2 of 2"));
  CHECK((read_file(model) == before));

  put(out / train::kCheckpointFile, "torn");
  CHECK(ends(quantize(usual), 1, "leave out --resume"));
}

TEST_CASE_FIXTURE(Quantize, "QAT that diverges says so, and writes no model") {
  // Weights only saturate on their grids, so it takes a bias and a squared error.
  data = table("features.csv", 90, false);
  save(nn::Linear(3, 3), float_model);
  CHECK(ends(quantize({"--lr", "1e38", "--epochs", "20"}), 1, "try a lower --lr"));
  CHECK(!exists(model));
}

}  // namespace
}  // namespace stepgrad::testing
