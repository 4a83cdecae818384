// A magic string, a version, the header's length, the header as a Python dict, then the values.
#include <stepgrad/core/npy.hpp>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <map>

#include <stepgrad/core/files.hpp>

#include "core/fail.hpp"
#include "core/file_limits.hpp"
#include "core/kernels/layout.hpp"
#include "core/naming_file.hpp"
#include "io/npy_array.hpp"
#include "io/stored_tensor.hpp"

namespace stepgrad {

using namespace detail;

namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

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

Header parse_npy_header(std::string text) {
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
  if (text.find("'descr':[") != text.npos) {
    throw UnsupportedType(
        "its descr is a record of fields; save each field as an array of its own");
  }
  Header header{between("'descr':'", "'"), order == "True", {}};

  std::string sizes = between("'shape':(", ")");
  std::erase(sizes, 'L');  // Python 2's long integers.
  for (std::string_view rest = sizes; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find(','));
    int64_t& size = header.shape.emplace_back();
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), size);
    if (error != std::errc() || end != word.data() + word.size() || size < 0) {
      throw Error("its shape is no list of sizes");
    }
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
  }
  return header;
}

// From unsigned integers that were read as the signed ones of their size.
Tensor widened(const Tensor& stored) {
  const size_t element = size_of(stored.dtype());
  Tensor wide = zeros(stored.shape(), DType::Int64);
  const std::byte* from = bytes(stored);
  for (int64_t& value : std::span(mutable_data<int64_t>(wide), wide.numel())) {
    std::memcpy(&value, from, element);
    from += element;
    if (value < 0) throw Error("it holds a uint64 that is too large for int64");
  }
  return wide;
}

std::string_view remedy_for(std::string_view type) {
  if (type.starts_with('O')) {
    return "; it holds pickled Python objects, so save numbers of one shape and dtype instead";
  }
  return type.starts_with('U') || type.starts_with('S') ? "; it holds text, not numbers" : "";
}

Tensor decode(const Header& header, Input& input) {
  std::string type = header.descr.substr(header.descr.find_first_of("<>|=") == 0 ? 1 : 0);
  const bool widens = type == "u2" || type == "u4" || type == "u8";
  if (widens) type[0] = 'i';
  if (!types().contains(type)) {
    throw UnsupportedType(
        fmt::format("its dtype '{:.20}' is not supported{}", header.descr, remedy_for(type)));
  }
  Shape shape = header.shape;
  if (header.fortran_order) std::ranges::reverse(shape);
  Tensor stored = read_tensor(input, "the array", shape, types().at(type),
                              header.descr[0] == '>' ? std::endian::big : std::endian::little);
  if (!input.ends()) {
    throw Error(fmt::format("the file is too long for its shape {}", to_string(header.shape)));
  }
  if (widens) stored = widened(stored);
  if (!header.fortran_order) return stored;
  Order axes = row_major(stored.rank());
  std::ranges::reverse(axes);
  return kernels::to_row_major(kernels::permute(stored, axes));
}

}  // namespace

Tensor detail::read_npy(Input& input) {
  if (input.up_to(kMagic.size()) != kMagic) throw Error("this is not a .npy file");
  const int version = static_cast<uint8_t>(input.take(2, "its header")[0]);
  if (version < 1 || version > 3)
    throw Error(fmt::format("it has .npy version {}, not 1, 2 or 3", version));
  const uint64_t length = little_endian(input.take(version == 1 ? 2 : 4, "its header"));
  if (length > limits::kNpyHeaderBytes) {
    throw Error(fmt::format("its header has {} bytes, and the limit is {}", length,
                            limits::kNpyHeaderBytes));
  }
  return decode(parse_npy_header(input.take(length, "its header")), input);
}

std::string detail::npy_bytes(const Tensor& values) {
  const auto type =
      std::ranges::find_if(types(), [&](const auto& row) { return row.second == values.dtype(); });
  if (type == types().end())
    throw Error(fmt::format("NumPy has no {}; cast it to float32", to_string(values.dtype())));
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': (",
                                   size_of(values.dtype()) == 1 ? '|' : '<', type->first);
  for (const int64_t size : values.shape()) header += fmt::format("{},", size);
  header += ")}";
  // The values start at a multiple of 64 bytes.
  const size_t preamble = kMagic.size() + 4;  // With the version and the header's length.
  while ((preamble + header.size() + 1) % 64 != 0) header += ' ';
  header += '\n';
  std::string content(kMagic);
  content += {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  const auto elements = values.read_bytes();
  content += header;
  content.append(reinterpret_cast<const char*>(elements.data()), elements.size());
  return content;
}

Tensor load_npy(const std::filesystem::path& path) {
  return naming_file(path, [&] {
    UnpackedFile file(path);
    return read_npy(file);
  });
}

void save_npy(const Tensor& values, const std::filesystem::path& path) {
  write_file(path, naming_file(path, [&] { return npy_bytes(values); }));
}

}  // namespace stepgrad
