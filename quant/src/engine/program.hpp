#pragma once

#include <functional>
#include <vector>

#include <stepgrad/quant/model.hpp>

#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "core/tensor_impl.hpp"

namespace stepgrad::quant {

/// The steps that run a graph at one batch size, and the place of every buffer in one arena.
class Program {
 public:
  /// The state of one run.
  struct Frame {
    std::vector<std::byte*> buffers;
    Tensors tensors;  ///< The results of ops that run outside the arena, by value.

    template <class T = float>
    T* at(int buffer) const {
      return buffer < 0 ? nullptr : reinterpret_cast<T*>(buffers[buffer]);
    }
  };

  struct Step {
    KernelInfo info;
    std::vector<int> buffers;  ///< All that it reads or writes; negative ones are ignored.
    std::function<void(Frame&)> run;
    std::vector<std::pair<int, int64_t>> tensors = {};  ///< Likewise values, with their bytes.
  };

  /// A buffer in the arena.
  int add_buffer(int64_t bytes);
  /// A buffer that the caller brings: first the inputs, then the outputs, row-major.
  int add_external();
  void add_step(Step step) { steps_.push_back({std::move(step)}); }
  /// Places the buffers, so that those never needed at the same time share memory.
  void finish();

  void run(std::span<std::byte* const> externals) const;

  /// The steps that compute; those that only move values are left out.
  std::vector<KernelInfo> kernels() const;
  int64_t peak_bytes() const { return arena_bytes_ + most_tensor_bytes_; }

  std::vector<Shape> output_shapes;

 private:
  struct Block {
    int64_t bytes = 0;
    int64_t offset = 0;
    size_t first_step = SIZE_MAX;
    size_t last_step = 0;

    /// In whole cache lines.
    int64_t room() const { return detail::ceil_div(bytes, 64) * 64; }
  };
  struct Scheduled {
    Step step;
    detail::LayerPath path = nullptr;
    std::vector<int> expiring = {};
  };
  void place_buffers();
  void pack(std::vector<Block*> waiting, int64_t start);
  void schedule_releases();

  std::vector<Block> blocks_;
  std::vector<int> externals_;
  std::vector<Scheduled> steps_;
  size_t values_ = 0;
  int64_t arena_bytes_ = 0;
  int64_t most_tensor_bytes_ = 0;
};

}  // namespace stepgrad::quant
