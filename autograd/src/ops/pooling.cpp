#include <stepgrad/autograd/pooling.hpp>

#include "autograd/fusion.hpp"
#include "autograd/op_table.hpp"
#include "core/budget.hpp"
#include "core/kernels/pooling.hpp"
#include "core/parallel.hpp"

namespace stepgrad {

using namespace detail;
using kernels::Pooling;
using kernels::Window;

namespace {

int64_t taps(const std::vector<Window>& windows, int64_t step) {
  int64_t count = 0;
  for (const Window& window : windows) count += ceil_div(window.end - window.begin, step);
  return count;
}

// Every pooling is its windows along each axis.
struct Pool : Op {
  explicit Pool(Pooling which) : pooling(which) {}
  virtual std::vector<Window> windows_along(int64_t Pair::*axis, const Shape& shape) const = 0;
  virtual Pair steps() const { return 1; }
  // Whether this is the pooling of the fused chain.
  virtual bool halves(const Shape& /*shape*/) const { return false; }

  static int64_t size_along(int64_t Pair::*axis, const Shape& shape) {
    return Pair(shape[2], shape[3]).*axis;
  }
  kernels::Windows windows(const Shape& shape) const {
    return {windows_along(&Pair::h, shape), windows_along(&Pair::w, shape), steps().h, steps().w};
  }

  Tensor forward(Context& context, const Tensors& in) const override {
    const Tensor& x = in[0];
    expect_rank(name(), "input", x, 4, "[N, C, H, W]");
    if (extent(x.shape(), 1, 4) == 0) refuse("input {} has no pixels", to_string(x.shape()));
    if (halves(x.shape())) {
      Fused fused = Fused::extend(context, in, 0, Stage::Pool);
      fused.stages.pool = true;
      return std::move(fused).finish(context);
    }
    context.save({pooling == Pooling::Max ? x : Tensor()});
    const kernels::Windows all = windows(x.shape());
    Budget::spend({x.size(0), Budget::lanes(x.size(1)), taps(all.rows, all.row_step),
                   taps(all.columns, all.column_step), Budget::kPerElement});
    return kernels::pool(pooling, x, all);
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    if (context.state) return Fused::backward(context, grad);
    const Shape& shape = context.shape(0);
    return {kernels::pool_gradient(pooling, shape, context.saved(0), windows(shape), grad)};
  }

  Pooling pooling;
};

struct SlidingPool final : Pool {
  explicit SlidingPool(Pooling which, Pair size = 1, const MaxPool2dOptions& chosen = {},
                       bool with_padding = true)
      : Pool(which), kernel(size), options(chosen), count_include_pad(with_padding) {
    if (options.stride == Pair(0)) options.stride = kernel;
  }
  std::string_view name() const override {
    return pooling == Pooling::Max ? "max_pool2d" : "avg_pool2d";
  }
  void fields(Fields& field) override {
    field("kernel", kernel);
    field("stride", options.stride);
    field("padding", options.padding);
    field("ceil_mode", options.ceil_mode);
    pooling == Pooling::Max ? field("dilation", options.dilation)
                            : field("count_include_pad", count_include_pad);
  }

  Pair steps() const override { return options.dilation; }
  bool halves(const Shape& shape) const override {
    return pooling == Pooling::Max && kernel == Pair(2) && options.stride == Pair(2) &&
           options.padding == Pair(0) && options.dilation == Pair(1) && shape[2] % 2 == 0 &&
           shape[3] % 2 == 0;
  }

  std::vector<Window> windows_along(int64_t Pair::*axis, const Shape& shape) const override {
    expect_pair(name(), "kernel size", kernel, 1);
    expect_pair(name(), "stride", options.stride, 1);
    expect_pair(name(), "dilation", options.dilation, 1);
    expect_pair(name(), "padding", options.padding, 0);
    const int64_t size = size_along(axis, shape);
    const int64_t stride = options.stride.*axis;
    const int64_t padding = options.padding.*axis;
    const int64_t dilation = options.dilation.*axis;
    const int64_t reach = (kernel.*axis - 1) * dilation + 1;
    if (2 * padding > kernel.*axis)
      refuse("the padding {} exceeds half of the kernel {}", padding, kernel.*axis);
    // With ceil_mode a last window may hang over the end, if it starts inside the input.
    const int64_t last_start =
        std::min(size + padding - reach + (options.ceil_mode ? stride - 1 : 0), size - 1);
    std::vector<Window> list;
    for (int64_t start = -padding; start <= last_start; start += stride) {
      const int64_t begin = start < 0 ? start + ceil_div(-start, dilation) * dilation : start;
      const int64_t end = std::min(start + reach, size);
      if (begin >= end) refuse("a dilated window misses all of input {}", to_string(shape));
      list.push_back(
          {begin, end, count_include_pad ? std::min(reach, size + padding - start) : end - begin});
    }
    if (list.empty())
      refuse("input {} is smaller than the kernel [{}, {}]", to_string(shape), kernel.h, kernel.w);
    return list;
  }

  Pair kernel;
  MaxPool2dOptions options;
  bool count_include_pad;
};

struct AdaptivePool final : Pool {
  explicit AdaptivePool(Pooling which, Pair size = 1) : Pool(which), output(size) {}
  std::string_view name() const override {
    return pooling == Pooling::Max ? "adaptive_max_pool2d" : "adaptive_avg_pool2d";
  }
  void fields(Fields& field) override { field("output", output); }

  std::vector<Window> windows_along(int64_t Pair::*axis, const Shape& shape) const override {
    expect_pair(name(), "output size", output, 1);
    Budget::expect_buffer({output.*axis, sizeof(Window)});
    const int64_t size = size_along(axis, shape);
    std::vector<Window> list;
    for (int64_t i = 0; i < output.*axis; ++i) {
      const int64_t begin = i * size / output.*axis;
      const int64_t end = ceil_div((i + 1) * size, output.*axis);
      list.push_back({begin, end, end - begin});
    }
    return list;
  }

  Pair output;
};

}  // namespace

Tensor max_pool2d(const Tensor& x, Pair kernel, const MaxPool2dOptions& options) {
  return call<SlidingPool>({x}, Pooling::Max, kernel, options);
}

Tensor avg_pool2d(const Tensor& x, Pair kernel, const AvgPool2dOptions& options) {
  const MaxPool2dOptions sliding{options.stride, options.padding, 1, options.ceil_mode};
  return call<SlidingPool>({x}, Pooling::Average, kernel, sliding, options.count_include_pad);
}

Tensor adaptive_max_pool2d(const Tensor& x, Pair output) {
  return call<AdaptivePool>({x}, Pooling::Max, output);
}

Tensor adaptive_avg_pool2d(const Tensor& x, Pair output) {
  return call<AdaptivePool>({x}, Pooling::Average, output);
}

void detail::list_pooling_ops(OpTable& table) {
  for (const Pooling pooling : {Pooling::Max, Pooling::Average}) {
    table.add<SlidingPool>(1, pooling);
    table.add<AdaptivePool>(1, pooling);
  }
}

}  // namespace stepgrad
