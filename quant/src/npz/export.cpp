// A model as NumPy arrays: its graph, with each integer product as one node. docs/npz.md has the
// keys.
#include <nlohmann/json.hpp>

#include <algorithm>

#include <stepgrad/autograd/shape.hpp>

#include "autograd/recorder.hpp"
#include "core/kernels/layout.hpp"
#include "core/npz.hpp"
#include "core/unique_names.hpp"
#include "model/graph_json.hpp"
#include "model/model_content.hpp"
#include "plan/users_grids.hpp"

namespace stepgrad::quant {

using namespace detail;
using nlohmann::json;

namespace {

constexpr const char* kGraphKey = "stepgrad_graph";
constexpr int kVersion = 1;

// No path, no hidden file, no flag, and short enough for any file system. Of a long name, the end
// says most.
std::string harmless(const std::string& name) {
  constexpr size_t kLongest = 200;
  std::string key = name.substr(name.size() - std::min(name.size(), kLongest));
  for (size_t i = 0; i < key.size(); ++i) {
    const char c = key[i];
    const bool in_word = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
    if (!in_word && (c != '.' || i == 0 || key[i - 1] == '.')) key[i] = '_';
  }
  // NumPy would take "a.npy" for the member of "a".
  return key.empty() || key.ends_with(".npy") ? key + "_" : key;
}

Tensor in_numpy_dtype(const Tensor& values) {
  const DType dtype = values.dtype();
  const bool lacks =
      dtype == DType::BFloat16 || dtype == DType::Float8E4M3 || dtype == DType::Float8E5M2;
  return lacks ? kernels::cast(values, DType::Float32) : values;
}

class NpzWriter {
 public:
  explicit NpzWriter(const Plan& plan) : plan_(plan) {
    names_.reserve(kGraphKey);
    for (const Graph::Value& value : graph_.values) {
      if (!value.constant.defined()) names_.reserve(value.name);
    }
  }

  // `root` is the graph as the model file has it.
  std::map<std::string, Tensor> write(json root) {
    const std::vector<bool> needed = needed_nodes();
    json nodes = json::array();
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      if (needed[index]) nodes.push_back(lowered(index, root["nodes"]));
    }
    root["nodes"] = nodes;
    root["outputs"] = names(graph_.outputs);
    root["version"] = kVersion;
    root["mixes_samples"] = !plan_.analysis.samples_are_independent();
    root.erase("largest_value");
    const std::string text = root.dump(-1, ' ', false, json::error_handler_t::replace);
    arrays_[kGraphKey] =
        from_bytes(std::as_bytes(std::span(text)), {std::ssize(text)}, DType::UInt8);
    return arrays_;
  }

 private:
  // Nothing unless the node is an integer product, or a BatchNorm that folds into one.
  std::optional<ScaledSums> as_product(int node) const {
    const std::optional<ScaledSums> sums = plan_.scaled_sums(node);
    const bool on_integers = sums && plan_.products.at(sums->product).input &&
                             plan_.fixed_grid(graph_.nodes[sums->product].inputs[0]) != nullptr;
    return on_integers ? sums : std::nullopt;
  }

  // Not those that only made a product's weight, nor a product that only a BatchNorm read.
  std::vector<bool> needed_nodes() const {
    std::vector<bool> needed(graph_.nodes.size());
    const auto need = [&](int value) {
      const int node = value == kNone ? kNone : plan_.analysis.producer[value];
      if (node != kNone) needed[node] = true;
    };
    std::ranges::for_each(graph_.outputs, need);
    for (int node = static_cast<int>(needed.size()) - 1; node >= 0; --node) {
      if (!needed[node]) continue;
      if (const std::optional<ScaledSums> sums = as_product(node)) {
        need(graph_.nodes[sums->product].inputs[0]);
      } else {
        std::ranges::for_each(graph_.nodes[node].inputs, need);
      }
    }
    return needed;
  }

  // Returns the key. A layer that runs again with the same numbers gets no copy of them.
  std::string add(const std::string& name, const Tensor& values) {
    const Tensor array = in_numpy_dtype(values);
    const std::string wanted = harmless(name);
    std::string& key = latest_[wanted];
    if (!key.empty() && same_values(arrays_.at(key), array)) return key;
    key = names_.claim(wanted);
    arrays_[key] = array;
    return key;
  }

  json name_of(int id) {
    if (id == kNone) return nullptr;
    const Graph::Value& value = graph_.values[id];
    return value.constant.defined() ? add(value.name, value.constant) : value.name;
  }

  json names(const std::vector<int>& ids) {
    json list = json::array();
    for (const int id : ids) list.push_back(name_of(id));
    return list;
  }

  static Tensor zero_points_of(const Grid& grid) {
    return grid.zero_points.defined() ? kernels::cast(grid.zero_points, DType::Int32)
                                      : zeros(grid.scales.shape(), DType::Int32);
  }

  json product_inputs(const ScaledSums& sums) {
    const std::string& layer = layer_or_op(graph_.nodes[sums.named]);
    const std::vector<int>& inputs = graph_.nodes[sums.product].inputs;
    const Grid& input = *plan_.products.at(sums.product).input;
    const auto weight = Coded::of(plan_.constants[inputs[1]]);
    Shape broadcast(weight->codes.rank(), 1);
    if (const std::optional<int> axis = weight->grid.granularity.axis) broadcast.at(*axis) = -1;
    std::vector<float> shifts = sums.scaling.shift;
    shifts.resize(sums.scaling.scale.size());
    return json::array(
        {name_of(inputs[0]), add(layer + ".input_step", input.scales),
         add(layer + ".input_zero_point", zero_points_of(input)),
         add(layer + ".weight", weight->codes),
         add(layer + ".weight_steps", reshape(weight->grid.scales, broadcast)),
         add(layer + ".weight_zero_points", reshape(zero_points_of(weight->grid), broadcast)),
         add(layer + ".multipliers", tensor(sums.scaling.scale)),
         add(layer + ".shifts", tensor(shifts))});
  }

  json lowered(int index, const json& originals) {
    const Graph::Node& node = graph_.nodes[index];
    if (const std::optional<ScaledSums> sums = as_product(index)) {
      json entry = originals[sums->product];
      entry["op"] = "integer_" + graph_.nodes[sums->product].op;
      entry["inputs"] = product_inputs(*sums);
      entry["output"] = name_of(node.output);
      return entry;
    }
    json entry = originals[index];
    entry["inputs"] = names(node.inputs);
    if (plan_.inferred.traits[index].on_totals && keeps_its_grid(plan_, node.inputs[0])) {
      entry["inputs"].push_back(
          add(layer_or_op(node) + ".input_step", plan_.grids[node.inputs[0]]->grid.scales));
    }
    return entry;
  }

  const Plan& plan_;
  const Graph& graph_ = plan_.analysis.graph;
  std::map<std::string, Tensor> arrays_;
  UniqueNames names_{"_"};                     // Keys, and the names of the other values.
  std::map<std::string, std::string> latest_;  // By wanted key: the last one given for it.
};

}  // namespace

void Model::export_npz(const std::filesystem::path& path) const {
  json root = json::parse(graph_to_json("export_npz", content_->analysis, content_->file.state));
  root["metadata"] = metadata;
  write_npz(path, NpzWriter(*content_->plan()).write(std::move(root)));
}

}  // namespace stepgrad::quant
