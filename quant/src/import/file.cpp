// The field numbers are those of onnx.proto.
#include "import/file.hpp"

#include <algorithm>
#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "core/file_limits.hpp"
#include "core/input_file.hpp"

namespace stepgrad::quant::importing {

using namespace detail;

namespace {

// One field of a message. Of a wire type that its reader does not expect, it is 0 or empty.
struct Field {
  // A list may be packed into one field, or take one for each number.
  void append_to(std::vector<int64_t>& list) const {
    if (integer) list.push_back(*integer);
    for (const char* at = bytes.data(); at != bytes.data() + bytes.size();)
      list.push_back(
          static_cast<int64_t>(protozero::decode_varint(&at, bytes.data() + bytes.size())));
  }
  void append_to(std::vector<float>& list) const {
    for (size_t at = 0; at + sizeof(float) <= bytes.size(); at += sizeof(float))
      std::memcpy(&list.emplace_back(), &bytes[at], sizeof(float));
  }

  uint32_t number = 0;
  std::optional<int64_t> integer;
  Text bytes;
};

template <class Visit>
void for_each_field(Text message, const Visit& visit) {
  for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) {
    Field field;
    field.number = reader.tag();
    if (reader.wire_type() == protozero::pbf_wire_type::varint) {
      field.integer = reader.get_int64();
    } else if (reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
      const protozero::data_view view = reader.get_view();
      field.bytes = {view.data(), view.size()};
    } else {
      const char* const begin = reader.data().data();
      reader.skip();
      field.bytes = {begin, reader.data().data()};
    }
    visit(field);
  }
}

// The last field of that number, which is the one that counts.
Field field_of(Text message, uint32_t number) {
  Field found;
  for_each_field(message, [&](const Field& field) {
    if (field.number == number) found = field;
  });
  return found;
}

Text text_of(Text message, uint32_t number) { return field_of(message, number).bytes; }

Text domain_of(Text message, uint32_t number) {
  const Text domain = text_of(message, number);
  return domain == "ai.onnx" ? Text() : domain;
}

FileTensor tensor_of(Text message) {
  FileTensor tensor;
  bool is_external = false;
  for_each_field(message, [&](const Field& field) {
    if (field.number == 1) field.append_to(tensor.shape);
    if (field.number == 2) tensor.type = field.integer.value_or(0);
    if (field.number == 4 || field.number == 10) tensor.reals += field.bytes;
    if (field.number == 5 || field.number == 7) field.append_to(tensor.integers);
    if (field.number == 8) tensor.name = field.bytes;
    if (field.number == 9) tensor.raw = field.bytes;
    if (field.number == 13) tensor.external[text_of(field.bytes, 1)] = text_of(field.bytes, 2);
    if (field.number == 14) is_external = field.integer == 1;
  });
  if (!is_external) tensor.external.clear();
  return tensor;
}

FileAttribute attribute_of(Text message) {
  FileAttribute attribute;
  for_each_field(message, [&](const Field& field) {
    if (field.number == 2 || field.number == 7) field.append_to(attribute.reals);
    if (field.number == 3 || field.number == 8) field.append_to(attribute.integers);
    if (field.number == 4) attribute.text = field.bytes;
    if (field.number == 5) attribute.tensor = tensor_of(field.bytes);
    if (field.number == 6) attribute.graph = field.bytes;
  });
  // Some writers leave out a FLOAT or an INT that is 0.
  const std::optional<int64_t> kind = field_of(message, 20).integer;
  if (kind == 1) attribute.reals.resize(1);
  if (kind == 2) attribute.integers.resize(1);
  return attribute;
}

FileNode node_of(Text message) {
  FileNode node;
  node.domain = domain_of(message, 7);
  for_each_field(message, [&](const Field& field) {
    if (field.number == 1) node.inputs.push_back(field.bytes);
    if (field.number == 2) node.outputs.push_back(field.bytes);
    if (field.number == 3) node.name = field.bytes;
    if (field.number == 4) node.op = field.bytes;
    if (field.number == 5) node.attributes[text_of(field.bytes, 1)] = attribute_of(field.bytes);
    if (field.number == 9 && text_of(field.bytes, 1) == "pkg.torch.onnx.name_scopes")
      node.modules = text_of(field.bytes, 2);
    expect_at_most(node.attributes.size(), limits::kOnnxAttributes, "attributes in one node");
    expect_at_most(node.inputs.size() + node.outputs.size(), limits::kNodes,
                   "inputs and outputs in one node");
  });
  return node;
}

FileInput input_of(Text message) {
  const Text type = text_of(text_of(message, 2), 1);
  FileInput input{text_of(message, 1), field_of(type, 1).integer.value_or(0), std::nullopt};
  const Field shape = field_of(type, 2);
  if (shape.number != 0) input.shape.emplace();
  for_each_field(shape.bytes, [&](const Field& axis) {
    if (axis.number != 1) return;
    input.shape->push_back(std::max<int64_t>(field_of(axis.bytes, 1).integer.value_or(-1), -1));
    expect_at_most(input.shape->size(), limits::kAxes, "axes in one input");
  });
  return input;
}

// A branch of an If becomes Constants for its initializers, its nodes, and Identities that give its
// outputs the names of the If's.
void add_node(FileNode node, const std::vector<Condition>& conditions, OnnxFile& file) {
  if (node.op != "If" || !node.domain.empty()) {
    node.conditions = conditions;
    file.nodes.push_back(std::move(node));
    expect_at_most(file.nodes.size(), limits::kNodes, "nodes");
    return;
  }
  constexpr int64_t kDeepest = 8;
  expect_at_most(conditions.size() + 1, kDeepest, "Ifs within each other");
  for (const bool taken : {true, false}) {
    const Text branch = node.attributes[taken ? "then_branch" : "else_branch"].graph;
    if (branch.empty() || node.inputs.empty())
      refuse("If in node \"{}\" lacks its condition or a branch", printable(node.name));
    expect_at_most(node.inputs[0].size(), limits::kNameBytes, "bytes in the name of a condition");
    std::vector<Condition> inner = conditions;
    inner.emplace_back(node.inputs[0], taken);
    const auto add_each = [&](uint32_t number, const auto& make) {
      for_each_field(branch, [&](const Field& field) {
        if (field.number == number) add_node(make(field.bytes), inner, file);
      });
    };
    add_each(5, [](Text stored) {
      FileNode constant{.op = "Constant", .outputs = {text_of(stored, 8)}};
      constant.attributes["value"].tensor = tensor_of(stored);
      return constant;
    });
    add_each(1, node_of);
    size_t place = 0;
    add_each(12, [&](Text output) {
      const Text name = place < node.outputs.size() ? node.outputs[place++] : "";
      return FileNode{.op = "Identity", .inputs = {text_of(output, 1)}, .outputs = {name}};
    });
  }
}

void read_graph(Text message, OnnxFile& file) {
  for_each_field(message, [&](const Field& field) {
    if (field.number == 1) add_node(node_of(field.bytes), {}, file);
    if (field.number == 5) file.initializers[text_of(field.bytes, 8)] = tensor_of(field.bytes);
    if (field.number == 11) file.inputs.push_back(input_of(field.bytes));
    if (field.number == 12) file.outputs.push_back(text_of(field.bytes, 1));
    expect_at_most(std::max(file.initializers.size(), file.inputs.size()), limits::kTensors,
                   "tensors");
    expect_at_most(file.outputs.size(), limits::kGraphInputsOrOutputs, "outputs");
  });
}

void expect_no_other_format(Text start) {
  constexpr Text kFromPyTorch = "load the model in Python and write it with torch.onnx.export";
  const auto has = [&](size_t at, Text mark) {
    return start.size() >= at && start.substr(at).starts_with(mark);
  };
  if (start.empty()) refuse("the file is empty; export or download it again");
  if (has(4, "TFL3")) {
    refuse(
        "it is a TFLite file, not ONNX; convert the float model with "
        "`python -m tf2onnx.convert --tflite FILE --output model.onnx`");
  }
  if (has(4, "ORTM")) refuse("it is in ONNX Runtime's own format; use the .onnx file behind it");
  if (has(0, "\x89HDF") || (has(0, "PK\3\4") && has(30, "metadata.json")))
    refuse("it is a Keras or HDF5 file, not ONNX; load the model in Python and use tf2onnx on it");
  if (has(0, "PK\3\4"))
    refuse("it is a PyTorch file or another zip archive, not ONNX; {}", kFromPyTorch);
  if (has(0, "\x80") && start.size() > 1 && start[1] >= 2 && start[1] <= 5)
    refuse("it is a PyTorch file or another pickle, not ONNX; {}", kFromPyTorch);
  if (has(4, Text("\0\0\0\0{", 5))) {
    refuse(
        "it is a safetensors file, not ONNX; if it holds only weights, {}, and if it is a model "
        "of stepgrad's, use Model::load",
        kFromPyTorch);
  }
  if (has(0, "version https://git-lfs"))
    refuse("it is a Git LFS pointer, not the model; fetch that with `git lfs pull`");
  if (has(0, "\x1f\x8b")) refuse("it is gzipped; unpack it first");
  if (has(0, "<") || has(0, "\n\n\n"))
    refuse("it is a web page or other text, not ONNX; download the raw file");
}

std::string content_of(const std::filesystem::path& path) {
  InputFile file(path);
  std::string bytes = file.up_to(64);
  expect_no_other_format(bytes);
  const auto expect_small = [](size_t size) {
    expect_at_most(size, limits::kOnnxBytes, "bytes, which call for external data");
  };
  expect_small(size_of_file(path).value_or(0));
  bytes += file.up_to(limits::kOnnxBytes);
  expect_small(bytes.size());
  return bytes;
}

}  // namespace

