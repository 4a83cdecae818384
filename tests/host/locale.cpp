// The library inside a program that has chosen a locale.
#include <clocale>
#include <cstdlib>
#include <locale>

#include "support/checks.hpp"
#include "support/read_file.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

// While one lives, the C and the C++ locale are German.
struct German {
  German() {
    const std::string command = "localedef -i de_DE -f UTF-8 " + (folder / "de_DE.UTF-8").string();
    // NOLINTNEXTLINE(bugprone-command-processor): few systems have this locale compiled.
    REQUIRE_MESSAGE(std::system(command.c_str()) == 0, "this test needs Debian's package locales");
    setenv("LOCPATH", (folder / "").c_str(), 1);
    std::locale::global(std::locale("de_DE.UTF-8"));
    REQUIRE(std::string(std::localeconv()->decimal_point) == ",");
  }
  German(const German&) = delete;
  German& operator=(const German&) = delete;
  ~German() { std::locale::global(std::locale::classic()); }

  Scratch folder;
};

// All the text and files that the library makes of one model.
std::vector<std::string> writings() {
  manual_seed(0);
  nn::Sequential net;
  net.add("a", nn::Linear(1200, 3));
  net.add("norm", nn::BatchNorm1d(3, {.eps = 0.125F}));
  net.add("é", nn::Linear(3, 2));
  quant::Config config = quant::presets::lsq_plus(4, 4);
  config.rules = {
      {.layers = quant::by_name("[a-z]"), .weight = quant::lsq_plus_weight({.bits = 2})}};
  quant::prepare(net, config);
  const Tensor x = randn({4, 1200}) * 1000;
  net(x);
  std::vector<std::string> texts = {nn::summary(net), to_string(quant::report(net, x)),
                                    to_string(x)};
  quant::convert(net);
  const Scratch folder;
  quant::freeze(net, x).save(folder / "model");
  const quant::Model model = quant::Model::load(folder / "model");
  model.export_header(folder / "header");
  model.export_onnx(folder / "onnx");
  save_npy(model(x), folder / "npy");
  for (const char* name : {"model", "header", "onnx", "npy"})
    texts.push_back(read_file(folder / name));
  return texts;
}

}  // namespace

TEST_CASE("text and files are the same bytes in any locale") {
  const std::vector<std::string> plain = writings();
  const German german;
  const std::vector<std::string> local = writings();
  for (size_t i = 0; i < plain.size(); ++i) CHECK_MESSAGE(bool(local[i] == plain[i]), "text ", i);
}
