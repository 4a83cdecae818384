#include "cases.hpp"

namespace stepgrad {
namespace {

using enum Reduction;

// Programs may keep their options as constants.
constexpr CrossEntropyOptions kSmoothed{.label_smoothing = 0.5F};
static_assert(kSmoothed.ignore_index == -100);

TEST_CASE("cross_entropy") {
  TORCH_OP("F.cross_entropy(r(5,7), labels(7, 5))", cross_entropy(a, b));
  TORCH_OP("F.cross_entropy(r(1,37, scale=50), labels(37, 1))", cross_entropy(a, b));
  TORCH_OP("F.cross_entropy(r(5,1), labels(1, 5))", cross_entropy(a, b));
  TORCH_OP("F.cross_entropy(r(5,7), labels(7, 5, dtype=uint8))", cross_entropy(a, b));
  TORCH_OP("F.cross_entropy(given([[0, -inf, 1]]), given([2]))", cross_entropy(a, b));
  TORCH_OP("F.cross_entropy(r(5,7), labels(7, 5), reduction='sum')", cross_entropy(a, b, {Sum}));
  TORCH_OP("F.cross_entropy(r(2,3,2,5), labels(3, 2,2,5), reduction='none')",
           cross_entropy(a, b, {None}));
  TORCH_OP("F.cross_entropy(r(5,7), labels(7, 5), label_smoothing=0.1)",
           cross_entropy(a, b, {Mean, 0.1F}));
  TORCH_OP("F.cross_entropy(r(2,3,7), labels(3, 2,7), reduction='none', label_smoothing=1.)",
           cross_entropy(a, b, {None, 1}));
  TORCH_OP("F.cross_entropy(r(5,7), r(5,7).softmax(1))", cross_entropy(a, softmax(b)));
  TORCH_OP("F.cross_entropy(r(2,3,7), u(2,3,7), label_smoothing=0.25)",
           cross_entropy(a, b, {Mean, 0.25}));
}

TEST_CASE("cross_entropy with class weights and ignored labels") {
  TORCH_OP("F.cross_entropy(r(9,4), labels(4, 9), u(4, grad=False))",
           cross_entropy(a, b, {.weight = c}));
  TORCH_OP("F.cross_entropy(r(3,4), given([1, -100, 3]))", cross_entropy(a, b));
  TORCH_OP("F.cross_entropy(r(2,4), given([-100, -100]))", cross_entropy(a, b));
  TORCH_OP("F.cross_entropy(given([[-inf, 0, 1], [1, 2, 4]]), given([7, 0]), ignore_index=7)",
           cross_entropy(a, b, {.ignore_index = 7}));
  TORCH_OP(
      "F.cross_entropy(r(3,4), given(tensor([1, 255, 3], dtype=uint8)).long(), ignore_index=255)",
      cross_entropy(a, b, {.ignore_index = 255}));
  TORCH_OP("F.cross_entropy(r(9,4), labels(4, 9), ignore_index=3, label_smoothing=0.1)",
           cross_entropy(a, b, {Mean, 0.1F, {}, 3}));
  TORCH_OP(
      "F.cross_entropy(r(2,4,2,5), labels(4, 2,2,5), u(4, grad=False), ignore_index=0, "
      "label_smoothing=0.2)",
      cross_entropy(a, b, {Mean, 0.2F, c, 0}));
  TORCH_OP(
      "F.cross_entropy(r(9,4), labels(4, 9), u(4, grad=False), ignore_index=1, reduction='sum', "
      "label_smoothing=0.2)",
      cross_entropy(a, b, {Sum, 0.2F, c, 1}));
  TORCH_OP(
      "F.cross_entropy(r(2,4,7), labels(4, 2,7), u(4, grad=False), ignore_index=1, "
      "reduction='none', label_smoothing=0.2)",
      cross_entropy(a, b, {None, 0.2F, c, 1}));
  TORCH_OP(
      "F.cross_entropy(r(9,4), labels(4, 9), u(4, grad=False), ignore_index=1, reduction='sum') / "
      "9",
      cross_entropy(a, b, {BatchMean, 0, c, 1}));
  TORCH_OP("F.cross_entropy(r(9,4), u(9,4), u(4, grad=False))", cross_entropy(a, b, {.weight = c}));
  TORCH_OP(
      "F.cross_entropy(r(2,4,7), u(2,4,7), u(4, grad=False), reduction='none', "
      "label_smoothing=0.2)",
      cross_entropy(a, b, {None, 0.2F, c}));
}

TEST_CASE("l1_loss") {
  TORCH_OP("F.l1_loss(r(2,3,7), r(2,3,7))", l1_loss(a, b));
  TORCH_OP("F.l1_loss(ties(37), ties(37), reduction='sum')", l1_loss(a, b, {Sum}));
  TORCH_OP("F.l1_loss(r(2,3,7), r(2,3,7), reduction='none')", l1_loss(a, b, {None}));
}

TEST_CASE("mse_loss") {
  TORCH_OP("F.mse_loss(r(2,3,7), r(2,3,7))", mse_loss(a, b));
  TORCH_OP("F.mse_loss(r(37), r(37), reduction='sum')", mse_loss(a, b, {Sum}));
  TORCH_OP("F.mse_loss(r(2,3,7), r(2,3,7), reduction='none')", mse_loss(a, b, {None}));
  TORCH_OP("F.mse_loss(r(), r())", mse_loss(a, b));
}

TEST_CASE("binary cross-entropy") {
  TORCH_OP("F.binary_cross_entropy(u(2,3,7), u(2,3,7))", binary_cross_entropy(a, b));
  TORCH_OP("F.binary_cross_entropy(u(37), u(37), reduction='sum')",
           binary_cross_entropy(a, b, {Sum}));
  TORCH_OP(
      "F.binary_cross_entropy(given([0., 0, 1, 1, 1e-9]), given([0., 1, 0, 1, 1], False), "
      "reduction='none')",
      binary_cross_entropy(a, b, {None}));
  TORCH_OP("F.binary_cross_entropy_with_logits(r(2,3,7), u(2,3,7))",
           binary_cross_entropy_with_logits(a, b));
  TORCH_OP("F.binary_cross_entropy_with_logits(r(37), u(37), reduction='sum')",
           binary_cross_entropy_with_logits(a, b, {Sum}));
  TORCH_OP("F.binary_cross_entropy_with_logits(edges(), u(30), reduction='none')",
           binary_cross_entropy_with_logits(a, b, {None}));
}

TEST_CASE("kl_div") {
  TORCH_OP("F.kl_div(r(5,7), u(5,7))", kl_div(a, b));
  TORCH_OP("F.kl_div(r(2,3,7), u(2,3,7), reduction='batchmean')", kl_div(a, b, {BatchMean}));
  TORCH_OP("F.kl_div(r(37), u(37), reduction='sum')", kl_div(a, b, {Sum}));
  TORCH_OP("F.kl_div(r(3), given([0, 0.25, 0.75], False), reduction='none')", kl_div(a, b, {None}));
  TORCH_OP("F.kl_div(r(5,7), r(5,7), reduction='batchmean', log_target=True)",
           kl_div(a, b, {BatchMean, true}));
}

}  // namespace
}  // namespace stepgrad
