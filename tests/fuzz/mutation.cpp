#include "fuzz/mutation.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <protozero/pbf_reader.hpp>

#include "core/dtype_table.hpp"
#include "core/input_file.hpp"
#include "quant/import/onnx_bytes.hpp"

namespace stepgrad::fuzz {
namespace {

using nlohmann::json;

constexpr const char* kMetadata = "__metadata__";
constexpr const char* kGraph = "stepgrad_graph";
constexpr const char* kCodes = "stepgrad_codes";

// A safetensors file taken apart. It throws json::exception or std::out_of_range for any other.
struct Parts {
  explicit Parts(const std::string& file) {
    const uint64_t length = detail::little_endian(file);
    header = json::parse(file.substr(8, length));
    for (const auto& item : header.items()) {
      if (item.key() == kMetadata) continue;
      const json& offsets = item.value().at("data_offsets");
      const size_t begin = offsets.at(0).get_ref<const uint64_t&>();
      const size_t end = offsets.at(1).get_ref<const uint64_t&>();
      values[item.key()] = file.substr(8 + length + begin, end - begin);
    }
  }

  bool has(const char* key) const {
    return header.contains(kMetadata) && header[kMetadata].contains(key);
  }
  json embedded(const char* key) const {
    return json::parse(header.at(kMetadata).at(key).get<std::string>());
  }
  // Lays the tensors out anew, and returns their bytes.
  std::string tiled() {
    std::string all;
    for (const auto& [name, bytes] : values) {
      header[name]["data_offsets"] = {all.size(), all.size() + bytes.size()};
      all += bytes;
    }
    return all;
  }

  json header;
  std::map<std::string, std::string> values;
};

// A field of a protobuf message.
struct Field {
  uint32_t number;
  std::string whole;
  std::optional<std::string> content;  // If it is text, bytes or a message.
};

// None if the bytes are no message.
std::vector<Field> fields_of(const std::string& message) try {
  std::vector<Field> fields;
  protozero::pbf_reader reader(message);
  for (const char* begin = message.data(); reader.next(); begin = reader.data().data()) {
    Field& field = fields.emplace_back(Field{reader.tag(), "", std::nullopt});
    if (reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
      field.content = reader.get_string();
    } else {
      reader.skip();
    }
    field.whole.assign(begin, reader.data().data());
  }
  return fields;
} catch (const protozero::exception&) {
  return {};
}

class Mutator {
 public:
  explicit Mutator(Generator& random) : random_(random) {}

  bool one_in(int64_t count) { return random_.below(count) == 0; }

  std::string change_bytes(std::string file, const std::string& donor) {
    const size_t at = below(file.size());
    const size_t length = size_t{1} << below(4);
    const size_t digit = file.find_first_of("0123456789", at);
    switch (below(6)) {
      case 0: return file.erase(at, one_in(4) ? std::string::npos : length);
      case 1: return file.insert(at, donor.substr(below(donor.size()), 2 * length));
      case 2: return file.replace(at, length, raw(number()), 0, length);
      case 3:
        if (digit != std::string::npos) return file.replace(digit, 1, std::to_string(number()));
        [[fallthrough]];
      default: return file.replace(at, 1, 1, static_cast<char>(below(256)));
    }
  }

  std::string change_parts(Parts parts, const Parts& donor) {
    const bool model = parts.has(kGraph) && donor.has(kGraph);
    const bool in_header = one_in(model ? 30 : 4);
    if (model && !one_in(5)) {
      json graph = parts.embedded(kGraph);
      change_graph(graph, parts, donor);
      parts.header[kMetadata][kGraph] = graph.dump();
    } else if (parts.has(kCodes) && one_in(5)) {
      json codes = parts.embedded(kCodes);
      change_json(codes, donor.embedded(kCodes));
      parts.header[kMetadata][kCodes] = codes.dump();
    } else if (!in_header && !parts.values.empty()) {
      change_tensor(parts);
    }
    const std::string values = parts.tiled();
    if (in_header) change_json(parts.header, donor.header);
    const std::string text = parts.header.dump();
    return raw<uint64_t>(text.size()) + text + values;
  }

