// Arguments that do not fit, as a caller or a damaged file may give them.
#include "autograd/onnx_ops.hpp"
#include "support/checks.hpp"
#include "support/named_op.hpp"

namespace stepgrad::testing {
namespace {

TEST_CASE("expand refuses sizes that do not broadcast") {
  const Tensor x = zeros({2, 1});
  for (const Shape& sizes : {Shape{3, 4}, Shape{4}, Shape{-1, 2, 4}, Shape{2, -2}, Shape{1, 4}})
    CHECK(fails([&] { expand(x, sizes); }, {"expand", "[2, 1]", to_string(sizes)}));
  CHECK(fails([&] { expand(x, {INT64_MAX, 2, INT64_MAX}); }, {"too large"}));
  CHECK(fails([&] { detail::expand_batch(x, zeros({3}), {4}); }, {"expand_batch", "[3, 4]"}));
  CHECK(fails([&] { detail::expand_batch(x, zeros({}), {4}); }, {"no axis 0"}));
  CHECK(fails(
      [&] {
        named_op("expand_batch", {{"shape", Shape{4}}}, 2)->infer({x, {}});
      },
      {"undefined"}));
}

TEST_CASE("gather checks its axis and every index") {
  const Tensor table = zeros({3, 2});
  for (const int64_t index : {int64_t{3}, int64_t{-4}, INT64_MIN, INT64_MAX})
    CHECK(fails(
        [&] {
          detail::gather(table, 0, tensor<int64_t>({0, index}));
        },
        {"gather", "is outside axis 0 of [3, 2]"}));
  CHECK(fails([&] { detail::gather(zeros({0, 2}), 0, tensor<int64_t>({0})); }, {"index 0"}));
  CHECK(fails([&] { detail::gather(table, 2, tensor<int64_t>({0})); }, {"no axis 2"}));
  CHECK(fails([&] { detail::gather(table, 0, tensor({0})); }, {"float32", "int64"}));
  CHECK(fails([&] { detail::gather(table, 0, {}); }, {"undefined"}));
  const detail::Types huge = {{DType::Float32, {1, 1 << 28}}, {DType::UInt8, {1 << 28}}};
  CHECK(fails([&] { named_op("gather", {{"axis", int64_t{0}}}, 2)->infer(huge); }, {"too large"}));
}

TEST_CASE("1-D pooling names itself and the shape that it was given") {
  CHECK(fails([] { max_pool1d(zeros({2, 3}), 2); }, {"max_pool1d", "[2, 3]", "[N, C, L]"}));
  CHECK(fails([] { avg_pool1d(zeros({1, 2, 3}), 4); }, {"avg_pool1d", "[1, 2, 3]", "smaller"}));
  CHECK(fails([] { max_pool1d(zeros({1, 2, 3}), 0); }, {"max_pool1d", "kernel size 0"}));
  CHECK(fails([] { adaptive_avg_pool1d(zeros({1, 2, 3}), 0); }, {"adaptive_avg_pool1d", "size 0"}));
}

TEST_CASE("losses refuse weights, labels and targets that do not fit") {
  const Tensor logits = zeros({2, 3});
  const Tensor labels = tensor<int64_t>({0, -1});
  CHECK(fails([&] { cross_entropy(logits, labels); }, {"label -1 at position 1"}));
  CHECK(fails([&] { cross_entropy(logits, labels, {.weight = ones({3})}); },
              {"label -1 at position 1"}));
  CHECK(fails([&] { cross_entropy(logits, labels, {.weight = ones({2}), .ignore_index = -1}); },
              {"cross_entropy", "weight", "[2], not [3]"}));
  CHECK(fails([&] { cross_entropy(logits, tensor({0, 1})); }, {"integer labels [2]"}));
  CHECK(fails([&] { cross_entropy(logits, logits, {.ignore_index = 0}); },
              {"ignore_index", "probabilities"}));
  CHECK(fails([&] { l1_loss(logits, zeros({3})); }, {"l1_loss", "[2, 3]", "[3]"}));
}

}  // namespace
}  // namespace stepgrad::testing
