#include "engine/execute.hpp"

#include <algorithm>
#include <cstring>

#include "core/kernels/gate.hpp"
#include "core/kernels/layout.hpp"
#include "core/kernels/look_up.hpp"
#include "core/kernels/pooling.hpp"
#include "core/parallel.hpp"
#include "core/poison.hpp"

namespace stepgrad::quant {

using namespace detail;
using Place = PlanBuffer::Place;

namespace {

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
    for (const Stretch& stretch : program_.stretches) {
      const auto steps = [&] {
        for (; index_ < stretch.end; ++index_) next_step();
      };
      stretch.in_team ? with_team(steps) : steps();
    }
  }

 private:
  const Step& step() const { return plan_.steps[index_]; }

  void next_step() {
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

  template <class T = float>
  T* memory(int id) const {
    const PlanBuffer& buffer = plan_.buffers[id];
    return reinterpret_cast<T*>(buffer.place == Place::External
                                    ? externals_[buffer.id] + first_ * buffer.bytes()
                                    : arena_.get() + buffer.block.at * times_);
  }
  template <class T = float>
  const T* source() const {
    return memory<T>(step().inputs[0]);
  }
  // None if the step has no such input.
  kernels::Numbers elements(size_t input) const {
    if (input >= step().inputs.size()) return {};
    const std::optional<kernels::Lattice>& lattice = program_.lattices[step().inputs[input]];
    const float* at = memory(step().inputs[input]);
    return lattice ? kernels::Numbers(at, *lattice) : at;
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
    if (buffer.place == Place::Tensor && buffer.block.last_step == index_) tensors_[buffer.id] = {};
  }

  void run(const Product& product) const {
    const int64_t images = plan_.products.at(step().nodes[0]).sizes.images * times_;
    program_.kernels[index_]->run({source<std::byte>(), images, result(), elements(1)},
                                  product.epilogue);
  }

  void run(const Map& map) const {
    const Shape shape = widened(map.layout.shape);
    kernels::chain_forward(
        kernels::Chain::over(map.epilogue, shape, map.layout.order, elements(0), elements(1)),
        result());
  }

  void run(const Gate& gate) const {
    const Shape shape = widened(gate.layout.shape);
    const auto chain =
        kernels::Chain::over(gate.epilogue, shape, gate.layout.order, elements(0), {});
    kernels::gate_forward({chain, shape[0], elements(1)}, result());
  }

  void run(const Pool& pool) const {
    const Shape shape = widened(pool.shape);
    const kernels::Numbers x = elements(0);
    if (pool.kind == Pool::Kind::Totals) {
      return kernels::average_codes(x.lattice, source<std::byte>(), shape[0], shape[2] * shape[3],
                                    shape[1], result());
    }
    const kernels::Windows windows = *plan_.analysis.ops[step().nodes[0]]->windows(shape);
    if (plan_.buffers[step().output].grid)
      return kernels::max_pool_codes(shape, x, windows, memory<std::byte>(step().output));
    const auto pooling =
        pool.kind == Pool::Kind::Maximum ? kernels::Pooling::Max : kernels::Pooling::Average;
    kernels::pool(pooling, shape, x, windows, result());
  }

  void run(const Table& table) const {
    kernels::look_up(table.codes, source<uint8_t>(), plan_.buffers[step().output].elements * times_,
                     memory<uint8_t>(step().output));
  }

  void run(const Move& move) {
    const PlanBuffer& from = plan_.buffers[step().inputs[0]];
    const PlanBuffer& to = plan_.buffers[step().output];
    if (from.place == Place::Tensor) {
      const Tensor& value =
          (plan_.constants[from.id].defined() ? plan_.constants : tensors_)[from.id];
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
    if (to_tensor) tensors_[to.id] = from.grid ? Coded::tensor(x, *from.grid) : x;
  }

  void run(const Call& /*call*/) {
    const Graph::Node& node = plan_.analysis.graph.nodes[step().nodes[0]];
    const Tensor y = plan_.analysis.run(step().nodes[0], plan_.constants, tensors_);
    const ValueType& type = plan_.inferred.types[node.output];
    if (y.dtype() != type.dtype() || y.shape() != widened(type.shape())) {
      fail(node.op, "its result is {}, and was {} for other values; a graph needs fixed sizes",
           dtype_and_shape(y), dtype_and_shape(type.dtype(), widened(type.shape())));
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
