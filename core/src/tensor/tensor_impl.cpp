#include "core/tensor_impl.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/fail.hpp"

namespace stepgrad::detail {
namespace {

constexpr int64_t kMostElements = int64_t{1} << 40;

Tensor make(const Shape& shape, Shape strides, DType dtype, std::shared_ptr<Storage> storage) {
  auto made = std::make_shared<TensorImpl>();
  made->shape = shape;
  made->strides = std::move(strides);
  made->numel = numel(shape);
  made->dtype = dtype;
  made->storage = std::move(storage);
  return TensorImpl::wrap(std::move(made));
}

Buffer copy_of(const Buffer& buffer, const Tensor& owner) {
  const size_t size = owner.numel() * size_of(owner.dtype());
  Buffer copy = allocate(size);
  std::memcpy(copy.get(), buffer.get(), size);
  return copy;
}

// Needs the storage's lock.
void force(Storage& storage) {
  if (storage.buffer) return;
  storage.buffer = impl(storage.deferred->compute()).storage->buffer;
  if (!storage.deferred->persistent()) storage.deferred.reset();
}

}  // namespace

TensorImpl& TensorImpl::of(const Tensor& tensor) {
  if (!tensor.impl_) fail("Tensor", "the handle is undefined, so it has no shape or values");
  return *tensor.impl_;
}

Tensor TensorImpl::wrap(std::shared_ptr<TensorImpl> impl) {
  Tensor tensor;
  tensor.impl_ = std::move(impl);
  return tensor;
}

int64_t numel(const Shape& shape) {
  int64_t count = 1;
  bool none = false;
  for (const int64_t size : shape) {
    if (size < 0) fail("Tensor", "shape {} has a negative size", to_string(shape));
    if (size > kMostElements / count) fail("Tensor", "shape {} is too large", to_string(shape));
    count *= std::max<int64_t>(size, 1);
    none |= size == 0;
  }
  return none ? 0 : count;
}

int64_t extent(const Shape& shape, int begin, int end) {
  return std::accumulate(shape.begin() + begin, shape.begin() + end, int64_t{1}, std::multiplies());
}

int wrap_axis(std::string_view op, int axis, int rank) {
  if (axis < -rank || axis >= rank) fail(op, "a tensor of rank {} has no axis {}", rank, axis);
  return axis < 0 ? axis + rank : axis;
}

Shape along_axis(int rank, int axis, int64_t size) {
  Shape shape(rank, 1);
  shape[axis] = size;
  return shape;
}

std::string dtype_and_shape(DType dtype, const Shape& shape) {
  return fmt::format("{} {}", to_string(dtype), to_string(shape));
}

std::string dtype_and_shape(const Tensor& tensor) {
  return tensor.defined() ? dtype_and_shape(tensor.dtype(), tensor.shape()) : "undefined";
}

Order row_major(int rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order innermost(int axis, int rank) {
  Order order = row_major(rank);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return order;
}

Order inverse_of(const Order& order) {
  Order inverse(order.size());
  for (int i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

Shape strides_for(const Shape& shape, const Order& order) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride *= std::max<int64_t>(shape[*axis], 1);
  }
  return strides;
}

Order order_of(const Tensor& tensor) {
  const TensorImpl& self = impl(tensor);
  Order order = row_major(tensor.rank());
  // An axis of size 1 shares its stride with the next one outside it.
  std::ranges::sort(order, {}, [&](int axis) {
    return std::tuple(-self.strides[axis], self.shape[axis] <= 1, axis);
  });
  return order;
}

bool has_order(const Tensor& tensor, const Order& order) {
  const TensorImpl& self = impl(tensor);
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (self.shape[*axis] > 1 && self.strides[*axis] != stride) return self.numel == 0;
    stride *= self.shape[*axis];
  }
  return true;
}

Tensor empty(const Shape& shape, DType dtype, const Order& order) {
  auto storage = std::make_shared<Storage>();
  storage->buffer = allocate(numel(shape) * size_of(dtype));
  return make(shape, strides_for(shape, order), dtype, std::move(storage));
}

Tensor empty(const Shape& shape, DType dtype) {
  return empty(shape, dtype, row_major(static_cast<int>(shape.size())));
}

Tensor empty_like(const Tensor& tensor, DType dtype) {
  return empty(tensor.shape(), dtype, order_of(tensor));
}

Tensor deferred_tensor(const Shape& shape, const Order& order,
                       std::shared_ptr<const Deferred> deferred) {
  auto storage = std::make_shared<Storage>();
  storage->deferred = std::move(deferred);
  return make(shape, strides_for(shape, order), DType::Float32, std::move(storage));
}

Tensor alias(const Tensor& tensor) {
  const TensorImpl& self = impl(tensor);
  Tensor same = make(self.shape, self.strides, self.dtype, self.storage);
  impl(same).view = self.view;
  return same;
}

Tensor view(const Tensor& tensor, const Shape& shape, const Shape& strides) {
  Tensor viewed = make(shape, strides, tensor.dtype(), impl(tensor).storage);
  impl(viewed).view = true;
  return viewed;
}

Tensor snapshot(const Tensor& tensor) {
  const TensorImpl& self = impl(tensor);
  auto storage = std::make_shared<Storage>();
  const std::lock_guard lock(self.storage->mutex);
  // Forcing here keeps one description from holding a long line of others.
  force(*self.storage);
  const Buffer& buffer = self.storage->buffer;
  storage->buffer = self.storage->writers > 0 ? copy_of(buffer, tensor) : buffer;
  return make(self.shape, self.strides, self.dtype, std::move(storage));
}

void rebind(const Tensor& tensor, const Tensor& content) {
  const Tensor values = snapshot(content);
  TensorImpl bound = impl(values);
  bound.generation = impl(tensor).generation + 1;
  bound.is_parameter = true;
  bound.shard = impl(tensor).shard;
  impl(tensor) = std::move(bound);
}

std::shared_ptr<const Deferred> deferred_of(const Tensor& tensor) {
  const TensorImpl& self = impl(tensor);
  if (self.view) return nullptr;
  const std::lock_guard lock(self.storage->mutex);
  return self.storage->deferred;
}

const std::byte* bytes(const Tensor& tensor) {
  Storage& storage = *impl(tensor).storage;
  const std::lock_guard lock(storage.mutex);
  force(storage);
  return storage.buffer.get();
}

std::byte* mutable_bytes(const Tensor& tensor) {
  Storage& storage = *impl(tensor).storage;
  const std::lock_guard lock(storage.mutex);
  force(storage);
  storage.deferred.reset();
  if (storage.buffer.use_count() > 1) storage.buffer = copy_of(storage.buffer, tensor);
  ++storage.version;
  return storage.buffer.get();
}

ReadGuard& read_guard() {
  thread_local ReadGuard guard = nullptr;
  return guard;
}

}  // namespace stepgrad::detail
