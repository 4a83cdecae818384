#include "io/stored_tensor.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/file_limits.hpp"
#include "core/tensor_impl.hpp"

namespace stepgrad::detail {

static_assert(std::endian::native == std::endian::little, "files are read and written as they are");

void expect_storable(const std::string& what, const Shape& shape, DType dtype) {
  if (std::ssize(shape) > limits::kAxes) {
    throw Error(
        fmt::format("{} has {} axes, and the limit is {}", what, shape.size(), limits::kAxes));
  }
  const auto element = static_cast<int64_t>(size_of(dtype));
  const bool none = std::ranges::count(shape, 0) > 0;
  const int64_t most = none ? limits::kEmptyExtent : limits::kTensorBytes / element;
  int64_t room = most;
  for (const int64_t size : shape) room /= std::max<int64_t>(size, 1);
  if (room == 0) {
    throw Error(fmt::format("{} of shape {} is too large: the limit is {}", what, to_string(shape),
                            none ? fmt::format("{} for the other axes of an empty tensor", most)
                                 : fmt::format("{} GiB", limits::kTensorBytes >> 30)));
  }
}

int64_t stored_bytes(const std::string& what, const Shape& shape, DType dtype) {
  expect_storable(what, shape, dtype);
  return numel(shape) * static_cast<int64_t>(size_of(dtype));
}

Tensor read_tensor(Input& input, const std::string& what, const Shape& shape, DType dtype,
                   std::endian order) {
  const int64_t count = stored_bytes(what, shape, dtype);
  const std::string subject = fmt::format("{} of shape {}", what, to_string(shape));
  input.expect(count, subject);
  Tensor values = empty(shape, dtype);
  const std::span raw(mutable_data<char>(values), count);
  if (input.read(raw) < raw.size()) throw Error("the file is truncated within " + subject);

  const size_t element = size_of(dtype);
  if (order == std::endian::big && element > 1) {
    for (size_t i = 0; i < raw.size(); i += element) std::reverse(&raw[i], &raw[i] + element);
  }
  if (dtype == DType::Bool) {
    for (char& flag : raw) flag = flag != 0 ? 1 : 0;
  }
  return values;
}

}  // namespace stepgrad::detail
