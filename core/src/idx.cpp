#include <algorithm>
#include <map>

#include <stepgrad/core/idx.hpp>

#include "core/fail.hpp"
#include "core/input_file.hpp"
#include "core/tensor_impl.hpp"

namespace stepgrad {

// Two zero bytes, a type, a rank, the sizes as 32-bit numbers, then the values; all big-endian.
Tensor load_idx(const std::filesystem::path& path) {
  static const std::map<uint8_t, DType> types = {{0x08, DType::UInt8},   {0x09, DType::Int8},
                                                 {0x0B, DType::Int16},   {0x0C, DType::Int32},
                                                 {0x0D, DType::Float32}, {0x0E, DType::Float64}};
  const std::string name = path.string();
  std::string content = detail::read_unpacked(path);
  const auto byte = [&](size_t at) {
    if (at >= content.size()) detail::fail(name, "the file is truncated within its IDX header");
    return static_cast<uint8_t>(content[at]);
  };
  if (byte(0) != 0 || byte(1) != 0 || !types.contains(byte(2))) {
    detail::fail(name, "this is not an IDX file: it starts with {:02x} {:02x} {:02x}", byte(0),
                 byte(1), byte(2));
  }
  const DType dtype = types.at(byte(2));
  const size_t element = size_of(dtype);
  Shape shape(byte(3));
  size_t at = 4;
  auto promised = static_cast<double>(element);
  for (int64_t& size : shape) {
    for (int i = 0; i < 4; ++i) size = size << 8 | byte(at++);
    promised *= static_cast<double>(size);
  }
  const std::span values(content.begin() + static_cast<ptrdiff_t>(at), content.end());
  if (promised != static_cast<double>(values.size())) {
    detail::fail(name, "the file is {}: shape {} needs {:.0f} bytes of values, and it has {}",
                 promised > static_cast<double>(values.size()) ? "truncated" : "too long",
                 to_string(shape), promised, values.size());
  }
  for (size_t i = 0; element > 1 && i < values.size(); i += element) {
    std::ranges::reverse(values.subspan(i, element));
  }
  return from_bytes(std::as_bytes(values), shape, dtype);
}

}  // namespace stepgrad
