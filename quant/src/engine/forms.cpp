#include "engine/forms.hpp"

#include <cstring>
#include <utility>

#include "autograd/coded.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad::quant {

using namespace detail;
using Frame = Program::Frame;

namespace {

int64_t bytes_of(const Tensor& x) { return x.numel() * static_cast<int64_t>(size_of(x.dtype())); }

// The codes behind a value, if the arena can hold them in its place.
std::shared_ptr<const Coded> simply_coded(const Tensor& x) {
  auto coded = Coded::of(x);
  return coded && coded->has_one_step() && coded->grid.format.is_integer() ? coded : nullptr;
}

}  // namespace

Block Emitter::add_block(const Tensor& layout, std::optional<kernels::Lattice> lattice) {
  return {program_.add_buffer(bytes_of(layout)), layout, lattice};
}

Block Emitter::run(const Pending& chain) {
  const Block source = floats(chain.source, chain.layer);
  const Block residual = chain.residual.buffer < 0 ? Block() : floats(chain.residual, chain.layer);
  Fused fused;
  fused.source = source.layout;
  fused.order = chain.order;
  fused.scale = chain.scale;
  fused.shift = chain.shift;
  fused.stages = chain.stages;
  const std::optional<kernels::Lattice>& lattice = chain.stages.lattice;
  const DType dtype = lattice ? Format{lattice->encoding}.dtype() : DType::Float32;
  Block result = add_block(empty(fused.shape(), dtype, chain.order), lattice);
  const bool in_float = !chain.over_sums && !chain.source.lattice && !lattice;
  program_.add_step(
      {{chain.layer, chain.name, in_float},
       {source.buffer, residual.buffer, result.buffer},
       [planned = fused.chain(), owned = Tensors{chain.scale, chain.shift}, from = source.buffer,
        added = residual.buffer, to = result.buffer](Frame& frame) {
         kernels::Chain stages = planned;
         stages.source = frame.at(from);
         stages.residual = frame.at(added);
         kernels::chain_forward(stages, frame.at(to));
       }});
  return result;
}

Block Emitter::block_of(int value) {
  Form& form = forms[value];
  if (form.block) return *form.block;
  if (form.pending) return form.block.emplace(run(*form.pending));

  const auto coded = simply_coded(examples_[value]);
  const bool as_codes = coded && form.fixed_grid;
  const Block block = as_codes ? add_block(coded->codes, kernels::Lattices(coded->grid)[0])
                               : add_block(empty_like(examples_[value], examples_[value].dtype()));
  program_.add_step(
      {{},
       {block.buffer},
       [value, as_codes, to = block.buffer, order = order_of(block.layout)](Frame& frame) {
         const Tensor& held = frame.tensors[value];
         const Tensor x = kernels::to_order(as_codes ? Coded::of(held)->codes : held, order);
         std::memcpy(frame.at(to), bytes(x), bytes_of(x));
       },
       {tensor_use(value)}});
  return form.block.emplace(block);
}

Block Emitter::floats(const Block& block, const std::string& layer) {
  if (!block.lattice) return block;
  Block result = add_block(empty_like(block.layout));
  program_.add_step({{layer, "dequantize"},
                     {block.buffer, result.buffer},
                     [lattice = *block.lattice, count = block.layout.numel(), from = block.buffer,
                      to = result.buffer](Frame& frame) {
                       kernels::dequantize(lattice, frame.at<std::byte>(from), count, frame.at(to));
                     }});
  return result;
}

Block Emitter::arranged(const Block& block, const Shape& shape, const Order& order, int into) {
  const auto copied = [&](const Block& from, const Order& wanted, int target) {
    const Tensor layout = empty(from.layout.shape(), from.layout.dtype(), wanted);
    Block result =
        target < 0 ? add_block(layout, from.lattice) : Block{target, layout, from.lattice};
    const int64_t same_bytes = has_order(from.layout, wanted) ? bytes_of(layout) : -1;
    program_.add_step(
        {{},
         {from.buffer, result.buffer},
         [sizes = layout.shape(), element = size_of(layout.dtype()), source = from.buffer,
          source_strides = impl(from.layout).strides, to = result.buffer,
          strides = impl(layout).strides, same_bytes](Frame& frame) {
           if (same_bytes >= 0)
             return void(std::memcpy(frame.at(to), frame.at(source), same_bytes));
           kernels::copy_strided(sizes, element, frame.at<std::byte>(source), source_strides,
                                 frame.at<std::byte>(to), strides);
         }});
    return result;
  };
  Block result = block;
  if (block.layout.shape() != shape) {
    const Tensor reshaped = kernels::reshape(block.layout, shape);
    if (impl(reshaped).storage != impl(block.layout).storage)
      result = copied(block, row_major(block.layout.rank()), -1);
    result.layout = reshaped;
  }
  return into < 0 && has_order(result.layout, order) ? result : copied(result, order, into);
}

void Emitter::need_tensor(int value) {
  if (std::exchange(forms[value].in_tensor, true)) return;
  const Tensor& example = examples_[value];
  const Block block = arranged(block_of(value), example.shape(), order_of(example));
  const std::optional<Grid> grid =
      block.lattice ? std::optional(Coded::of(example)->grid) : std::nullopt;
  program_.add_step({{},
                     {block.buffer},
                     [value, grid, from = block.buffer, shape = example.shape(),
                      dtype = block.layout.dtype(), order = order_of(example)](Frame& frame) {
                       const Tensor x = empty(shape, dtype, order);
                       std::memcpy(mutable_bytes(x), frame.at(from), bytes_of(x));
                       frame.tensors[value] = grid ? Coded::tensor(x, *grid) : x;
                     },
                     {tensor_use(value)}});
}

std::pair<int, int64_t> Emitter::tensor_use(int value) const {
  return {value, bytes_of(examples_[value])};
}

}  // namespace stepgrad::quant
