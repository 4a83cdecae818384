#include "fit/moments.hpp"

#include <algorithm>
#include <cmath>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>
#include <stepgrad/core/random.hpp>

#include "core/kernels/layout.hpp"
#include "core/parallel.hpp"
#include "fit/matrices.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

// The floats in all blocks of one weight, and in the patches or outputs that are multiplied at
// once.
constexpr int64_t kMostMoments = int64_t{1} << 25;
constexpr int64_t kChunkElements = int64_t{1} << 22;
// More patches than this say little that is new, so only a random share of them is taken.
constexpr int64_t kPatchesPerColumn = 32;
constexpr int64_t kFewestPatches = 20000;

Tensor outer_sums(const Tensor& a, const Tensor& b) { return matmul(transpose(a, 1, 2), b); }

Tensor row_sums(const Tensor& rows) { return sum(rows, 1, {.keepdim = true}); }

class Sums {
 public:
  Sums(const QuantizedWeight& weight, const ProductSizes& sizes) : total_{.sizes = sizes} {
    const Shape shape = as_matrices(weight.weight, sizes).shape();
    groups_ = shape[0];
    columns_ = shape[2];
    chunk_ = std::max<int64_t>(kChunkElements / (groups_ * std::max(shape[1], columns_)), 16);
    const int64_t widest = std::max<int64_t>(kMostMoments / (groups_ * columns_), 1);
    const int64_t width = ceil_div(columns_, ceil_div(columns_, widest));
    for (int64_t begin = 0; begin < columns_; begin += width) {
      const int64_t size = std::min(width, columns_ - begin);
      const Tensor none = zeros({groups_, shape[1], size});
      total_.blocks.push_back({begin, zeros({groups_, size, size}), none, none});
    }
    for (const Shift& shift : weight.shifts) parts_.push_back({shift});
  }

  int64_t columns() const { return columns_; }
  int64_t chunk() const { return chunk_; }

  // Small calls are gathered first, as each product costs a pass over the blocks.
  void add(size_t shift, const Tensor& x, const Tensor& e, const Tensor& signs) {
    Part& part = parts_[shift];
    part.signs.push_back(signs);
    part.x.push_back(x);
    part.e.push_back(e);
    part.waiting += x.size(1);
    if (part.waiting >= chunk()) flush(part);
  }

  Moments finish() && {
    for (Part& part : parts_) flush(part);
    for (const Part& part : parts_) {
      if (part.count == 0 || !part.shift.state.defined()) continue;
      const Tensor x = part.x_sum / part.count;
      const Tensor e = part.e_sum / part.count;
      accumulate(x, -part.x_sum, -part.e_sum, zeros(e.shape()));
      const double share = static_cast<double>(part.count) / static_cast<double>(total_.patches);
      total_.means.push_back({part.shift, share, x + part.x_origin, e + part.e_origin});
    }
    for (Moments::Block& block : total_.blocks) {
      block.inputs = block.inputs / total_.patches;
      block.errors = block.errors / total_.patches;
      block.chance = block.chance / total_.patches;
    }
    return std::move(total_);
  }

 private:
  // The patches with one shift. They are taken from a first guess of their mean, so that floats
  // can hold what is left once the true mean is taken out.
  struct Part {
    Shift shift;
    Tensors x = {};
    Tensors e = {};
    Tensors signs = {};
    int64_t waiting = 0;
    int64_t count = 0;
    Tensor x_origin = {};
    Tensor e_origin = {};
    Tensor x_sum = zeros({});
    Tensor e_sum = zeros({});
  };

  void flush(Part& part) {
    if (part.waiting == 0) return;
    Tensor x = concat(std::exchange(part.x, {}), 1);
    Tensor e = concat(std::exchange(part.e, {}), 1);
    if (part.shift.state.defined()) {
      if (part.count == 0) {
        part.x_origin = row_sums(x) / part.waiting;
        part.e_origin = row_sums(e) / part.waiting;
      }
      e = e - part.e_origin;
      x = x - part.x_origin;
      part.x_sum = part.x_sum + row_sums(x);
      part.e_sum = part.e_sum + row_sums(e);
    }
    accumulate(x, x, e, e * concat(std::exchange(part.signs, {}), 1));
    part.count += part.waiting;
    total_.patches += std::exchange(part.waiting, 0);
  }