  // Changes one field, mostly far down, with the lengths around it. The donor goes the same way.
  std::string change_message(const std::string& message, const std::string& donor) {
    std::vector<Field> fields = fields_of(message);
    if (fields.empty()) {
      if (message.empty() || message.size() % 4 != 0 || one_in(4)) return donor;
      const std::string element =
          message.size() % 8 == 0 ? raw(number()) : raw(static_cast<float>(real()));
      return std::string(message).replace(below(message.size() / element.size()) * element.size(),
                                          element.size(), element);
    }
    const auto size_of = [](const Field& field) { return field.whole.size(); };
    Field& largest = *std::ranges::max_element(fields, {}, size_of);
    Field& field = 2 * size_of(largest) > message.size() && !one_in(8)
                       ? largest
                       : fields[below(fields.size())];
    std::vector<Field> others = fields_of(donor);
    std::erase_if(others, [&](const Field& other) { return other.number != field.number; });
    const Field other = others.empty() ? field : others[below(others.size())];
    if (one_in(8)) {
      field.whole = one_in(3) ? "" : one_in(2) ? other.whole : other.whole + field.whole;
    } else if (field.content) {
      field.whole = testing::onnx::field(
          field.number, change_message(*field.content, other.content.value_or("")));
    } else {
      field.whole = testing::onnx::field(field.number, number());
    }
    std::string changed;
    for (const Field& each : fields) changed += each.whole;
    return changed;
  }

 private:
  size_t below(size_t count) { return count == 0 ? 0 : random_.below(static_cast<int64_t>(count)); }

  template <class List>
  auto& pick(List&& list) {
    if (std::empty(list)) throw std::out_of_range("there is nothing to pick");
    return *std::next(std::begin(list), below(std::size(list)));
  }

  template <class T>
  static std::string raw(T value) {
    return {reinterpret_cast<const char*>(&value), sizeof(value)};
  }

  // Mostly small, so that sizes still fit each other; else near a power of two.
  int64_t number() {
    if (!one_in(4)) return random_.below(12) - 3;
    if (one_in(3)) return one_in(2) ? INT64_MAX : INT64_MIN;
    return (int64_t{1} << below(one_in(3) ? 63 : 12)) + random_.below(3) - 1;
  }

  double real() {
    static const double kReals[] = {0, -1, 0.5, 300, 1e-45, 1e-20, 3e38, -3e38, INFINITY, NAN};
    return pick(kReals);
  }

  // A way down from the root, to a leaf most of the time.
  template <class Json>
  Json& descend(Json& root) {
    Json* at = &root;
    while (at->is_structured() && !at->empty() && (at == &root || !one_in(6))) at = &pick(*at);
    return *at;
  }

  void change_json(json& root, const json& donor) {
    static const json kWords = json::parse(R"(["tensor", "channel", "group", "int2", "uint8",
        "narrow8", "e5m2", "reflect", "circular", "replicate", "bool", "int8", "int64", "float16"])");
    static const json kOddities = json::parse(R"([null, [], {}, "", true, 0.5, 1e300,
        18446744073709551615, {"float": "nan"}, {"float": "-inf"}])");
    json& value = descend(root);
    if (one_in(10)) {
      value = one_in(2) ? pick(kOddities) : descend(donor);
    } else if (value.is_number_integer()) {
      value = number();
    } else if (value.is_number()) {
      value = real();
    } else if (value.is_string()) {
      value = pick(kWords);
    } else if (value.is_structured() && !value.empty() && one_in(2)) {
      value.erase(std::next(value.begin(), below(value.size())));
    } else if (value.is_array()) {
      value.push_back(number());
    }
  }

