#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <cstring>

#include <stepgrad/core/files.hpp>
#include <stepgrad/core/state_dict.hpp>

#include "core/dtype_table.hpp"
#include "core/fail.hpp"
#include "core/input_file.hpp"
#include "core/tensor_impl.hpp"

// A 64-bit length, that much JSON, then tensors that tile the rest of the file.
namespace stepgrad {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

using nlohmann::json;

constexpr uint64_t kLongestHeader = 100'000'000;
constexpr int kDeepestHeader = 8;
constexpr size_t kHighestRank = 32;
constexpr const char* kMetadata = "__metadata__";

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  int64_t begin;
  int64_t end;
};

Shape whole_numbers(const json& list, const std::string& name) {
  const auto whole = [](const json& n) {
    return n.is_number_unsigned() && n.get<uint64_t>() <= INT64_MAX;
  };
  if (!list.is_array() || list.size() > kHighestRank ||
      !std::all_of(list.begin(), list.end(), whole)) {
    throw Error(fmt::format("tensor \"{}\" has invalid sizes or offsets", name));
  }
  return list.get<Shape>();
}

Entry parse_entry(const std::string& name, const json& fields) {
  const auto type = fields.at("dtype").get<std::string>();
  const auto table = detail::dtype_table();
  const auto row = std::ranges::find(table, type, &detail::DTypeRow::safetensors_name);
  if (row == table.end()) {
    throw Error(fmt::format("tensor \"{}\" has the unsupported dtype {}", name, type));
  }
  const Shape shape = whole_numbers(fields.at("shape"), name);
  const Shape offsets = whole_numbers(fields.at("data_offsets"), name);
  if (offsets.size() != 2 ||
      offsets[1] - offsets[0] != detail::numel(shape) * static_cast<int64_t>(row->size)) {
    throw Error(fmt::format("tensor \"{}\" of shape {} does not fill its bytes {}", name,
                            to_string(shape), to_string(offsets)));
  }
  return {name, row->dtype, shape, offsets[0], offsets[1]};
}

StateDict parse(std::string_view file) {
  uint64_t length = 0;
  if (file.size() < sizeof(length)) throw Error("the file is truncated within its header");
  std::memcpy(&length, file.data(), sizeof(length));
  file.remove_prefix(sizeof(length));
  if (length > kLongestHeader || !(file.empty() || file.starts_with('{'))) {
    throw Error("this is not a safetensors file");
  }
  if (length > file.size()) throw Error("the file is truncated within its header");
  const json header =
      json::parse(file.substr(0, length), [](int depth, json::parse_event_t, json&) {
        if (depth > kDeepestHeader) throw Error("the header is nested too deeply");
        return true;
      });
  const auto values = std::as_bytes(std::span(file.substr(length)));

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
    if (entry.begin != covered) {
      throw Error(fmt::format("tensor \"{}\" overlaps another or follows a gap", entry.name));
    }
    if (entry.end > std::ssize(values)) {
      throw Error(fmt::format("the file is truncated within tensor \"{}\"", entry.name));
    }
    state.tensors[entry.name] =
        from_bytes(values.subspan(entry.begin, entry.end - entry.begin), entry.shape, entry.dtype);
    covered = entry.end;
  }
  if (covered != std::ssize(values)) throw Error("there are stray bytes after the last tensor");
  return state;
}

std::string serialize(const StateDict& state) {
  if (state.tensors.contains(kMetadata)) throw Error("no tensor may be named __metadata__");
  // The widest elements come first, so that every tensor is aligned for readers that map the file.
  std::vector<std::pair<std::string, Tensor>> tensors(state.tensors.begin(), state.tensors.end());
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const auto& entry) { return size_of(entry.second.dtype()); });
  json header = json::object();
  if (!state.metadata.empty()) header[kMetadata] = state.metadata;
  std::string values;
  for (const auto& [name, content] : tensors) {
    const auto raw = content.read_bytes();
    header[name] = {{"dtype", detail::row_of(content.dtype()).safetensors_name},
                    {"shape", content.shape()},
                    {"data_offsets", {values.size(), values.size() + raw.size()}}};
    values.append(reinterpret_cast<const char*>(raw.data()), raw.size());
  }
  std::string text = header.dump();
  text.append(-text.size() % 8, ' ');
  const uint64_t length = text.size();
  if (length > kLongestHeader) throw Error("the names and metadata exceed the format's 100 MB");
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text + values;
}

}  // namespace

void save_safetensors(const StateDict& state, const std::filesystem::path& path) {
  std::string file;
  try {
    file = serialize(state);
  } catch (const json::exception& error) {
    detail::fail(path.string(), "names and metadata must be UTF-8 ({})", error.what());
  } catch (const Error& error) {
    detail::fail(path.string(), "{}", error.what());
  }
  write_file(path, file);
}

StateDict load_safetensors(const std::filesystem::path& path) {
  const std::string file = detail::read_file(path);
  try {
    return parse(file);
  } catch (const json::exception& error) {
    detail::fail(path.string(), "the safetensors header is damaged ({})", error.what());
  } catch (const Error& error) {
    detail::fail(path.string(), "{}", error.what());
  }
}

}  // namespace stepgrad
