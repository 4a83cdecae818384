// A magic string, a version, the header's length, the header as a Python dict, then the values.
#include <stepgrad/core/npy.hpp>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <map>

#include <stepgrad/core/files.hpp>

#include "core/fail.hpp"
#include "core/input_file.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad {

using namespace detail;

namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMostAxes = 32;

const std::map<std::string, DType>& types() {
  static const std::map<std::string, DType> table = {
      {"f2", DType::Float16}, {"f4", DType::Float32}, {"f8", DType::Float64},
      {"i1", DType::Int8},    {"i2", DType::Int16},   {"i4", DType::Int32},
      {"i8", DType::Int64},   {"u1", DType::UInt8},   {"b1", DType::Bool}};
  return table;
}

struct Header {
  std::string descr;  // The byte order, the kind and the size, as in "<f4".
  bool fortran_order = false;
  Shape shape;
};

Header parse(std::string text) {
  std::erase_if(text, [](char c) { return c == ' ' || c == '\n'; });
  std::ranges::replace(text, '"', '\'');
  const auto between = [&](std::string_view opening, const char* closers) {
    const size_t at = text.find(opening);
    const size_t end = at == text.npos ? at : text.find_first_of(closers, at + opening.size());
    if (end == text.npos) throw Error(fmt::format("its header has no {}...", opening));
    return text.substr(at + opening.size(), end - at - opening.size());
  };
  const std::string order = between("'fortran_order':", ",}");
  if (order != "True" && order != "False") throw Error("its header has no valid fortran_order");
  Header header{between("'descr':'", "'"), order == "True", {}};

  std::string sizes = between("'shape':(", ")");
  std::erase(sizes, 'L');  // Python 2's long integers.
  for (std::string_view rest = sizes; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find(','));
    int64_t& size = header.shape.emplace_back();
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), size);
    if (error != std::errc() || end != word.data() + word.size() || size < 0 ||
        header.shape.size() > kMostAxes) {
      throw Error(fmt::format("its shape is no list of up to {} sizes", kMostAxes));
    }
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
  }
  return header;
}

Tensor widened(std::span<const char> values, size_t element, const Shape& shape) {
  std::vector<int64_t> wide(values.size() / element);
  for (size_t i = 0; i < wide.size(); ++i) {
    std::memcpy(&wide[i], &values[i * element], element);
    if (wide[i] < 0) throw Error("it holds a uint64 that is too large for int64");
  }
  return tensor(wide, shape);
}

Tensor decode(const Header& header, std::span<char> values) {
  const std::string type = header.descr.substr(header.descr.find_first_of("<>|=") == 0 ? 1 : 0);
  const bool widens = type == "u2" || type == "u4" || type == "u8";
  if (!widens && !types().contains(type))
    throw Error(fmt::format("its dtype '{:.20}' is not supported", header.descr));
  const size_t element = type[1] - '0';
  auto promised = static_cast<double>(element);
  for (const int64_t size : header.shape) promised *= static_cast<double>(size);
  if (promised != static_cast<double>(values.size())) {
    throw Error(
        fmt::format("the file is {}: shape {} needs {:.0f} bytes of values, and it has {}",
                    promised < static_cast<double>(values.size()) ? "too long" : "truncated",
                    to_string(header.shape), promised, values.size()));
  }
  for (size_t i = 0; header.descr[0] == '>' && i < values.size(); i += element)
    std::ranges::reverse(values.subspan(i, element));
  for (size_t i = 0; type == "b1" && i < values.size(); ++i) values[i] = values[i] != 0 ? 1 : 0;

  Shape shape = header.shape;
  if (header.fortran_order) std::ranges::reverse(shape);
  Tensor stored = widens ? widened(values, element, shape)
                         : from_bytes(std::as_bytes(values), shape, types().at(type));
  if (!header.fortran_order) return stored;
  Order axes = row_major(stored.rank());
  std::ranges::reverse(axes);
  return kernels::to_row_major(kernels::permute(stored, axes));
}

}  // namespace

Tensor load_npy(const std::filesystem::path& path) {
  std::string content = read_file(path);
  try {
    if (!content.starts_with(kMagic) || content.size() < 12) throw Error("this is not a .npy file");
    const int version = static_cast<uint8_t>(content[6]);
    if (version < 1 || version > 3)
      throw Error(fmt::format("it has .npy version {}, not 1, 2 or 3", version));
    const size_t start = version == 1 ? 10 : 12;
    size_t length = 0;
    std::memcpy(&length, &content[8], start - 8);
    if (length > content.size() - start) throw Error("the file is truncated within its header");
    return decode(parse(content.substr(start, length)), std::span(content).subspan(start + length));
  } catch (const Error& error) {
    fail(path.string(), "{}", error.what());
  }
}

void save_npy(const Tensor& values, const std::filesystem::path& path) {
  const auto type =
      std::ranges::find_if(types(), [&](const auto& row) { return row.second == values.dtype(); });
  if (type == types().end())
    fail(path.string(), "NumPy has no {}; cast it to float32", to_string(values.dtype()));
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': (",
                                   size_of(values.dtype()) == 1 ? '|' : '<', type->first);
  for (const int64_t size : values.shape()) header += fmt::format("{},", size);
  header += ")}";
  // The values start at a multiple of 64 bytes.
  header.append(63 - (10 + header.size()) % 64, ' ') += '\n';
  std::string content(kMagic);
  content += {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  const auto elements = values.read_bytes();
  (content += header).append(reinterpret_cast<const char*>(elements.data()), elements.size());
  write_file(path, content);
}

}  // namespace stepgrad
