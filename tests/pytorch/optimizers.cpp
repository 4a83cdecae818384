#include <cmath>

#include "cases.hpp"

namespace stepgrad {
namespace {

using namespace optim;

template <class Kind, class Options>
Kind with_group(Kind optimizer, const Tensor& parameter, Options options) {
  optimizer.add_group({parameter}, options);
  return optimizer;
}

// The norm, then the gradients after clipping, as one vector.
Tensor clipped(double limit, const Tensor& a, const Tensor& b) {
  const Tensors parameters = {zeros(a.shape()), zeros(b.shape())};
  parameters[0].set_grad(a);
  parameters[1].set_grad(b);
  const double norm = clip_grad_norm(parameters, limit);
  return concat({full({1}, norm), flatten(parameters[0].grad()), flatten(parameters[1].grad())});
}

TEST_CASE("SGD") {
  TORCH_OPTIMIZER("optim.SGD([r(2,3,7), r(1)])", SGD({a, b}));
  TORCH_OPTIMIZER("optim.SGD([r(2,3,7), r(1)], 0.1, weight_decay=0.2)", SGD({a, b}, {0.1, 0, 0.2}));
  TORCH_OPTIMIZER("optim.SGD([r(2,3,7), r(1)], 0.1, 0.9)", SGD({a, b}, {0.1, 0.9}));
  TORCH_OPTIMIZER("optim.SGD([r(2,3,7), r(1)], 0.1, 0.8, 0, 0.2, True)",
                  SGD({a, b}, {0.1, 0.8, 0.2, true}));
  TORCH_OPTIMIZER(
      "optim.SGD([{'params': r(2,3,7)}, {'params': r(1), 'lr': 0.3, 'momentum': 0}], 0.1, 0.9)",
      with_group(SGD({a}, {0.1, 0.9}), b, SGDOptions{0.3}));
}

TEST_CASE("Adam and AdamW") {
  TORCH_OPTIMIZER("optim.Adam([r(2,3,7), r(1)])", Adam({a, b}));
  TORCH_OPTIMIZER("optim.Adam([r(2,3,7), r(1)], 0.1, (0.7, 0.9), 0.1, 0.2)",
                  Adam({a, b}, {0.1, 0.7, 0.9, 0.1, 0.2}));
  TORCH_OPTIMIZER("optim.Adam([r(2,3,7), r(1)], 0.1, (0., 0.5))", Adam({a, b}, {0.1, 0, 0.5}));
  TORCH_OPTIMIZER("optim.AdamW([r(2,3,7), r(1)], 0.1)", AdamW({a, b}, {0.1}));
  TORCH_OPTIMIZER("optim.AdamW([r(2,3,7), r(1)], 0.1, (0.7, 0.9), 0.1, 0.2)",
                  AdamW({a, b}, {0.1, 0.7, 0.9, 0.1, 0.2}));
  TORCH_OPTIMIZER(
      "optim.AdamW([{'params': r(2,3,7)}, {'params': r(1), 'lr': 0.3, 'weight_decay': 0}])",
      with_group(AdamW({a}), b, AdamWOptions{.lr = 0.3, .weight_decay = 0}));
}

TEST_CASE("schedules") {
  TORCH_SCHEDULE("StepLR(sgd(), 3), 10", step_decay(sgd, {3}));
  TORCH_SCHEDULE("StepLR(sgd(), 1, 0.5), 5", step_decay(sgd, {1, 0.5}));
  TORCH_SCHEDULE("LinearLR(sgd(), total_iters=4), 7", warmup(sgd, {4}));
  TORCH_SCHEDULE("LinearLR(sgd(), 0.01, total_iters=1), 3", warmup(sgd, {1, 0.01}));
  TORCH_SCHEDULE("CosineAnnealingLR(sgd(), 9), 10", cosine(sgd, {9}));
  TORCH_SCHEDULE("CosineAnnealingLR(sgd(), 5, 0.02), 6", cosine(sgd, {5, 0.02}));
  TORCH_SCHEDULE("warmed_cosine(3, 0.1, 10), 11",
                 cosine(sgd, {.total_steps = 10, .warmup = {3, 0.1}}));
  TORCH_SCHEDULE("OneCycleLR(sgd(), 0.3, 13), 13", one_cycle(sgd, {0.3, 13}));
  TORCH_SCHEDULE("OneCycleLR(sgd(), 0.3, 2), 2", one_cycle(sgd, {0.3, 2}));
  TORCH_SCHEDULE("OneCycleLR(sgd(), [0.1, 0.5], 10, cycle_momentum=False), 10",
                 one_cycle(sgd, {.total_steps = 10, .cycle_momentum = false}));
  TORCH_SCHEDULE("OneCycleLR(sgd(), 1, 8, None, None, 0.5, 'cos', True, 0.6, 0.7, 5, 10), 8",
                 one_cycle(sgd, {1, 8, 0.5, true, 0.6, 0.7, 5, 10}));
}

TEST_CASE("clip_grad_norm") {
  TORCH_OP("clipped(0.5, r(2,3,7), r(1))", clipped(0.5, a, b));
  TORCH_OP("clipped(100, r(2,3,7), r(1))", clipped(100, a, b));
  TORCH_OP("clipped(inf, r(2,3,7), r(1))", clipped(INFINITY, a, b));
  TORCH_OP("clipped(1, given([0., 0]), given([0.]))", clipped(1, a, b));
}

}  // namespace
}  // namespace stepgrad
