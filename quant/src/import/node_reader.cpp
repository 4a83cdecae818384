#include "import/node_reader.hpp"

#include <algorithm>
#include <numeric>

#include "core/file_limits.hpp"

namespace stepgrad::quant::importing {

using namespace detail;

namespace {

template <class T>
std::vector<T> listed(const Tensor& x, Text name) {
  if (varies(x)) refuse("its {} must be constant, but depends on the model's input", name);
  expect_at_most(x.numel(), limits::kOnnxListLength, "numbers in one list");
  // The cast counts towards the limit on work, so it is made for any dtype.
  return cast(x, dtype_of<T>()).template to_vector<T>();
}

}  // namespace

const Tensor& NodeReader::operator[](size_t place) const {
  if (!optional(place).defined()) refuse("its input {} is missing", place + 1);
  return in[place];
}

const FileAttribute& NodeReader::attribute(Text name) const {
  static const FileAttribute none;
  const auto found = node.attributes.find(name);
  return found != node.attributes.end() ? found->second : none;
}

int64_t NodeReader::integer(Text name, int64_t absent) const {
  return attribute(name).integers.empty() ? absent : attribute(name).integers[0];
}

float NodeReader::real(Text name, float absent) const {
  return attribute(name).reals.empty() ? absent : attribute(name).reals[0];
}

Text NodeReader::text(Text name, Text absent) const {
  return attribute(name).text.empty() ? absent : attribute(name).text;
}

Shape NodeReader::integers(size_t place, Text name) const {
  return optional(place).defined() ? listed<int64_t>(in[place], name) : attribute(name).integers;
}

std::vector<float> NodeReader::reals(size_t place, Text name) const {
  return optional(place).defined() ? listed<float>(in[place], name) : attribute(name).reals;
}

std::vector<int> NodeReader::axes(size_t place, int rank) const {
  std::vector<int> list;
  for (const int64_t axis : integers(place, "axes")) {
    if (std::ranges::count(list, wrapped(axis, rank)) > 0) refuse("axis {} is named twice", axis);
    list.push_back(wrapped(axis, rank));
  }
  return list;
}

int NodeReader::wrapped(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) refuse("a tensor of rank {} has no axis {}", rank, axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Tensor as_dtype(const Tensor& x, DType dtype) { return x.dtype() == dtype ? x : cast(x, dtype); }

Tensor counting(int64_t count) {
  Tensor numbers = expand(zeros({}, DType::Int64), {count});
  const Elements<int64_t> elements = numbers.write<int64_t>();
  std::iota(elements.begin(), elements.end(), 0);
  return numbers;
}

Tensor padded(const Tensor& x, const Shape& amounts, PadOptions options) {
  Shape pairs;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Pair ends = {amounts[axis], amounts[x.rank() + axis]};
    if (!pairs.empty() || ends != Pair(0)) pairs.insert(pairs.begin(), {ends.h, ends.w});
  }
  return pairs.empty() ? x : pad(x, pairs, options);
}

}  // namespace stepgrad::quant::importing
