#include <stepgrad/core/idx.hpp>

#include <map>

#include "core/fail.hpp"
#include "core/naming_file.hpp"
#include "io/stored_tensor.hpp"

namespace stepgrad {

using namespace detail;

namespace {

// Two zero bytes, a type, a rank, the sizes as 32-bit numbers, then the values; all big-endian.
Tensor read_idx(Input& input) {
  static const std::map<uint8_t, DType> types = {{0x08, DType::UInt8},   {0x09, DType::Int8},
                                                 {0x0B, DType::Int16},   {0x0C, DType::Int32},
                                                 {0x0D, DType::Float32}, {0x0E, DType::Float64}};
  const auto byte = [&] { return static_cast<uint8_t>(input.take(1, "its IDX header")[0]); };
  const uint8_t start[] = {byte(), byte(), byte(), byte()};
  if (start[0] != 0 || start[1] != 0 || !types.contains(start[2])) {
    throw Error(fmt::format("this is not an IDX file: it starts with {:02x} {:02x} {:02x}",
                            start[0], start[1], start[2]));
  }
  Shape shape(start[3]);
  for (int64_t& size : shape) {
    for (int i = 0; i < 4; ++i) size = size << 8 | byte();
  }
  Tensor values = read_tensor(input, "the array", shape, types.at(start[2]), std::endian::big);
  if (!input.ends()) throw Error("the file is too long for its shape " + to_string(shape));
  return values;
}

}  // namespace

Tensor load_idx(const std::filesystem::path& path) {
  return naming_file(path, [&] {
    UnpackedFile file(path);
    return read_idx(file);
  });
}

}  // namespace stepgrad
