#pragma once

#include <tuple>

#include "autograd/graph.hpp"

// What makers of graphs other than `trace` share with it.
namespace stepgrad::detail {

/// Stands between `apply` and the ops' work.
class Recorder {
 public:
  virtual ~Recorder() = default;
  /// Gives the result of `op` on `inputs`, which `compute` would really work out.
  virtual Tensor record(const std::shared_ptr<const Op>& op, const Tensors& inputs,
                        const std::function<Tensor()>& compute) = 0;
};

/// While it lives, the calling thread's ops go to `recorder`, or just run if that is null.
class RecorderScope {
 public:
  explicit RecorderScope(Recorder* recorder);
  RecorderScope(const RecorderScope&) = delete;
  RecorderScope& operator=(const RecorderScope&) = delete;
  ~RecorderScope();

 private:
  Recorder* previous_;
};

/// Handles with the same key hold the same value, so `detach` needs no node. Another tensor may get
/// the key once the storage is gone, unless a weak pointer keeps its address taken.
using ValueKey = std::tuple<const Storage*, uint64_t, Shape, Shape, bool>;
ValueKey key_of(const Tensor& x);

/// The batch sizes whose graphs are compared, far enough apart that batch / 2 differs too.
inline constexpr int64_t kBatch = 2;
inline constexpr int64_t kOtherBatch = 5;

/// One graph from those of two batch sizes; throws if they differ in more than shapes.
Graph for_any_batch(Graph graph, const Graph& other);

/// Whether both are undefined, or have the same dtype, shape and bytes.
bool same_values(const Tensor& a, const Tensor& b);

}  // namespace stepgrad::detail
