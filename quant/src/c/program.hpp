#pragma once

#include <bit>

#include "plan/plan.hpp"
#include "plan/unsigned_codes.hpp"

// A plan as the steps that a device runs. Each kind of step is one file of kernels/.
namespace stepgrad::quant::c {

using detail::Epilogue;
using detail::kernels::Lattice;

inline int code_bits(const Lattice& lattice) {
  return static_cast<int>(std::bit_width(static_cast<unsigned>(highest_code(lattice))));
}

/// The width of a sum, where others hold codes.
constexpr int kSumBits = 32;
/// The buffer that is the caller's codes.
constexpr int kInput = 0;

struct Buffer {
  int64_t elements;
  int bits;
  int64_t channels;  ///< The elements of one pixel.
};

/// Element i goes with the thing `i / run % count`.
struct Cycle {
  int64_t run = 1;
  int64_t count = 1;
};

/// Where an image lies in a buffer, in elements.
struct Image {
  /// Whether an image of that size starts the buffer, channels-last and without gaps.
  bool is_dense(int64_t channels, Pair size) const {
    return first == 0 && channel_pitch == 1 && (size.w == 1 || column_pitch == channels) &&
           (size.h == 1 || row_pitch == size.w * channels);
  }

  int64_t first;
  int64_t row_pitch;
  int64_t column_pitch;
  int64_t channel_pitch;
};

/// From sums to codes; kernels/requantize.h has the formula.
struct Requantizer {
  struct Line {
    int32_t slope;
    int32_t intercept;
  };

  bool wide = false;
  int lift = 0;
  int shift = 0;
  int64_t guard = 0;
  int low = 0;
  int high = 0;
  std::vector<Line> lines = {};    ///< By channel.
  std::vector<float> floats = {};  ///< Two for each channel, if there is a guard.
  Lattice lattice = {};
  std::vector<uint8_t> table = {};
};

/// A convolution, as which linear layers and transposed ones run too.
struct Convolution {
  /// The pixels that kernels/product.h works on in one pass.
  int64_t pixels() const {
    const Pair size = spec.geometry.output();
    return pools || size.h * size.w > 2 ? 4 : 1;
  }

  Image input;
  Lattice coding;  ///< Of the input.
  detail::kernels::IntegerConvSpec spec;
  int bits;                     ///< Of a weight.
  std::vector<int16_t> levels;  ///< By output channel, row, column and input channel.
  bool is_depthwise = false;    ///< Whether kernels/depthwise.h runs it.
  bool pools = false;           ///< Whether 2x2 max pooling follows.
};

struct Pooling {
  /// The windows along one axis, each with the index of its divisor among the `divisors`.
  struct Axis {
    std::vector<detail::kernels::Window> windows;
    int64_t step;
    std::vector<int64_t> kinds = {};
    std::vector<int64_t> divisors = {};
  };

  Image input;
  Lattice coding;
  Axis rows;
  Axis columns;
  int64_t channels;
  bool averages;
  std::vector<uint8_t> falls = {};  ///< Empty, or by channel: whether to take the least instead.
};

/// An elementwise function of two buffers. The result lies like the first.
struct Join {
  struct Operand {
    Lattice coding;      ///< Its step is negative if it is subtracted.
    int32_t weight = 0;  ///< What a level adds to the sum that the requantizer takes.
  };

  Operand first;
  Operand second;
  Cycle repeats;  ///< Of the second.
  bool multiplies = false;
  std::vector<uint8_t> table = {};  ///< By both codes, in place of a requantizer.
};

struct Copy {
  /// One of three nested loops; without offsets it goes by the pitch.
  struct Loop {
    int64_t count = 1;
    int64_t pitch = 0;
    std::vector<int32_t> offsets = {};
  };
  /// In place of an offset; kernels/copying.h has the same.
  static constexpr int32_t kNoElement = -0x10000000;

  int64_t first = 0;
  std::array<Loop, 3> loops = {};
  bool in_order = false;  ///< Whether element i of all of one buffer becomes element i of another.
  int filling = 0;
  std::vector<uint8_t> tables = {};
  Cycle table_of = {};
  // The results go to runs that lie `pitch` apart.
  int64_t start = 0;
  int64_t run = 1;
  int64_t pitch = 1;
};

struct Step {
  std::variant<Convolution, Pooling, Join, Copy> work;
  int node;  ///< The one that it is named for.
  std::vector<int> inputs;
  int output = kNone;
  std::optional<Requantizer> requantizer = std::nullopt;  ///< Without one, sums stay as they are.
};

/// One float32 operation on each element of the input or the output, with a constant.
struct FloatStage {
  enum class Op : uint8_t { Add, Multiply, Divide, Relu, AtLeast, AtMost };

  Op op;
  Tensor by;  ///< In the shape of the value.
};

/// How sums become floats, before any stages.
struct Decoding {
  bool is_plain() const { return table.empty() && !pair; }

  /// If not empty, the float for each code.
  std::vector<float> table = {};
  /// If set, a sum is the first code * 256 + the second, which are added or multiplied.
  std::optional<Join> pair = std::nullopt;
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  int output = kNone;  ///< The buffer that is the caller's sums.

  std::vector<FloatStage> before;  ///< On the input, before its rounding.
  Epilogue rounding;
  Decoding decoding;
  std::vector<FloatStage> after;
};

/// Lets steps take on the table or the pooling behind them, which saves those a buffer.
void fuse(Program& program);  // fusion.cpp

}  // namespace stepgrad::quant::c
