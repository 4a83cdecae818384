#include "engine/execute.hpp"

#include <algorithm>
#include <cstring>

#include "core/kernels/chain.hpp"
#include "core/kernels/layout.hpp"
#include "core/kernels/pooling.hpp"
#include "core/parallel.hpp"
#include "core/poison.hpp"

namespace stepgrad::quant {

using namespace detail;
using Place = PlanBuffer::Place;

namespace {

// The mean of each channel of channels-last codes, adding their values in the op's own order.
template <class Code>
void average_values(const kernels::Lattice& lattice, const Shape& shape, const Code* codes,
                    float* means) {
  const int64_t channels = shape[1];
  const int64_t pixels = shape[2] * shape[3];
  for (int64_t image = 0; image < shape[0]; ++image, means += channels) {
    std::fill_n(means, channels, 0.0F);
    for (int64_t pixel = 0; pixel < pixels; ++pixel, codes += channels) {
      for (int64_t c = 0; c < channels; ++c) {
        means[c] +=
            (static_cast<float>(codes[c]) - lattice.zero_point) * lattice.step + lattice.offset;
      }
    }
    for (int64_t c = 0; c < channels; ++c) means[c] /= static_cast<float>(pixels);
  }
}

class Run {
 public:
  Run(const Program& program, int64_t first, int64_t times, std::span<std::byte* const> externals)
      : program_(program),
        plan_(*program.plan),
        first_(first),
        times_(times),
        externals_(externals),
        arena_(allocate(plan_.arena_bytes * times)),
        tensors_(plan_.constants.size()) {}

  void all_steps() {
    // Under AddressSanitizer, a step may touch only the buffers that it has named.
    poison(arena_.get(), plan_.arena_bytes * times_);
    for (index_ = 0; index_ < plan_.steps.size(); ++index_) {
      const std::string* path =
          step().nodes.empty() ? nullptr : plan_.analysis.paths[step().nodes[0]].get();
      // Sharing the path without owning it keeps threads off its reference count.
      const PathScope scope(LayerPath(LayerPath(), path));
      mark(unpoison);
      std::visit([this](const auto& work) { this->run(work); }, step().work);
      mark(poison);
      for (const int input : step().inputs) release(input);
      release(step().output);
    }
  }

 private:
  const Step& step() const { return plan_.steps[index_]; }

  template <class T = float>
  T* memory(int id) const {
    const PlanBuffer& buffer = plan_.buffers[id];
    return reinterpret_cast<T*>(buffer.place == Place::External
                                    ? externals_[buffer.at] + first_ * buffer.bytes()
                                    : arena_.get() + buffer.at * times_);
  }
  template <class T = float>
  const T* source() const {
    return memory<T>(step().inputs[0]);
  }
  const float* residual() const {
    return step().inputs.size() > 1 ? memory(step().inputs[1]) : nullptr;
  }
  float* result() const { return memory(step().output); }
  Shape widened(Shape shape) const {
    if (times_ != 1) shape[0] *= times_;
    return shape;
  }

  void mark(void (*how)(const void*, size_t)) const {
    if (!kAddressSanitizer) return;
    for (const int id : step().buffers()) {
      if (plan_.buffers[id].place == Place::Arena)
        how(memory(id), plan_.buffers[id].bytes() * times_);
    }
  }
  void release(int id) {
    const PlanBuffer& buffer = plan_.buffers[id];
    if (buffer.place == Place::Tensor && buffer.last_step == index_) tensors_[buffer.at] = {};
  }

  void run(const Product& product) const {
    const int64_t images = plan_.products.at(step().nodes[0]).sizes.images * times_;
    float* sums = step().scratch == kNone ? result() : memory(step().scratch);
    program_.kernels[index_]->run({source<std::byte>(), images, sums, residual(), result()},
                                  product.epilogue);
  }

  void run(const Map& map) const {
    const Shape shape = widened(map.layout.shape);
    kernels::chain_forward(
        kernels::Chain::over(map.epilogue, shape, map.layout.order, source(), residual()),
        result());
  }

  void run(const Dequantize& codes) const {
    kernels::dequantize(codes.lattice, source<std::byte>(),
                        plan_.buffers[step().output].elements * times_, result());
  }

  void run(const Pool& pool) const {
    const Shape shape = widened(pool.shape);
    if (pool.on_totals) {
      kernels::average_codes(pool.lattice, source<std::byte>(), shape[0], shape[2] * shape[3],
                             shape[1], result());
    } else if (pool.lattice.encoding == Encoding::Unsigned) {
      average_values(pool.lattice, shape, source<uint8_t>(), result());
    } else {
      average_values(pool.lattice, shape, source<int8_t>(), result());
    }
  }

  void run(const Table& table) const {
    const auto* codes = source<uint8_t>();
    auto* results = memory<uint8_t>(step().output);
    parallel_for(
        plan_.buffers[step().output].elements * times_, 1, [&](int64_t begin, int64_t end) {
          std::transform(codes + begin, codes + end, results + begin,
                         [entries = table.codes.data()](uint8_t code) { return entries[code]; });
        });
  }

  void run(const Move& move) {
    const PlanBuffer& from = plan_.buffers[step().inputs[0]];
    const PlanBuffer& to = plan_.buffers[step().output];
    if (from.place == Place::Tensor) {
      const Tensor& value =
          (plan_.constants[from.at].defined() ? plan_.constants : tensors_)[from.at];
      const Tensor x = kernels::to_order(to.grid ? Coded::of(value)->codes : value, move.to);
      std::memcpy(result(), bytes(x), to.bytes() * times_);
      return;
    }
    const bool to_tensor = to.place == Place::Tensor;
    const Tensor x = to_tensor ? empty(widened(move.from.shape), from.dtype, move.to) : Tensor();
    std::byte* out = to_tensor ? mutable_bytes(x) : memory<std::byte>(step().output);
    if (move.from.order == move.to) {
      std::memcpy(out, source(), from.bytes() * times_);
    } else {
      const Shape shape = widened(move.from.shape);
      kernels::copy_strided(shape, size_of(from.dtype), source<std::byte>(),
                            strides_for(shape, move.from.order), out, strides_for(shape, move.to));
    }
    if (to_tensor) tensors_[to.at] = from.grid ? Coded::tensor(x, *from.grid) : x;
  }

  void run(const Call& /*call*/) {
    const Graph::Node& node = plan_.analysis.graph.nodes[step().nodes[0]];
    const Tensor y = plan_.analysis.run(step().nodes[0], plan_.constants, tensors_);
    const ValueType& type = plan_.inferred.types[node.output];
    if (y.dtype() != type.dtype() || y.shape() != widened(type.shape())) {
      fail(node.op,
           "its result is {} {}, and was {} {} for other values; a graph needs fixed sizes",
           to_string(y.dtype()), to_string(y.shape()), to_string(type.dtype()),
           to_string(widened(type.shape())));
    }
    tensors_[node.output] = y;
  }

  const Program& program_;
  const Plan& plan_;
  int64_t first_;
  int64_t times_;
  std::span<std::byte* const> externals_;
  Buffer arena_;
  Tensors tensors_;  // By value.
  size_t index_ = 0;
};

}  // namespace

void execute(const Program& program, int64_t first, int64_t times,
             std::span<std::byte* const> externals) {
  Run(program, first, times, externals).all_steps();
}

}  // namespace stepgrad::quant
