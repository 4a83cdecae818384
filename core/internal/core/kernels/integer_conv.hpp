#pragma once

#include <memory>
#include <span>

#include "core/kernels/conv.hpp"
#include "core/kernels/epilogue.hpp"

namespace stepgrad::detail::kernels {

/// A convolution of codes. A matrix product is the 1x1 convolution of 1x1 images.
struct IntegerConvSpec {
  /// The pixels that an image really has; `geometry.input` counts the spacing too.
  Pair given() const {
    return {(geometry.input.h - 1) / spacing.h + 1, (geometry.input.w - 1) / spacing.w + 1};
  }

  ConvGeometry geometry;
  Format input;
  int zero_point = 0;
  /// `spacing - 1` zeros go between the input's pixels, which is how a transposed convolution runs.
  Pair spacing = 1;
};

/// The memory of one call. Images are channels-last.
struct IntegerCall {
  const std::byte* codes = nullptr;
  int64_t images = 0;
  float* sums = nullptr;  ///< Room for all; it is the result if the epilogue does nothing.
  const float* residual = nullptr;
  void* out = nullptr;  ///< For the epilogue's result.
};

/// Weights that one kernel has packed. It takes the exact sums of (input code - zero point) *
/// weight level, each rounded once to float32. They must fit 32 bits; what is added on the way to
/// them wraps around. Threads may call it at once.
class IntegerConv {
 public:
  explicit IntegerConv(const IntegerConvSpec& spec) : spec_(spec) {}
  virtual ~IntegerConv() = default;

  /// By default it writes all sums, and then passes over them with the epilogue.
  virtual void run(const IntegerCall& call, const Epilogue& epilogue) const;

 protected:
  virtual void sum(const std::byte* codes, int64_t images, float* sums) const = 0;

  IntegerConvSpec spec_;
};

/// A row of the table of kernels. `levels` are int8 or int16, in the weight's shape.
struct IntegerKernel {
  template <class Kernel>
  static constexpr IntegerKernel of(const char* name) {
    return {name, Kernel::suits,
            [](const IntegerConvSpec& spec, const Tensor& levels) -> std::unique_ptr<IntegerConv> {
              return std::make_unique<Kernel>(spec, levels);
            }};
  }

  const char* name;
  bool (*suits)(const IntegerConvSpec& spec);
  std::unique_ptr<IntegerConv> (*pack)(const IntegerConvSpec& spec, const Tensor& levels);
};

extern const IntegerKernel kChannelwiseKernel;
extern const IntegerKernel kPairedKernel;
extern const IntegerKernel kOneDnnKernel;
extern const IntegerKernel kReferenceKernel;

/// The kernels in the order in which they are tried. The last suits everything.
std::span<const IntegerKernel* const> integer_kernels();

/// Packs the weights for the first kernel that suits.
std::unique_ptr<IntegerConv> pack(const IntegerConvSpec& spec, const Tensor& levels);

}  // namespace stepgrad::detail::kernels
