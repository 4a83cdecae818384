#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <stepgrad/core/dtype.hpp>

namespace stepgrad {

namespace detail {
struct TensorImpl;
}

/// The sizes of a tensor's axes.
using Shape = std::vector<int64_t>;

/// A span over a tensor's elements in row-major order that keeps them alive.
template <class T>
class Elements : public std::span<T> {
 public:
  Elements(std::shared_ptr<void> owner, size_t count)
      : std::span<T>(static_cast<T*>(owner.get()), count), owner_(std::move(owner)) {}

 private:
  std::shared_ptr<void> owner_;
};

/// A shared handle to an array of numbers: copies refer to the same tensor, and `const` binds
/// only the handle.
class Tensor {
 public:
  /// A handle to nothing, which stands for an absent operand such as a bias.
  Tensor() = default;

  /// Whether the handle refers to a tensor.
  bool defined() const { return impl_ != nullptr; }
  /// Whether both handles refer to the same tensor.
  bool is(const Tensor& other) const { return impl_ == other.impl_; }

  /// The sizes of all axes.
  const Shape& shape() const;
  /// The number of axes.
  int rank() const { return static_cast<int>(shape().size()); }
  /// The size of one axis; negative axes count from the end.
  int64_t size(int axis) const;
  /// The number of elements.
  int64_t numel() const;
  /// The type of the elements.
  DType dtype() const;

  /// The elements for reading; T must match the dtype.
  template <class T>
  Elements<const T> read() const {
    return {open_for_reading(dtype_of<T>()), static_cast<size_t>(numel())};
  }
  /// The elements for writing; changes are complete when the accessor goes out of scope.
  template <class T>
  Elements<T> write() const {
    return {open_for_writing(dtype_of<T>()), static_cast<size_t>(numel())};
  }
  /// The raw bytes of the elements, for any dtype.
  Elements<const std::byte> read_bytes() const;
  /// The raw bytes of the elements for writing, for any dtype.
  Elements<std::byte> write_bytes() const;
  /// A copy of the elements in row-major order; T must match the dtype.
  template <class T = float>
  std::vector<T> to_vector() const {
    const Elements<const T> elements = read<T>();
    return std::vector<T>(elements.begin(), elements.end());
  }
  /// The value of a tensor of one element; T must match the dtype.
  template <class T = float>
  T item() const {
    expect_one_element();
    return read<T>()[0];
  }
  /// Overwrites the elements with those of a `source` of the same shape, converting the dtype.
  void copy_from(const Tensor& source) const;

  /// Whether `backward` computes gradients for or through this tensor.
  bool requires_grad() const;
  /// Makes a float32 tensor a trainable leaf, or freezes it.
  Tensor set_requires_grad(bool wanted = true) const;
  /// The gradient accumulated in a leaf, undefined until `backward` reaches it.
  Tensor grad() const;
  /// Replaces the accumulated gradient; an undefined tensor clears it.
  void set_grad(const Tensor& grad) const;

 private:
  friend struct detail::TensorImpl;
  std::shared_ptr<void> open_for_reading(DType expected) const;
  std::shared_ptr<void> open_for_writing(DType expected) const;
  void expect_one_element() const;

  std::shared_ptr<detail::TensorImpl> impl_;
};

/// A list of tensors.
using Tensors = std::vector<Tensor>;

/// A tensor filled with one value.
Tensor full(const Shape& shape, double value, DType dtype = DType::Float32);
/// A tensor of zeros.
Tensor zeros(const Shape& shape, DType dtype = DType::Float32);
/// A tensor of ones.
Tensor ones(const Shape& shape, DType dtype = DType::Float32);
/// The vector 0, 1, ..., count - 1.
Tensor arange(int64_t count, DType dtype = DType::Float32);
/// A tensor copied from raw bytes in row-major order.
Tensor from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype);

/// A tensor of the given shape copied from values in row-major order.
template <class T = float>
Tensor tensor(const std::vector<T>& values, const Shape& shape) {
  if constexpr (std::is_same_v<T, bool>) {
    const std::vector<uint8_t> flags(values.begin(), values.end());
    return from_bytes(std::as_bytes(std::span(flags)), shape, DType::Bool);
  } else {
    return from_bytes(std::as_bytes(std::span(values)), shape, dtype_of<T>());
  }
}
/// A vector copied from values.
template <class T = float>
Tensor tensor(const std::vector<T>& values) {
  return tensor(values, {static_cast<int64_t>(values.size())});
}

/// A shape as "[2, 3]".
std::string to_string(const Shape& shape);
/// The values in nested brackets with long axes abridged, then the dtype and shape.
std::string to_string(const Tensor& tensor);
/// Prints `to_string(tensor)`.
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace stepgrad
