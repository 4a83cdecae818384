#include <cmath>

#include "quant/nets/nets.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

// The content of a model file with ops of many kinds, to be changed and loaded.
struct File {
  File() {
    nn::Sequential net(nn::Conv2d(2, 2, 3, {.padding = 1, .padding_mode = PaddingMode::Reflect}),
                       nn::ConvTranspose2d(2, 2, 2, {.stride = 2}), nn::AvgPool2d(2),
                       nn::AdaptiveMaxPool2d(6), small_convnet(), nn::Lambda([](const Tensor& x) {
                         return clamp(softmax(reshape(slice(x, 1, 1), {-1, 2, 2})), 0, INFINITY);
                       }));
    train(net, quant::presets::lsq_plus(3, 4), {2, 6, 6});
    quant::convert(net);
    quant::freeze(net, samples(1, {2, 6, 6})).save(path);
    intact = load_safetensors(path);
  }

  quant::Model load(const StateDict& state) const {
    save_safetensors(state, path);
    return quant::Model::load(path);
  }

  Verdict refuses(const std::string& key, const std::string& from, const std::string& to,
                  std::vector<std::string> parts) const {
    StateDict state = intact;
    std::string& text = state.metadata.at(key);
    text.replace(text.find(from), from.size(), to);
    parts.emplace_back("damaged.safetensors");
    return fails([&] { load(state); }, parts);
  }

  Scratch folder;
  std::filesystem::path path = folder / "damaged.safetensors";
  StateDict intact;
};

}  // namespace

TEST_CASE("an error names the file and what is wrong with it") {
  const File file;
  const std::string graph = "stepgrad_graph";
  CHECK(file.refuses("stepgrad_model", "1", "2", {"version 2", "upgrade"}));
  CHECK(file.refuses("stepgrad_codes", "int3", "int5", {"0.weight", "int5"}));
  CHECK(file.refuses(graph, R"("op":"relu")", R"("op":"mish")", {"mish", "4.relu", "unknown"}));
  CHECK(file.refuses(graph, R"("eps")", R"("tint":1,"eps")", {"tint", "4.norm", "unknown"}));
  CHECK(file.refuses(graph, R"("groups":1)", R"("groups":"1")", {"groups", "conv2d"}));
  CHECK(file.refuses(graph, R"("inf")", R"("huge")", {"huge"}));
  CHECK(file.refuses(graph, R"("4.fc.bias")", R"("4.fc.base")", {"4.fc.base"}));
  CHECK(file.refuses(graph, R"(,"4.fc.bias")", "", {"linear", "3 inputs"}));
  CHECK(file.refuses(graph, "[-1,2,6,6]", "[-1,3,6,6]", {"conv2d", "3 channels"}));
  CHECK(file.refuses(graph, "[-1,2,6,6]", "[-1,2,0,6]", {"\"input\""}));
  CHECK(file.refuses(graph, "{", std::string(100000, '['), {"damaged"}));
  CHECK(fails([&] { file.load({}); }, {"not a stepgrad model"}));
  std::filesystem::resize_file(file.path, 9);
  CHECK(fails([&] { quant::Model::load(file.path); }, {"damaged.safetensors"}));
}

TEST_CASE("a damaged size is refused before its memory is taken") {
  const File file;
  const std::string graph = "stepgrad_graph";
  CHECK(file.refuses(graph, "[-1,2,6,6]", "[-1,2,6000,6000]", {"\"input\""}));
  CHECK(file.refuses(graph, R"("output":[6,6])", R"("output":[6,6000000])", {"\"output\""}));
  CHECK(file.refuses(graph, R"("amounts":[1,)", R"("amounts":[9000000,)", {"\"amounts\""}));
  CHECK(file.refuses(graph, R"("dilation":[1,1])", R"("dilation":[1,60000])", {"\"dilation\""}));

  // Each length is plausible alone; only the result is not.
  StateDict state = file.intact;
  std::string& text = state.metadata.at(graph);
  const std::string stride = R"("stride":[2,2])";
  text.replace(text.find(stride), stride.size(), R"("stride":[350,350])");
  CHECK(fails([&] { file.load(state); }, {"bytes", "limit for this graph"}));
}

TEST_CASE("a stride beyond the size of every value is no damage") {
  nn::Conv2d layer(1, 1, 1, {.stride = 1000});
  const Tensor x = samples(2, {1, 2, 2});
  CHECK(close(reloaded(quant::freeze(layer, x))(x), layer(x)));
}
