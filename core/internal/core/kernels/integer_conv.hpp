#pragma once

#include <functional>
#include <memory>
#include <span>

#include "core/kernels/chain.hpp"
#include "core/kernels/conv.hpp"

namespace stepgrad::detail::kernels {

/// A convolution of codes. A matrix product is the 1x1 convolution of 1x1 images.
struct IntegerConvSpec {
  /// The pixels that an image really has; `geometry.input` counts the spacing too.
  Pair given() const {
    return {(geometry.input.h - 1) / spacing.h + 1, (geometry.input.w - 1) / spacing.w + 1};
  }

  /// What makes the input's codes start at 0, and the zero point and the highest code after that.
  uint8_t lift() const { return static_cast<uint8_t>(-input.lowest()); }
  uint8_t lifted_zero() const { return static_cast<uint8_t>(zero_point + lift()); }
  int lifted_top() const { return static_cast<int>(input.highest()) + lift(); }

  ConvGeometry geometry;
  Format input;
  int zero_point = 0;
  /// `spacing - 1` zeros go between the input's pixels, which is how a transposed convolution runs.
  Pair spacing = 1;
  /// No weight level has a greater magnitude. Up to 128, they all fit int8.
  int largest_level = 255;
};

/// The memory of one call. Images are channels-last.
struct IntegerCall {
  const std::byte* codes = nullptr;
  int64_t images = 0;
  Results out = {};  ///< For the epilogue's result; `sums_dtype` will do if that does nothing.
  Numbers residual = {};
};

/// Weights that one kernel has packed. It takes the exact sums of (input code - zero point) *
/// weight level, each rounded once to float32. They must fit 32 bits; what is added on the way to
/// them wraps around. Threads may call it at once.
class IntegerConv {
 public:
  explicit IntegerConv(const IntegerConvSpec& spec) : spec_(spec) {}
  virtual ~IntegerConv() = default;

  /// Int16 if the weights prove that all sums fit it, and otherwise Float32.
  virtual DType sums_dtype() const { return DType::Float32; }
  virtual void run(const IntegerCall& call, const Epilogue& epilogue) const = 0;

 protected:
  /// All but its source.
  Chain chain_of(const IntegerCall& call, const Epilogue& epilogue) const;
  /// For a kernel that has no epilogue of its own: `sum` writes all sums, and a chain follows.
  void run_apart(const IntegerCall& call, const Epilogue& epilogue,
                 const std::function<void(float*)>& sum) const;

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

extern const IntegerKernel kWinogradKernel;
extern const IntegerKernel kDenseKernel;
extern const IntegerKernel kDepthwiseKernel;
extern const IntegerKernel kFloatDepthwiseKernel;
extern const IntegerKernel kOneDnnKernel;
extern const IntegerKernel kReferenceKernel;

/// The kernels in the order in which they are tried. The last suits everything.
std::span<const IntegerKernel* const> integer_kernels();

/// Whether that geometry and spacing leave a layer to oneDNN, which needs room for all its sums as
/// floats and has threads of its own.
bool sums_apart(const IntegerConvSpec& spec);

/// Packs the weights for the first kernel that suits.
std::unique_ptr<IntegerConv> pack(const IntegerConvSpec& spec, const Tensor& levels);

}  // namespace stepgrad::detail::kernels
