// mnist_qat and the stepgrad command, as a user runs them.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <cmath>

#include "support/read_file.hpp"
#include "tools/cli/shell.hpp"

namespace stepgrad::testing {
namespace {

namespace fs = std::filesystem;

struct Programs : Shell {
  Result train(const fs::path& data, const Words& flags) const {
    Words words = {"mnist_qat", "--data", data, "--out", out, "--threads", "1", "--model", "mlp"};
    words.insert(words.end(), flags.begin(), flags.end());
    return run(words);
  }

  // Images of 3x5 whose label, from 1, tells which row is white.
  static std::string stripe(int label) {
    return std::string(15, '\0').replace(5 * (label - 1), 5, 5, '\xFF');
  }

  fs::path stripes() const {
    std::string table;
    for (int i = 0; i < 60; ++i) {
      table += std::to_string(i % 3 + 1);
      for (const char pixel : stripe(i % 3 + 1)) table += pixel == 0 ? ";0" : ";255";
      table += "\r\n";
    }
    std::string header = "Label";
    for (int i = 0; i < 15; ++i) header += fmt::format(";{}x{}", i / 5 + 1, i % 5 + 1);
    return put(scratch / "полосы 1.csv", header + "\r\n" + table);
  }
};

TEST_CASE_FIXTURE(Programs, "training, eval and run agree on labels that start at 1") {
  const Result trained = train(stripes(), {"--epochs", "30"});
  REQUIRE(ends(trained, 0, "100.00%"));
  CHECK(says(trained.errors, "60 images of 3x5 in 3 classes (1, 2, 3)"));
  CHECK(ends(run({"stepgrad", "eval", model, "--data", stripes()}), 0,
             "accuracy 100.00% on 6 images"));

  Words words = {"stepgrad", "run", model, "--input"};
  for (int label = 1; label <= 3; ++label)
    words.push_back(put(scratch / fmt::format("{}.png", label), png({5, 3, 0, 8, stripe(label)})));
  const Result classified = run(words);
  for (int label = 1; label <= 3; ++label)
    CHECK(ends(classified, 0, fmt::format("{0}.png: {0} (", label)));
  CHECK(classified.errors.empty());

  // The third stripe, twice as large and black on white, gives the very same logits.
  const auto large = put(scratch / "large.png",
                         png({10, 6, 0, 8, std::string(40, '\xFF') + std::string(20, '\0')}));
  const Result resized =
      run({"stepgrad", "run", "--input", large, model, "--invert", "--output", scratch / "a.npy"});
  CHECK(says(resized.errors, "resized from 6x10 to 3x5"));
  words.insert(words.end(), {"--output", scratch / "b.npy"});
  REQUIRE(ends(run(words), 0));
  CHECK(identical(load_npy(scratch / "a.npy"), slice(load_npy(scratch / "b.npy"), 0, 2)));

  const auto other =
      put(scratch / "other.npz", npz({{"x", noise({3, 5, 3})}, {"y", cycle(3, 3, 1)}}));
  CHECK(ends(run({"stepgrad", "eval", model, "--data", other}), 1,
             "[3, 1, 5, 3], but the model takes [-1, 1, 3, 5]"));
  stdout_path = "/dev/full";
  CHECK(ends(run({"stepgrad", "inspect", model}), 1, "standard output: No space left"));
}

TEST_CASE_FIXTURE(Programs,
                  "run takes arrays as users have them, and overwrites none of its files") {
  REQUIRE(ends(train(stripes(), {"--max-steps", "1"}), 0));
  const Tensor images = cast(noise({2, 3, 5}), DType::Float32) / 255;
  const auto input = put(scratch / "x.npy", npy(images, "<f4"));
  const auto with_channel = put(scratch / "c.npy", npy(unsqueeze(images, 1), "<f4"));
  REQUIRE(ends(run({"stepgrad", "run", model, input, "--output", scratch / "a.npy"}), 0));
  REQUIRE(ends(run({"stepgrad", "run", model, with_channel, "--output", scratch / "b.npy"}), 0));
  CHECK(identical(load_npy(scratch / "a.npy"), load_npy(scratch / "b.npy")));
  for (const std::string flag : {"--invert", "--transpose"})
    CHECK(ends(run({"stepgrad", "run", model, input, flag}), 1, flag + " is for pictures"));
  const auto nan = put(scratch / "nan.npy", npy(full({1, 3, 5}, NAN), "<f4"));
  CHECK(ends(run({"stepgrad", "run", model, nan}), 1, "nan.npy: it holds NaN"));

  const std::string before = read_file(model) + read_file(input);
  const fs::path link = scratch / "link.onnx";
  fs::create_symlink(model, link);
  for (const fs::path& output : {model, link, input})
    CHECK(ends(run({"stepgrad", "run", model, input, "--output", output}), 2, "would overwrite"));
  CHECK(ends(run({"stepgrad", "export", model, "--output", link}), 2, "overwrite the model"));
  CHECK((read_file(model) + read_file(input) == before));
}

TEST_CASE_FIXTURE(Programs, "an empty value or a negative seed is wrong usage") {
  for (const std::string flag : {"--data", "--out", "--label-column"})
    CHECK(ends(train(stripes(), {flag, ""}), 2, flag + " must not be empty"));
  CHECK(ends(run({"stepgrad", "eval", model, "--data", ""}), 2, "--data must not be empty"));
  CHECK(ends(run({"stepgrad", "inspect", ""}), 2, "model must not be empty"));
  CHECK(ends(train(stripes(), {"--seed", "-1"}), 2, "4294967295"));
}

TEST_CASE_FIXTURE(Programs, "every reference model trains on other sizes, channels and classes") {
  for (const Shape& shape : {Shape{10, 3, 7, 10}, Shape{10, 1, 1, 3}}) {
    const auto data = put(scratch / "a.npz", npz({{"x", noise(shape)}, {"y", cycle(10, 5)}}));
    for (const char* name : {"mlp", "convnet", "resnet20", "mobilenet"}) {
      CAPTURE(name);
      REQUIRE(ends(train(data, {"--model", name, "--max-steps", "1"}), 0,
                   "the same answer for 5 of 5"));
      const StateDict file = load_safetensors(model);
      CHECK(says(file.metadata.at("stepgrad_graph"),
                 fmt::format("[-1,{},{},{}]", shape[1], shape[2], shape[3])));
    }
  }
}

TEST_CASE_FIXTURE(Programs, "an --out that cannot be written is refused before training") {
  std::string cause;
  SUBCASE("a file") {
    put(out, "mine");
    cause = "cannot make the folder";
  }
  SUBCASE("a folder that takes no files, even from root") {
    out = "/proc/self";
    cause = "/proc/self: cannot write into the folder";
  }
  SUBCASE("a folder in a result's place") {
    create_directories(out / "model.onnx");
    cause = "model.onnx: cannot replace it";
  }
  const Result result = train(stripes(), {});
  CHECK(ends(result, 1, cause));
  CHECK(result.errors.find("Training") == std::string::npos);
}

TEST_CASE_FIXTURE(Programs, "a write that fails leaves the earlier files whole") {
  const auto contents = [&] {
    std::map<fs::path, std::string> files;
    for (const auto& entry : fs::directory_iterator(out))
      files[entry.path()] = read_file(entry.path());
    return files;
  };
  const fs::path data = stripes();
  REQUIRE(ends(train(data, {}), 0));
  const auto earlier = contents();
  file_bytes = 4000;
  CHECK(ends(train(data, {"--seed", "1"}), 1,
             "checkpoint.safetensors: cannot write the file: File too large"));
  CHECK(ends(train(data, {"--resume"}), 1, "model.safetensors: cannot write the file"));
  CHECK(ends(run({"stepgrad", "export", model, "--output", out / "model.onnx"}), 1,
             "model.onnx: cannot write"));
  CHECK((contents() == earlier));

  file_bytes = RLIM_INFINITY;
  remove(out / "model.onnx");
  fs::create_symlink("/dev/full", out / "model.onnx");
  CHECK(ends(train(data, {"--resume"}), 1, "No space left on device; the checkpoint is saved"));
}

TEST_CASE_FIXTURE(Programs,
                  "every program and subcommand has --help with examples, and --version") {
  for (const Words& command :
       {Words{"mnist_qat"}, Words{"stepgrad"}, Words{"stepgrad", "inspect"},
        Words{"stepgrad", "eval"}, Words{"stepgrad", "run"}, Words{"stepgrad", "export"},
        Words{"stepgrad", "bench"}, Words{"stepgrad", "quantize"}}) {
    CAPTURE(command.back());
    Words words = command;
    words.emplace_back("--help");
    Result help = run(words);
    // Only older versions of CLI11 keep the examples' indentation.
    std::erase(help.out, ' ');
    CHECK(ends(help, 0, "Examples:\n" + command[0] + (command.size() > 1 ? command[1] : "")));
    words.back() = "--version";
    CHECK(run(words).out == fmt::format("stepgrad {}\n", version()));
  }
  CHECK(ends(run({"mnist_qat", "--image-size", "28x"}), 2, "HEIGHTxWIDTH"));
  stdout_path = "/dev/full";
  CHECK(ends(run({"mnist_qat", "--help"}), 1, "standard output: No space left"));
}

TEST_CASE_FIXTURE(Programs,
                  "a model of one real output gives its value, and an error in place of accuracy") {
  nn::Sequential net(nn::Linear(tensor<float>({1, -2}, {1, 2})));
  const fs::path file = scratch / "line.safetensors";
  quant::freeze(net, ones({1, 2})).save(file);
  save_npy(tensor<float>({0.5F, 2, 7, 1}, {2, 2}), scratch / "x.npy");
  const Result result = run({"stepgrad", "run", file, scratch / "x.npy"});
  CHECK(ends(result, 0, "x.npy[0]: -3.5\n"));
  CHECK(ends(result, 0, "x.npy[1]: 5\n"));
  CHECK(ends(run({"stepgrad", "eval", file, "--data", stripes()}), 1, "takes 2 features"));
  // The errors are 1 and 7, whose mean square is 25.
  const fs::path table = put(scratch / "line.csv", "a,b,target\n0.5,2,-2.5\n7,1,12\n");
  CHECK(run({"stepgrad", "eval", file, "--data", table}).out == "RMSE 5 on 2 samples\n");
}

TEST_CASE_FIXTURE(Programs, "a second run on one --out is refused while the first lives") {
  fs::create_directories(out);
  const int first = open(out.c_str(), O_RDONLY | O_CLOEXEC);
  REQUIRE(flock(first, LOCK_EX) == 0);
  CHECK(ends(train(stripes(), {"--max-steps", "1"}), 1, "another run"));
  CHECK(fs::is_empty(out));
  ::close(first);
  CHECK(ends(train(stripes(), {"--max-steps", "1"}), 0));
}

TEST_CASE_FIXTURE(Programs, "a last batch of one image trains, though it shrinks to one pixel") {
  const fs::path data = put(scratch / "small.npz", npz({{"x_train", noise({129, 4, 4})},
                                                        {"y_train", cycle(129, 3)},
                                                        {"x_test", noise({5, 4, 4})},
                                                        {"y_test", cycle(5, 3)}}));
  REQUIRE(ends(train(data, {"--model", "mobilenet", "--epochs", "2"}), 0));
  const StateDict state = load_safetensors(out / "checkpoint.safetensors");
  CHECK(state.at("model.stem.norm.num_batches_tracked").item<int64_t>() == 4);
  CHECK(state.at("model.blocks.4.pointwise.norm.num_batches_tracked").item<int64_t>() == 2);
  CHECK(state.metadata.at("model.blocks.4.pointwise.norm.frozen") == "false");
}

TEST_CASE_FIXTURE(Programs, "a run that diverges or ends at chance says so, with the remedy") {
  const Result diverged = train(stripes(), {"--lr", "1e30", "--epochs", "20"});
  CHECK(ends(diverged, 1, "training diverged at step "));
  CHECK(says(diverged.errors, "try a lower --lr"));
  CHECK(!exists(model));

  const Tensor same = cast(full({30, 4, 4}, 9), DType::UInt8);
  const fs::path blank = put(scratch / "blank.npz", npz({{"x_train", same},
                                                         {"y_train", cycle(30, 3)},
                                                         {"x_test", same},
                                                         {"y_test", cycle(30, 3)}}));
  const Result guessed = train(blank, {});
  CHECK(ends(guessed, 0, "33.33%"));
  CHECK(says(guessed.errors, "no better than chance"));
  CHECK(says(guessed.errors, "--lr"));
  CHECK(train(stripes(), {"--epochs", "30"}).errors.find("chance") == std::string::npos);
}

TEST_CASE_FIXTURE(Programs, "the programs' threads spin only briefly, unless the user has chosen") {
  const auto settings = [&](const std::string& choice) {
    const fs::path command = fs::read_symlink("/proc/self/exe").parent_path() / "stepgrad";
    // The dynamic loader prints its table at each start, and choosing takes a second start.
    return run({"/usr/bin/env", "-u", "OMP_WAIT_POLICY", choice, "LD_SHOW_AUXV=1", command,
                "--version"})
        .out;
  };
  const auto starts = [](const std::string& text) {
    return text.find("AT_EXECFN") == text.rfind("AT_EXECFN") ? 1 : 2;
  };
  CHECK(starts(settings("UNRELATED=1")) == 2);
  CHECK(starts(settings("OMP_WAIT_POLICY=active")) == 1);
  CHECK(starts(settings("GOMP_SPINCOUNT=5")) == 1);
}

}  // namespace
}  // namespace stepgrad::testing
