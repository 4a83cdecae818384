#include <stepgrad/core/tensor.hpp>

#include <algorithm>

#include "core/dtype_table.hpp"
#include "core/fail.hpp"
#include "core/kernels/layout.hpp"
#include "core/tensor_impl.hpp"

namespace stepgrad {

using namespace detail;

namespace {

void expect_dtype(std::string_view op, const Tensor& tensor, DType expected) {
  if (tensor.dtype() != expected) {
    fail(op, "the tensor holds {}, not {}", to_string(tensor.dtype()), to_string(expected));
  }
}

void overwrite(const Tensor& target, const Tensor& source) {
  const Tensor values = snapshot(source);
  kernels::copy_strided(target.shape(), size_of(target.dtype()), bytes(values),
                        impl(values).strides, mutable_bytes(target), impl(target).strides);
}

}  // namespace

const Shape& Tensor::shape() const { return impl(*this).shape; }

int64_t Tensor::size(int axis) const { return shape()[wrap_axis("size", axis, rank())]; }

int64_t Tensor::numel() const { return impl(*this).numel; }

DType Tensor::dtype() const { return impl(*this).dtype; }

std::shared_ptr<void> Tensor::open_for_reading(DType expected) const {
  expect_dtype("read", *this, expected);
  if (read_guard() != nullptr) read_guard()(*this);
  return impl(snapshot(kernels::to_row_major(*this))).storage->buffer;
}

std::shared_ptr<void> Tensor::open_for_writing(DType expected) const {
  expect_dtype("write", *this, expected);
  if (read_guard() != nullptr) read_guard()(*this);
  if (has_order(*this, row_major(rank()))) {
    std::byte* memory = mutable_bytes(*this);
    const std::shared_ptr<Storage>& storage = impl_->storage;
    ++storage->writers;
    return {memory, [storage](void*) {
              --storage->writers;
              ++storage->version;
            }};
  }
  // Memory in another order is written through a row-major draft.
  const Tensor draft = kernels::to_row_major(*this);
  return {mutable_bytes(draft),
          [draft, target = alias(*this)](void*) { overwrite(target, draft); }};
}

Elements<const std::byte> Tensor::read_bytes() const {
  return {open_for_reading(dtype()), numel() * size_of(dtype())};
}

Elements<std::byte> Tensor::write_bytes() const {
  return {open_for_writing(dtype()), numel() * size_of(dtype())};
}

void Tensor::expect_one_element() const {
  if (numel() != 1) fail("item", "a tensor of shape {} is not one value", to_string(shape()));
}

void Tensor::copy_from(const Tensor& source) const {
  if (source.shape() != shape()) {
    fail("copy_from", "source has shape {}, target {}", to_string(source.shape()),
         to_string(shape()));
  }
  if (read_guard() != nullptr) {
    read_guard()(source);
    read_guard()(*this);
  }
  overwrite(*this, kernels::cast(source, dtype()));
}

bool Tensor::requires_grad() const { return impl(*this).requires_grad; }

Tensor Tensor::set_requires_grad(bool wanted) const {
  if (wanted) expect_dtype("set_requires_grad", *this, DType::Float32);
  if (impl(*this).node) {
    fail("set_requires_grad", "the tensor is the result of an op; detach it first");
  }
  // A leaf stands alone: no later op may look through it to how it was computed.
  if (deferred_of(*this)) impl_->storage = impl(snapshot(*this)).storage;
  impl_->requires_grad = wanted;
  if (!wanted) impl_->grad = {};
  return *this;
}

Tensor Tensor::grad() const { return impl(*this).grad; }

void Tensor::set_grad(const Tensor& grad) const {
  if (grad.defined()) {
    expect_dtype("set_grad", grad, DType::Float32);
    if (grad.shape() != shape()) {
      fail("set_grad", "gradient has shape {}, tensor {}", to_string(grad.shape()),
           to_string(shape()));
    }
  }
  impl(*this).grad = grad.defined() ? snapshot(grad) : grad;
}

Tensor full(const Shape& shape, double value, DType dtype) {
  Tensor filled = empty(shape, dtype);
  std::byte element[8];
  row_of(dtype).store(value, element);
  kernels::copy_strided({filled.numel()}, size_of(dtype), element, {0}, mutable_bytes(filled), {1});
  return filled;
}

Tensor zeros(const Shape& shape, DType dtype) { return full(shape, 0, dtype); }

Tensor ones(const Shape& shape, DType dtype) { return full(shape, 1, dtype); }

Tensor arange(int64_t count, DType dtype) {
  const Tensor numbers = empty({count}, DType::Int64);
  auto* out = mutable_data<int64_t>(numbers);
  for (int64_t i = 0; i < count; ++i) out[i] = i;
  return kernels::cast(numbers, dtype);
}

Tensor from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype) {
  if (bytes.size() != numel(shape) * size_of(dtype)) {
    fail("tensor", "shape {} needs {} values, but {} are given", to_string(shape), numel(shape),
         bytes.size() / size_of(dtype));
  }
  Tensor copied = empty(shape, dtype);
  std::byte* out = mutable_bytes(copied);
  if (dtype == DType::Bool) {
    std::ranges::transform(bytes, out,
                           [](std::byte flag) { return std::byte{flag != std::byte{}}; });
  } else {
    std::ranges::copy(bytes, out);
  }
  return copied;
}

}  // namespace stepgrad
