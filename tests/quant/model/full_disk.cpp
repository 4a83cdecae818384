#include "quant/nets/nets.hpp"
#include "support/read_file.hpp"
#include "support/size_limit.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

TEST_CASE("on a full disk every writer names the file, keeps the earlier one and leaves no other") {
  using Path = const std::filesystem::path&;
  nn::Sequential net = small_convnet();
  const quant::Model model = frozen_convnet();
  const std::map<std::string, std::function<void(Path)>> writers = {
      {"npy", [](Path path) { save_npy(ones({100}), path); }},
      {"state", [&](Path path) { save_safetensors(net.state_dict(), path); }},
      {"checkpoint",
       [&](Path path) {
         Checkpoint({{"model", net}}).save(path);
       }},
      {"weights", [&](Path path) { quant::save(net, path); }},
      {"model", [&](Path path) { model.save(path); }},
      {"onnx", [&](Path path) { model.export_onnx(path); }},
      {"header", [&](Path path) { model.export_header(path); }}};
  for (const auto& writer : writers) {
    const std::string& name = writer.first;
    CAPTURE(name);
    const Scratch folder;
    const auto files = [&] {
      return std::distance(std::filesystem::directory_iterator(folder / ""), {});
    };
    const auto with_room = [&](size_t bytes) {
      const SizeLimit limit(bytes);
      return fails([&] { writer.second(folder / name); }, {folder / name, "cannot write"});
    };
    CHECK(with_room(0));
    CHECK(files() == 0);
    writer.second(folder / name);
    const std::string earlier = read_file(folder / name);
    for (const size_t bytes : {size_t{0}, earlier.size() / 2, earlier.size() - 1}) {
      CHECK(with_room(bytes));
      CHECK(read_file(folder / name) == earlier);
      CHECK(files() == 1);
    }
  }
}
