#include "import/tensors.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>

#include "core/dtype_table.hpp"
#include "core/file_limits.hpp"
#include "core/input_file.hpp"
#include "core/kernels/layout.hpp"
#include "onnx/writer.hpp"

namespace stepgrad::quant::importing {

using namespace detail;
namespace fs = std::filesystem;

namespace {

DType stored_dtype(int64_t type) {
  for (const DTypeRow& row : dtype_table()) {
    if (onnx::type_code(row.dtype) == type && !(row.floating && row.size == 1)) return row.dtype;
  }
  refuse(
      "element type {} is not supported, only floats of 16 bits or more, signed integers of 8 "
      "bits or more, uint8 and bool",
      type);
}

int64_t byte_count(const Shape& shape, DType dtype) {
  expect_at_most(shape.size(), limits::kAxes, "axes");
  const int64_t count = numel(shape);
  expect_at_most(count, limits::kTensorBytes / static_cast<int64_t>(size_of(dtype)), "elements");
  return count * static_cast<int64_t>(size_of(dtype));
}

Tensor read_inline(const FileTensor& stored, DType dtype) {
  // Each integer stands for one element; those of float16 hold its bits.
  std::string narrowed;
  for (const int64_t& integer : stored.integers)
    narrowed.append(reinterpret_cast<const char*>(&integer), size_of(dtype));
  const Text bytes = !stored.raw.empty() ? stored.raw : narrowed.empty() ? stored.reals : narrowed;
  if (std::ssize(bytes) != byte_count(stored.shape, dtype))
    refuse("its {} bytes do not make {} {}", bytes.size(), to_string(dtype),
           to_string(stored.shape));
  return from_bytes(std::as_bytes(std::span(bytes)), stored.shape, dtype);
}

int64_t external_number(const FileTensor& stored, Text key, int64_t absent) {
  const auto found = stored.external.find(key);
  if (found == stored.external.end()) return absent;
  const std::string digits(found->second);
  int64_t number = -1;
  const char* const end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, number).ptr != end || number < 0)
    refuse("the {} of its external data is \"{}\"", key, printable(digits));
  return number;
}

bool lies_in(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

}  // namespace

DType computed_dtype(int64_t type) {
  const DType dtype = stored_dtype(type);
  return row_of(dtype).floating ? DType::Float32 : dtype;
}

Tensor TensorReader::read(const FileTensor& stored, const std::string& parameter_name) try {
  Tensor& known = known_[&stored];
  if (known.defined()) return known;
  const DType dtype = stored_dtype(stored.type);
  const Tensor values =
      stored.external.empty() ? read_inline(stored, dtype) : read_external(stored, dtype);
  if (dtype == DType::Bool) {
    for (std::byte& flag : values.write_bytes()) flag = std::min(flag, std::byte{1});
  }
  known = kernels::cast(values, computed_dtype(stored.type));
  builder_.add_stored(known, parameter_name);
  return known;
} catch (const Error& error) {
  refuse("tensor \"{}\": {}", printable(stored.name), error.what());
}

// A download cache links a model and its data into one other folder, which is the model's too.
fs::path TensorReader::resolved(Text location) const {
  const auto leads_out = [&](Text remedy) {
    refuse("its external data \"{}\" lies outside the model's folder; {}", printable(location),
           remedy);
  };
  const fs::path relative = location;
  if (relative.is_absolute() || location.find('\0') != Text::npos ||
      std::ranges::count(relative, fs::path("..")) > 0)
    leads_out("save the model again with its data beside it");
  std::error_code failed;
  const fs::path folder = fs::canonical(fs::absolute(model_, failed).parent_path(), failed);
  fs::path file = fs::canonical(folder / relative, failed);
  if (failed || folder.empty() || !fs::is_regular_file(file, failed)) {
    refuse("its external data \"{}\" is missing; put that file beside the model, under that name",
           printable(location));
  }
  if (!lies_in(file, folder) && file.parent_path() != fs::canonical(model_, failed).parent_path())
    leads_out("it is a link, so copy the model and its data into one folder, as `cp -L` does");
  return file;
}

Tensor TensorReader::read_external(const FileTensor& stored, DType dtype) {
  const Text location = stored.external.contains("location") ? stored.external.at("location") : "";
  const fs::path file = resolved(location);
  const int64_t size = size_of_file(file).value_or(0);
  const int64_t count = byte_count(stored.shape, dtype);
  const int64_t offset = external_number(stored, "offset", 0);
  if (const int64_t length = external_number(stored, "length", count); length != count)
    refuse("its {} bytes do not make {}", length, dtype_and_shape(dtype, stored.shape));
  // Tensors that overlap would let a small file fill any memory.
  bytes_taken_[file] += count;
  if (offset > size - count || bytes_taken_[file] > size) {
    refuse("its external data \"{}\" is cut short or of another model; export or download it again",
           printable(location));
  }
  Tensor values = empty(stored.shape, dtype);
  if (!std::ifstream(file, std::ios::binary).seekg(offset).read(mutable_data<char>(values), count))
    refuse("its external data \"{}\" cannot be read", printable(location));
  return values;
}

}  // namespace stepgrad::quant::importing