  // Adds the outer products of each of the others with `right`.
  void accumulate(const Tensor& right, const Tensor& x, const Tensor& e, const Tensor& signed_e) {
    for (Moments::Block& block : total_.blocks) {
      const Tensor own = block.columns_of(right);
      block.inputs = block.inputs + outer_sums(block.columns_of(x), own);
      block.errors = block.errors + outer_sums(e, own);
      block.chance = block.chance + outer_sums(signed_e, own);
    }
  }

  Moments total_;
  int64_t groups_;
  int64_t columns_;
  int64_t chunk_;  // The patches that are multiplied at once.
  std::vector<Part> parts_;
};

// One of each `spacing` neighbours, at random, since a fixed stride might follow the image's width.
Shape sampled_places(int64_t count, int64_t spacing, Generator& random) {
  const Tensor draws = random.uniform({ceil_div(count, spacing)});
  Shape places;
  for (const float draw : draws.read<float>()) {
    const int64_t first = std::ssize(places) * spacing;
    const int64_t choices = std::min(spacing, count - first);
    places.push_back(first + static_cast<int64_t>(double{draw} * static_cast<double>(choices)));
  }
  return places;
}

Tensor no_errors(const ProductSizes& sizes) {
  const int rank = static_cast<int>(sizes.output.size());
  return kernels::broadcast_to(zeros({}), sizes.output, innermost(sizes.channel_axis, rank));
}

// For each patch of a call, that of its sample; [1, patches, 1].
Tensor random_signs(const ProductSizes& sizes, Generator& random) {
  const int64_t samples = sizes.output.size() > 1 ? sizes.output[0] : 1;
  const Tensor signs = where(random.uniform({samples, 1}) < 0.5, -1.0, 1.0);
  return reshape(expand(signs, {samples, patch_count(sizes) / samples}), {1, -1, 1});
}

}  // namespace

Tensor Moments::Block::columns_of(const Tensor& all) const {
  return inputs.size(1) == all.size(2) ? all : slice(all, 2, begin, begin + inputs.size(1));
}

Moments measure_moments(const QuantizedWeight& weight, std::span<const Replay> in_float,
                        std::span<const Replay> quantized) {
  int64_t available = 0;
  const ProductSizes* any = nullptr;
  for (size_t index = 0; index < in_float.size(); ++index) {
    for (const WeightUse& use : weight.uses[index]) {
      available += patch_count(use.sizes);
      any = &use.sizes;
    }
  }
  if (available == 0) return {};
  Sums sums(weight, *any);
  const int64_t enough = std::max(kPatchesPerColumn * sums.columns(), kFewestPatches);
  const int64_t spacing = std::max<int64_t>(available / enough, 1);
  Generator random;
  for (size_t index = 0; index < in_float.size(); ++index) {
    Replay reference = in_float[index];
    std::optional<Replay> actual;
    if (!quantized.empty()) actual = quantized[index];
    for (const WeightUse& use : weight.uses[index]) {
      Replay& source = actual ? *actual : reference;
      source.run_to(use.call);
      const Tensor x = source[source.recording().calls[use.call].inputs[0]];
      const Tensor e = actual ? reference.result_of(use.call) - actual->result_of(use.call)
                              : no_errors(use.sizes);
      const Tensor signs = random_signs(use.sizes, random);
      const Shape places = sampled_places(patch_count(use.sizes), spacing, random);
      for (int64_t first = 0; first < std::ssize(places); first += sums.chunk()) {
        const auto some =
            std::span(places).subspan(first, std::min(sums.chunk(), std::ssize(places) - first));
        sums.add(use.shift, patches_at(x, use.sizes, some), outputs_at(e, use.sizes, some),
                 kernels::take(signs, 1, some));
      }
    }
  }
  return std::move(sums).finish();
}

}  // namespace stepgrad::quant
