#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ostream>

#include "core/dtype_table.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad {
namespace {

constexpr int64_t kAbridgeAbove = 200;
constexpr int64_t kEdge = 3;

// Lays out the values of a row-major tensor. The first pass finds the widest, the second aligns.
struct Printer {
  const Tensor& tensor;
  size_t width = 0;
  std::string text = {};

  void value(int64_t index) {
    const detail::DTypeRow& row = detail::row_of(tensor.dtype());
    const double number = row.load(detail::bytes(tensor) + index * row.size);
    std::string cell = row.floating ? fmt::format("{:.5g}", number) : fmt::format("{:.0f}", number);
    if (row.dtype == DType::Int64) cell = std::to_string(detail::data<int64_t>(tensor)[index]);
    if (row.dtype == DType::Bool) cell = number != 0 ? "true" : "false";
    width = std::max(width, cell.size());
    text += fmt::format("{:>{}}", cell, width);
  }

  void block(int axis, int64_t first) {
    if (axis == tensor.rank()) return value(first);
    const int below = tensor.rank() - axis - 1;
    const std::string gap =
        below == 0 ? ", " : "," + std::string(below, '\n') + std::string(axis + 1, ' ');
    const int64_t size = tensor.size(axis);
    const int64_t stride = detail::extent(tensor.shape(), axis + 1, tensor.rank());
    text += '[';
    for (int64_t i = 0; i < size; ++i) {
      if (i > 0) text += gap;
      if (i == kEdge && size > 2 * kEdge && tensor.numel() > kAbridgeAbove) {
        text += "..." + gap;
        i = size - kEdge;
      }
      block(axis + 1, first + i * stride);
    }
    text += ']';
  }
};

}  // namespace

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "undefined";
  const Tensor values = detail::kernels::to_row_major(tensor);
  Printer printer{values};
  printer.block(0, 0);
  printer.text.clear();
  printer.block(0, 0);
  return printer.text + " " + detail::dtype_and_shape(tensor);
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  return stream << to_string(tensor);
}

}  // namespace stepgrad
