#include <cfloat>
#include <cmath>
#include <list>

#include <stepgrad/autograd/function.hpp>
#include <stepgrad/autograd/tape.hpp>
#include <stepgrad/core/random.hpp>

#include "autograd/op.hpp"

namespace stepgrad {

using namespace detail;

namespace {

// Puts a leaf's values and gradient back, however the check ends.
struct Borrowed {
  explicit Borrowed(Tensor borrowed)
      : leaf(std::move(borrowed)), values(snapshot(leaf)), grad(leaf.grad()) {
    leaf.set_grad({});
  }
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed() {
    impl(leaf).storage->buffer = impl(values).storage->buffer;
    impl(leaf).grad = grad;
  }

  Tensor leaf;
  Tensor values;
  Tensor grad;
};

struct Difference {
  double slope = 0;
  double noise = 0;  // What rounding the outputs to float32 may have added to the slope.
};

Difference central_difference(const std::function<Tensor()>& compute, Tensor& leaf, int64_t index,
                              float epsilon, const std::vector<float>& weights) {
  const NoGrad unrecorded;
  const float middle = leaf.read<float>()[index];
  const auto output_at = [&](float value) {
    leaf.write<float>()[index] = value;
    return compute().to_vector();
  };
  const float high = middle + epsilon;
  const float low = middle - epsilon;
  const std::vector<float> above = output_at(high);
  const std::vector<float> below = output_at(low);
  leaf.write<float>()[index] = middle;
  Difference difference;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (above.at(i) == below.at(i)) continue;
    const double weight = weights[i] / (static_cast<double>(high) - low);
    difference.slope += weight * (static_cast<double>(above[i]) - below[i]);
    difference.noise += std::abs(weight * above[i]) * FLT_EPSILON;
  }
  return difference;
}

}  // namespace

void check_gradients(const std::function<Tensor()>& compute, const Tensors& leaves,
                     const GradientCheckOptions& options) {
  constexpr std::string_view kOp = "check_gradients";
  if (leaves.empty()) fail(kOp, "there are no tensors to check");
  for (size_t which = 0; which < leaves.size(); ++which) {
    if (!leaves[which].requires_grad() || impl(leaves[which]).node) {
      fail(kOp, "tensor {} is not a leaf that requires a gradient", which);
    }
  }
  const std::list<Borrowed> borrowed(leaves.begin(), leaves.end());

  const Tensor output = compute();
  const Tensor upstream = Generator(options.seed).normal(output.shape());
  backward(output, upstream);
  const std::vector<float> weights = upstream.to_vector();

  for (size_t which = 0; which < leaves.size(); ++which) {
    Tensor leaf = leaves[which];
    const auto claimed = (leaf.grad().defined() ? leaf.grad() : zeros(leaf.shape())).to_vector();
    std::vector<Difference> measured;
    double largest = 0;
    for (int64_t i = 0; i < leaf.numel(); ++i) {
      measured.push_back(central_difference(compute, leaf, i, options.eps, weights));
      largest = std::max(largest, std::abs(measured.back().slope));
    }
    for (int64_t i = 0; i < leaf.numel(); ++i) {
      const double allowed = options.tolerance * largest + 4 * measured[i].noise + 1e-6;
      const double error = std::abs(claimed[i] - measured[i].slope);
      if (!std::isfinite(error) || error > allowed) {
        fail(kOp,
             "for element {} of tensor {} with shape {}, backward gives {:.6g} and finite "
             "differences give {:.6g}",
             i, which, to_string(leaf.shape()), claimed[i], measured[i].slope);
      }
    }
  }
}

}  // namespace stepgrad