OnnxFile::OnnxFile(const std::filesystem::path& file) : path(file), bytes(content_of(file)) {
  constexpr Text kDamaged =
      "it is cut short, damaged or no ONNX model; export or download it again";
  try {
    for_each_field(bytes, [&](const Field& field) {
      if (field.number == 2) producer = field.bytes;
      if (field.number == 7) read_graph(field.bytes, *this);
      if (field.number == 8 && domain_of(field.bytes, 1).empty())
        opset = field_of(field.bytes, 2).integer.value_or(0);
    });
  } catch (const protozero::exception&) {
    refuse("{}", kDamaged);
  }
  if (outputs.empty() || opset == 0) refuse("{}", kDamaged);
  std::erase_if(inputs, [&](const FileInput& input) { return initializers.contains(input.name); });
  expect_at_most(inputs.size(), limits::kGraphInputsOrOutputs, "inputs");
}

std::vector<Text> split(Text text, char separator) {
  std::vector<Text> parts;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find(separator, begin), text.size());
    if (end > begin) parts.push_back(text.substr(begin, end - begin));
  }
  return parts;
}

std::string printable(Text text) {
  constexpr size_t kMost = 120;
  std::string shown = text.size() > kMost ? "..." : "";
  for (const unsigned char c : text.substr(text.size() - std::min(text.size(), kMost))) {
    const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\';
    shown += is_plain ? std::string(1, static_cast<char>(c)) : fmt::format("\\x{:02x}", c);
  }
  return shown;
}

void expect_at_most(size_t count, int64_t most, std::string_view things) {
  if (count > static_cast<size_t>(most))
    refuse("it has more than the limit of {} {}", most, things);
}

}  // namespace stepgrad::quant::importing