  void change_tensor(Parts& parts) {
    auto& [name, bytes] = pick(parts.values);
    json& entry = parts.header[name];
    const auto table = detail::dtype_table();
    auto row = std::ranges::find(table, entry.at("dtype").get<std::string>(),
                                 &detail::DTypeRow::safetensors_name);
    if (row == table.end() || one_in(10)) row = table.begin() + below(table.size());
    entry["dtype"] = row->safetensors_name;
    json& shape = entry.at("shape");
    if (one_in(3)) one_in(4) || shape.empty() ? shape.push_back(1) : void(pick(shape) = below(18));

    double size = static_cast<double>(row->size);
    for (const json& length : shape) size *= length.get<double>();
    if (!(size >= 0 && size < 1e5)) return;
    const std::string before = bytes.empty() ? "\1" : bytes;
    while (bytes.size() < static_cast<size_t>(size)) bytes += before;
    bytes.resize(static_cast<size_t>(size) / row->size * row->size);
    if (bytes.empty() || (bytes != before && one_in(2))) return;

    std::string element(row->size, '\0');
    row->store(row->floating ? real() : static_cast<double>(number()),
               reinterpret_cast<std::byte*>(element.data()));
    const size_t count = bytes.size() / row->size;
    const size_t chosen = one_in(2) ? below(count) : count;
    for (size_t i = 0; i < count; ++i) {
      if (chosen == count || chosen == i) bytes.replace(i * row->size, row->size, element);
    }
  }

  // The name of a value that exists before the node at `place`.
  json earlier(const json& graph, size_t place) {
    const size_t index = one_in(2) ? place : below(place + 1);
    return index == 0 ? pick(graph.at("inputs")).at("name")
                      : graph["nodes"][index - 1].at("output");
  }

  // Puts a node of the donor before the one at `place`, with the tensors that it reads.
  void graft(json& graph, size_t place, Parts& parts, const Parts& donor) {
    const json donors = donor.embedded(kGraph);
    const std::string suffix = std::to_string(below(1000));
    json node = pick(donors.at("nodes"));
    for (json& input : node.at("inputs")) {
      if (input.is_null()) continue;
      const auto name = input.get<std::string>();
      if (donor.values.contains(name)) {
        input = name + suffix;
        parts.values[name + suffix] = donor.values.at(name);
        parts.header[name + suffix] = donor.header[name];
      } else {
        input = earlier(graph, place);
      }
    }
    node["output"] = "graft" + suffix;
    json& nodes = graph["nodes"];
    json& readers = place == nodes.size() ? graph.at("outputs") : nodes[place].at("inputs");
    readers.at(0) = node["output"];
    nodes.insert(nodes.begin() + static_cast<ptrdiff_t>(place), node);
  }

  void change_graph(json& graph, Parts& parts, const Parts& donor) {
    json& nodes = graph.at("nodes");
    const size_t place = below(nodes.size());
    json& node = nodes.at(place);
    switch (below(12)) {
      case 0: return change_json(graph, donor.embedded(kGraph));
      case 1: return change_json(pick(graph.at("inputs")), donor.embedded(kGraph));
      case 2: graph["largest_value"] = 1 << 28; return;
      case 3: return graph.at("outputs").push_back(earlier(graph, place + 1));
      case 4: pick(node.at("inputs")) = earlier(graph, place); return;
      case 5: pick(node.at("inputs")) = one_in(2) ? json() : json(pick(parts.values).first); return;
      case 6:
      case 7:
      case 8: return graft(graph, below(nodes.size() + 1), parts, donor);
      default:
        for (size_t i = 0; i < nodes.size(); ++i) {
          json& next = nodes[(place + i) % nodes.size()];
          if (next.contains("attributes")) return change_json(next["attributes"], node);
        }
        graft(graph, place, parts, donor);
    }
  }

  Generator& random_;
};

}  // namespace

std::string mutated(const std::string& file, const std::string& donor, Generator& random) {
  Mutator mutator(random);
  const auto once = [&](const std::string& from) {
    try {
      if (from.find('{') == 8 && !mutator.one_in(20))
        return mutator.change_parts(Parts(from), Parts(donor));
      if (from.starts_with('\x08') && !fields_of(from).empty() && !mutator.one_in(20))
        return mutator.change_message(from, mutator.one_in(2) ? donor : from);
    } catch (const std::exception&) {
      // The file lacks the structure that the change needs.
      return mutator.change_bytes(from, donor);
    }
    return mutator.change_bytes(from, donor);
  };
  return mutator.one_in(3) ? once(once(file)) : once(file);
}

}  // namespace stepgrad::fuzz
