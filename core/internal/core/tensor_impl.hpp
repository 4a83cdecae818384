#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <stepgrad/core/tensor.hpp>

#include "core/pool.hpp"

namespace stepgrad {
struct UpdateRule;
}

namespace stepgrad::detail {

struct Node;
class UpdateGuard;

/// Every tensor is dense; its Order lists the axes from the outermost in memory to the innermost.
using Order = std::vector<int>;

/// A value that is described but not yet computed.
class Deferred {
 public:
  virtual ~Deferred() = default;
  /// The values, in the order of the tensor that holds this.
  virtual Tensor compute() const = 0;
  /// Whether the description stays after computing, because later ops choose their arithmetic by
  /// it.
  virtual bool persistent() const = 0;
};

/// The memory behind a tensor and its views. The buffer is copied on write while shared.
struct Storage {
  std::mutex mutex;
  Buffer buffer;
  std::shared_ptr<const Deferred> deferred;
  std::atomic<uint64_t> version = 0;
  std::atomic<int> writers = 0;  ///< Open write accessors; while there is one, nothing shares.
};

/// Marks a tensor as the part, from `begin` along `axis`, of one that is divided among the ranks.
struct Shard {
  int axis;
  int64_t begin;
  int64_t whole;
};

struct TensorImpl {
  Shape shape;
  Shape strides;
  int64_t numel = 0;
  DType dtype = DType::Float32;
  std::shared_ptr<Storage> storage;
  bool view = false;  ///< Arranged differently from what the storage's Deferred describes.
  std::optional<Shard> shard;

  // What autograd keeps in a tensor; core only carries it.
  bool requires_grad = false;
  bool is_parameter = false;
  Tensor grad;
  std::shared_ptr<Node> node;
  Tensor as_image;  ///< For the result of conv1d, the [N, C, 1, L] that it is a view of.
  std::shared_ptr<const UpdateRule> update_rule;
  std::weak_ptr<UpdateGuard> update_guard;
  int generation = 0;  ///< Counts the passes that made optimizers of this parameter stale.

  static TensorImpl& of(const Tensor& tensor);
  static Tensor wrap(std::shared_ptr<TensorImpl> impl);
};

inline TensorImpl& impl(const Tensor& tensor) { return TensorImpl::of(tensor); }

/// The number of elements; throws if a size is negative or the product is beyond any memory.
int64_t numel(const Shape& shape);
/// The product of the sizes of axes [begin, end).
int64_t extent(const Shape& shape, int begin, int end);
/// An axis in [0, rank) from one that may count from the end.
int wrap_axis(std::string_view op, int axis, int rank);
/// A shape of ones but for `size` at `axis`, in which a vector broadcasts along that axis.
Shape along_axis(int rank, int axis, int64_t size);

/// Such as "float32 [2, 3]", for messages.
std::string dtype_and_shape(DType dtype, const Shape& shape);
/// The same, or "undefined".
std::string dtype_and_shape(const Tensor& tensor);

Order row_major(int rank);
/// Row-major but with `axis` innermost; for axis 1 of an image, channels-last.
Order innermost(int axis, int rank);
/// The permutation that undoes `order`.
Order inverse_of(const Order& order);
Shape strides_for(const Shape& shape, const Order& order);
Order order_of(const Tensor& tensor);
bool has_order(const Tensor& tensor, const Order& order);

Tensor empty(const Shape& shape, DType dtype, const Order& order);
Tensor empty(const Shape& shape, DType dtype = DType::Float32);
Tensor empty_like(const Tensor& tensor, DType dtype = DType::Float32);
Tensor deferred_tensor(const Shape& shape, const Order& order,
                       std::shared_ptr<const Deferred> deferred);
/// The same storage and arrangement without autograd's fields.
Tensor alias(const Tensor& tensor);
/// The same storage under another shape and dense strides.
Tensor view(const Tensor& tensor, const Shape& shape, const Shape& strides);
/// The present values, unaffected by later writes; nothing is copied until one happens.
Tensor snapshot(const Tensor& tensor);
/// Gives a parameter, under all its handles, the shape, dtype and values of `content`.
void rebind(const Tensor& tensor, const Tensor& content);

std::shared_ptr<const Deferred> deferred_of(const Tensor& tensor);

/// The memory in the tensor's own order, computed now if it was deferred.
const std::byte* bytes(const Tensor& tensor);
/// The same for writing: it bumps the version and unshares the buffer.
std::byte* mutable_bytes(const Tensor& tensor);

/// Typed `bytes`; null for an undefined tensor.
template <class T = float>
const T* data(const Tensor& tensor) {
  return tensor.defined() ? reinterpret_cast<const T*>(bytes(tensor)) : nullptr;
}
template <class T = float>
T* mutable_data(const Tensor& tensor) {
  return tensor.defined() ? reinterpret_cast<T*>(mutable_bytes(tensor)) : nullptr;
}

/// A copy of a float vector; empty for an undefined tensor.
inline std::vector<float> floats_of(const Tensor& vector) {
  return {data(vector), data(vector) + (vector.defined() ? vector.numel() : 0)};
}

/// Called before the calling thread reads a tensor through the public accessors, if set.
using ReadGuard = void (*)(const Tensor&);
ReadGuard& read_guard();

}  // namespace stepgrad::detail
