#pragma once

#include <cstdint>

namespace stepgrad::quant {

/// What a graph may ask for. Amounts are reals, so that no product of a file's sizes overflows.
struct Limits {
  /// For a model whose largest value has so many elements for each sample.
  static Limits for_model(int64_t largest_value);
  /// For a graph that mixes samples, whose sizes may grow with any power of the batch size.
  static Limits for_call(int64_t batch);

  void expect_tensor(double bytes) const;
  void expect_memory(double bytes) const;
  void expect_operations(double count) const;

  double tensor_bytes;
  double memory_bytes;  ///< At one time.
  double operations;    ///< As Traits counts them.
};

}  // namespace stepgrad::quant
