#include "networks/workload.hpp"

#include <fmt/format.h>

#include <map>

#include "cli/quantize/pace.hpp"
#include "networks/architectures.hpp"
#include "recipe.hpp"
#include "resnet18.hpp"
#include "training_data.hpp"

using namespace stepgrad;

namespace networks {
namespace {

struct Network {
  std::function<nn::AnyLayer()> make;
  std::pair<std::string, std::string> outer_layers;
  Shape data;  // Of eight batches.
  bool bytes = true;
};

// Null for a reference model.
const Network* find_network(const std::string& name) {
  static const std::map<std::string, Network> all = {
      {"resnet18", {[] { return models::ResNet18(); }, {"conv1", "fc"}, {64, 3, 224, 224}}},
      {"mobilenet_v2", {mobilenet_v2, {"conv_stem", "classifier"}, {64, 3, 224, 224}}},
      {"mobilenet_v3", {mobilenet_v3, {"conv_stem", "classifier"}, {256, 3, 96, 96}}},
      {"dscnn", {dscnn, {"0", "29"}, {1024, 1, 49, 10}, false}}};
  const auto found = all.find(name);
  return found == all.end() ? nullptr : &found->second;
}

// Noise whose mean tells the class, as in made_up.py.
std::shared_ptr<const nn::Dataset> made_up_data(const Network& network) {
  constexpr int64_t kClasses = 10;
  Generator random;
  const Tensor labels = cast(random.uniform({network.data[0]}, 0, kClasses), DType::Int64);
  const Tensor level = reshape(cast(labels, DType::Float32), {-1, 1, 1, 1}) / kClasses;
  if (!network.bytes)
    return std::make_shared<nn::TensorDataset>(random.normal(network.data) + level, labels);
  const Tensor pixels = cast((random.uniform(network.data) + level) * 128, DType::UInt8);
  return datasets::Samples{pixels, labels}.dataset();
}

}  // namespace

Width parse_width(const std::string& text) {
  if (text == "float") return std::nullopt;
  if (text.size() != 1 || text[0] < '2' || text[0] > '8')
    throw Error(fmt::format(R"("{}" is neither 2 to 8 bits nor "float")", text));
  return text[0] - '0';
}

Workload::Workload(std::string name, const std::filesystem::path& folder) : name_(std::move(name)) {
  const Network* network = find_network(name_);
  data_ = network != nullptr ? made_up_data(*network) : training_data(folder, {}).train.dataset();
}

Tensor Workload::example() const { return (*nn::Loader(data_, {.batch_size = 8}).begin()).input; }

std::shared_ptr<nn::Layer> Workload::written(Width width,
                                             const std::filesystem::path& weights) const {
  const Network* network = find_network(name_);
  const bool reference = network == nullptr;
  std::shared_ptr<nn::Layer> net = reference ? models::make(name_) : network->make().pointer;
  if (!weights.empty()) net->load_state_dict(load_safetensors(weights));
  if (!width) return net;
  const auto outer = reference ? models::outer_layers(name_) : network->outer_layers;
  quant::prepare(*net, models::recipe_around(outer, *width, *width));
  if (reference || network->bytes) models::fix_input_to_bytes(net->find(outer.first));
  if (!weights.empty()) quant::calibrate(*net, [&] { (*net)(example()); });
  return net;
}

std::shared_ptr<nn::Layer> Workload::imported(Width width,
                                              const std::filesystem::path& file) const {
  std::shared_ptr<quant::GraphLayer> net = quant::import_onnx(file);
  if (!width) return net;
  const commands::WidthTable widths(*net, {*width, *width}, {});
  quant::place_quanters(*net,
                        widths.config([](const quant::Spec& spec) { return quant::lsq(spec); }));
  quant::calibrate(*net, [&] { (*net)(example()); });
  commands::freeze_fitted_grids(*net);
  return net;
}

}  // namespace networks
