#include "model/graph_json.hpp"

#include <cmath>

#include "core/dtype_table.hpp"
#include "model/json_values.hpp"

namespace stepgrad::quant {

using namespace detail;
using nlohmann::json;

namespace {

void expect_at_most(int64_t count, int64_t most, std::string_view things) {
  if (count > most) {
    throw Error(fmt::format("it has {} {}, and the limit is {}", count, things, most));
  }
}

// The exports repeat names many times over.
std::string short_name(const std::string& name) {
  expect_at_most(std::ssize(name), limits::kNameBytes, "bytes in one name");
  return name;
}

// The elements of the largest value for one sample, and at least as many as any length.
int64_t largest_value(const Analysis& analysis) {
  int64_t largest = 1;
  for (const auto& op : analysis.ops) largest = std::max(largest, fields_of(*op).longest_length);
  for (const Graph::Value& value : analysis.graph.values) {
    Shape shape = value.shape;
    std::ranges::replace(shape, -1, 1);
    largest = std::max(largest, numel(shape));
  }
  return largest;
}

// JSON has no infinity or NaN, so those are written as {"float": "inf"}.
json attribute_to_json(const Attribute& attribute) {
  const double* real = std::get_if<double>(&attribute);
  if (real != nullptr && !std::isfinite(*real))
    return {{"float", std::isnan(*real) ? "nan" : *real > 0 ? "inf" : "-inf"}};
  return std::visit([](const auto& value) { return json(value); }, attribute);
}

Attribute attribute_from_json(const json& value) {
  if (is_integer(value)) return value.get<int64_t>();
  if (value.is_number()) return value.get<double>();
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_object()) return integers(value);
  const auto word = value.at("float").get<std::string>();
  if (word != "inf" && word != "-inf" && word != "nan") throw Error(value.dump() + " is no number");
  return std::stod(word);
}

// The largest value of a file that does not say.
constexpr int64_t kUnclaimedValue = int64_t{1} << 22;

class Reader {
 public:
  explicit Reader(const StateDict& tensors) : tensors_(tensors) {}

  StoredGraph read(const json& root) {
    const json claimed = root.value("largest_value", json(kUnclaimedValue));
    if (!is_integer(claimed) || claimed < 1) throw Error("\"largest_value\" is invalid");
    largest_ = claimed.get<int64_t>();
    expect_at_most(largest_, limits::kValueElements, "elements for each sample in one value");
    expect_at_most(root.at("inputs").size(), limits::kGraphInputsOrOutputs, "inputs");
    expect_at_most(root.at("nodes").size(), limits::kNodes, "nodes");
    expect_at_most(root.at("outputs").size(), limits::kGraphInputsOrOutputs, "outputs");
    for (const json& input : root.at("inputs")) graph_.inputs.push_back(define(input_of(input)));
    for (const json& entry : root.at("nodes")) graph_.nodes.push_back(node_of(entry));
    for (const json& name : root.at("outputs")) graph_.outputs.push_back(use(name));
    if (graph_.inputs.empty() || graph_.outputs.empty())
      throw Error("the graph has no inputs or no outputs");
    return {std::move(graph_), largest_};
  }

 private:
  Graph::Value input_of(const json& entry) const {
    const auto name = entry.at("name").get<std::string>();
    const auto row =
        std::ranges::find(dtype_table(), entry.at("dtype").get<std::string>(), &DTypeRow::name);
    const Shape shape = integers(entry.at("shape"));
    if (row == dtype_table().end() || shape.empty() || shape[0] != -1 ||
        std::any_of(shape.begin() + 1, shape.end(), [](int64_t size) { return size < 1; })) {
      throw Error(fmt::format("input \"{}\" has an invalid dtype or shape", name));
    }
    if (numel(Shape(shape.begin() + 1, shape.end())) > largest_) {
      throw Error(fmt::format("input \"{}\" is larger than any value of the model", name));
    }
    return {name, row->dtype, shape};
  }

  Graph::Node node_of(const json& entry) {
    Graph::Node node{short_name(entry.at("op").get<std::string>()),
                     short_name(entry.value("layer", ""))};
    const json attributes = entry.value("attributes", json::object());
    for (const auto& item : attributes.items())
      node.attributes[item.key()] = attribute_from_json(item.value());
    for (const json& name : entry.at("inputs")) {
      node.inputs.push_back(name.is_null() ? kNone : use(name));
    }
    node.output = define({entry.at("output").get<std::string>()});
    return node;
  }

  int define(Graph::Value value) {
    const int id = static_cast<int>(graph_.values.size());
    if (!ids_.emplace(short_name(value.name), id).second)
      throw Error(fmt::format("value \"{}\" is defined twice", value.name));
    graph_.values.push_back(std::move(value));
    return id;
  }

  int use(const json& reference) {
    const auto name = reference.get<std::string>();
    if (const auto found = ids_.find(name); found != ids_.end()) return found->second;
    if (!tensors_.tensors.contains(name)) {
      throw Error(fmt::format("\"{}\" is neither a tensor of the file nor an earlier value", name));
    }
    const Tensor& values = tensors_.at(name);
    return define({name, values.dtype(), values.shape(), values});
  }

  const StateDict& tensors_;
  std::map<std::string, int> ids_;
  Graph graph_;
  int64_t largest_ = 0;
};

json json_of(const Analysis& analysis) {
  const Graph& graph = analysis.graph;
  const auto names = [&](const std::vector<int>& ids) {
    json list = json::array();
    for (const int id : ids) list.push_back(id == kNone ? json() : json(graph.values[id].name));
    return list;
  };
  json root = {{"inputs", json::array()},
               {"nodes", json::array()},
               {"outputs", names(graph.outputs)},
               {"largest_value", largest_value(analysis)}};
  for (const int id : graph.inputs) {
    const Graph::Value& value = graph.values[id];
    root["inputs"].push_back(
        {{"name", value.name}, {"dtype", to_string(value.dtype)}, {"shape", value.shape}});
  }
  for (const Graph::Node& node : graph.nodes) {
    json entry = {{"op", node.op},
                  {"inputs", names(node.inputs)},
                  {"output", graph.values[node.output].name}};
    if (!node.layer.empty()) entry["layer"] = node.layer;
    for (const auto& [name, value] : node.attributes)
      entry["attributes"][name] = attribute_to_json(value);
    root["nodes"].push_back(std::move(entry));
  }
  return root;
}

}  // namespace

std::string graph_to_json(std::string_view caller, const Analysis& analysis,
                          const StateDict& tensors) {
  try {
    std::string text = json_of(analysis).dump();
    // What could not be read back is not written.
    Reader(tensors).read(parse_json(text));
    return text;
  } catch (const json::exception& error) {
    fail(caller, "the names of layers and ops must be UTF-8 ({})", error.what());
  } catch (const Error& error) {
    fail(caller, "no file can hold the graph: {}", error.what());
  }
}

StoredGraph graph_from_json(const std::string& text, const StateDict& tensors) {
  try {
    return Reader(tensors).read(parse_json(text));
  } catch (const std::exception& error) {
    throw Error(fmt::format("the graph is damaged or too large: {}", error.what()));
  }
}

}  // namespace stepgrad::quant
