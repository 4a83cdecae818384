#include <algorithm>
#include <cctype>
#include <cmath>

#include "core/pool.hpp"
#include "nets.hpp"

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

  // Any exception but an Error fails the test.
  bool runs(const StateDict& state) const {
    try {
      const quant::Model model = load(state);
      Shape shape = model.inputs()[0].shape;
      shape[0] = 2;
      return model(ones(shape)).defined() && !model.kernels().empty();
    } catch (const Error&) {
      return false;
    }
  }

  Scratch folder;
  std::filesystem::path path = folder / "damaged.safetensors";
  StateDict intact;
};

template <class List>
auto pick(Generator& random, const List& list) {
  return *std::next(list.begin(), random.below(std::ssize(list)));
}

// The places and lengths of the numbers, or else of the strings, in compact JSON.
std::vector<std::pair<size_t, size_t>> tokens(const std::string& text, bool numbers) {
  std::vector<std::pair<size_t, size_t>> found;
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    const bool number = text[at] == '-' || std::isdigit(text[at]) != 0;
    end = at + 1;
    if (number) end = text.find_first_of(",]}", at);
    if (text[at] == '"') end = text.find('"', at + 1) + 1;
    if (numbers ? number : text[at] == '"') found.emplace_back(at, end - at);
  }
  return found;
}

void damage_text(std::string& text, Generator& random) {
  static const std::vector<std::string> kValues = {"0",
                                                   "1",
                                                   "2",
                                                   "3",
                                                   "-1",
                                                   "-2",
                                                   "7",
                                                   "100",
                                                   "4000",
                                                   "60000",
                                                   "16777216",
                                                   "2147483648",
                                                   "9223372036854775807",
                                                   "-9223372036854775808",
                                                   "1e300",
                                                   "0.5",
                                                   "null",
                                                   "[]",
                                                   "{}"};
  const int64_t kind = random.below(8);
  const auto strings = tokens(text, false);
  const auto [at, length] = pick(random, kind < 5 ? tokens(text, true) : strings);
  const auto [other, other_length] = pick(random, strings);
  text.replace(at, length, kind < 6 ? pick(random, kValues) : text.substr(other, other_length));
}

void damage_tensor(StateDict& state, Generator& random) {
  const std::string name = pick(random, state.tensors).first;
  Tensor& values = state.tensors[name];
  switch (random.below(5)) {
    case 0: state.tensors.erase(name); break;
    case 1: values = pick(random, state.tensors).second; break;
    case 2:
      values = cast(values, pick(random, std::vector{DType::Int8, DType::Int64, DType::Float32}));
      break;
    case 3:
      values =
          full(values.shape(), pick(random, std::vector<double>{0, -1, 1e38, NAN}), values.dtype());
      break;
    default:
      values = clone(values);
      for (std::byte& byte : values.write_bytes()) byte = static_cast<std::byte>(random.below(256));
  }
}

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
  CHECK(fails([&] { file.load(state); }, {"bytes", "far more"}));
}

TEST_CASE("a stride beyond the size of every value is no damage") {
  nn::Conv2d layer(1, 1, 1, {.stride = 1000});
  const Tensor x = samples(2, {1, 2, 2});
  CHECK(close(reloaded(quant::freeze(layer, x))(x), layer(x)));
}

TEST_CASE("a mutated file gives an Error or a model that runs") {
  const Threads one(1);
  const File file;
  const size_t peak = detail::pool_statistics().peak_live_bytes;
  constexpr int kFiles = 400;
  int running = 0;
  for (int seed = 0; seed < kFiles; ++seed) {
    CAPTURE(seed);
    Generator random(seed);
    StateDict state = file.intact;
    if (seed % 4 == 0) {
      damage_tensor(state, random);
    } else {
      damage_text(state.metadata.at(seed % 20 == 1 ? "stepgrad_codes" : "stepgrad_graph"), random);
    }
    running += file.runs(state) ? 1 : 0;
  }
  CHECK(running > kFiles / 20);
  CHECK(running < kFiles / 2);
  CHECK(detail::pool_statistics().peak_live_bytes <= std::max(peak, size_t{256} << 20));
}
