#include <nlohmann/json.hpp>

#include <algorithm>

#include <stepgrad/core/files.hpp>
#include <stepgrad/core/state_dict.hpp>

#include "core/dtype_table.hpp"
#include "core/fail.hpp"
#include "core/file_limits.hpp"
#include "core/json_limits.hpp"
#include "core/naming_file.hpp"
#include "io/stored_tensor.hpp"

// A 64-bit length, that much JSON, then tensors that tile the rest of the file.
namespace stepgrad {
namespace {

using namespace detail;
using nlohmann::json;

constexpr const char* kMetadata = "__metadata__";

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  int64_t begin;
  int64_t end;
};

std::string title(const std::string& name) { return fmt::format("tensor \"{}\"", name); }

void expect_few(size_t tensors) {
  if (tensors > limits::kTensors) {
    throw Error(fmt::format("it has {} tensors, and the limit is {}", tensors, limits::kTensors));
  }
}

Shape whole_numbers(const json& list, const std::string& name) {
  const auto whole = [](const json& n) {
    return n.is_number_unsigned() && n.get<uint64_t>() <= INT64_MAX;
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), whole)) {
    throw Error(title(name) + " has invalid sizes or offsets");
  }
  return list.get<Shape>();
}

Entry parse_entry(const std::string& name, const json& fields) {
  const auto type = fields.at("dtype").get<std::string>();
  const auto table = dtype_table();
  const auto row = std::ranges::find(table, type, &DTypeRow::safetensors_name);
  if (row == table.end()) throw Error(title(name) + " has the unsupported dtype " + type);
  const Shape shape = whole_numbers(fields.at("shape"), name);
  const Shape offsets = whole_numbers(fields.at("data_offsets"), name);
  if (offsets.size() != 2 ||
      offsets[1] - offsets[0] != stored_bytes(title(name), shape, row->dtype)) {
    throw Error(fmt::format("{} of shape {} does not fill its bytes {}", title(name),
                            to_string(shape), to_string(offsets)));
  }
  return {name, row->dtype, shape, offsets[0], offsets[1]};
}

json read_header(InputFile& file) {
  const uint64_t length = little_endian(file.take(sizeof(uint64_t), "its header"));
  std::string text = file.take(1, "its header");
  if (text != "{" || length == 0) throw Error("this is not a safetensors file");
  if (length > limits::kSafetensorsHeaderBytes) {
    throw Error(fmt::format("its header has {} bytes, and the limit is {}", length,
                            limits::kSafetensorsHeaderBytes));
  }
  text += file.take(length - 1, "its header");
  expect_modest_json("the header", text);
  return json::parse(text);
}

StateDict read_safetensors(InputFile& file) {
  const json header = read_header(file);
  expect_few(header.size() - header.count(kMetadata));

  StateDict state;
  std::vector<Entry> entries;
  for (const auto& item : header.items()) {
    if (item.key() != kMetadata) {
      entries.push_back(parse_entry(item.key(), item.value()));
    } else if (!item.value().is_null()) {
      item.value().get_to(state.metadata);
    }
  }
  std::ranges::sort(entries, {}, [](const Entry& e) { return std::pair(e.begin, e.end); });
  int64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered)
      throw Error(title(entry.name) + " overlaps another or follows a gap");
    state.tensors[entry.name] = read_tensor(file, title(entry.name), entry.shape, entry.dtype);
    covered = entry.end;
  }
  if (!file.ends()) throw Error("there are stray bytes after the last tensor");
  return state;
}

std::string serialize(const StateDict& state) {
  if (state.tensors.contains(kMetadata)) throw Error("no tensor may be named __metadata__");
  // What could not be read back is not written.
  expect_few(state.tensors.size());
  for (const auto& [name, content] : state.tensors) {
    expect_storable(title(name), content.shape(), content.dtype());
  }
  // The widest elements come first, so that every tensor is aligned for readers that map the file.
  std::vector<std::pair<std::string, Tensor>> tensors(state.tensors.begin(), state.tensors.end());
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const auto& entry) { return size_of(entry.second.dtype()); });
  json header = json::object();
  if (!state.metadata.empty()) header[kMetadata] = state.metadata;
  std::string values;
  for (const auto& [name, content] : tensors) {
    const auto raw = content.read_bytes();
    header[name] = {{"dtype", row_of(content.dtype()).safetensors_name},
                    {"shape", content.shape()},
                    {"data_offsets", {values.size(), values.size() + raw.size()}}};
    values.append(reinterpret_cast<const char*>(raw.data()), raw.size());
  }
  std::string text = header.dump();
  while (text.size() % 8 != 0) text += ' ';
  const uint64_t length = text.size();
  if (length > limits::kSafetensorsHeaderBytes) {
    throw Error("the names and metadata exceed the format's 100 MB");
  }
  expect_modest_json("the header", text);
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text + values;
}

}  // namespace

void save_safetensors(const StateDict& state, const std::filesystem::path& path) {
  std::string file;
  try {
    file = naming_file(path, [&] { return serialize(state); });
  } catch (const json::exception& error) {
    fail(path.string(), "names and metadata must be UTF-8 ({})", error.what());
  }
  write_file(path, file);
}

StateDict load_safetensors(const std::filesystem::path& path) {
  try {
    return naming_file(path, [&] {
      InputFile file(path);
      return read_safetensors(file);
    });
  } catch (const json::exception& error) {
    fail(path.string(), "the safetensors header is damaged ({})", error.what());
  }
}

}  // namespace stepgrad
