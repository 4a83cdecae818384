#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include <initializer_list>

#include "core/kernels/conv.hpp"

// All that differs between oneDNN 2.6 and 3.x stays behind this header.
namespace stepgrad::detail::kernels::onednn {

using Desc = dnnl::memory::desc;
using Type = dnnl::memory::data_type;

struct Argument {
  int role;
  const Desc& desc;
  const void* memory;
};

/// A primitive in the calling thread's cache, with the layouts that it wants.
struct Primitive {
  dnnl::primitive handle;
  Desc source;
  Desc weights;
  Desc destination;
  Desc scratchpad;
  /// Making these anew would cost more than a small layer does; each call only repoints them.
  mutable std::vector<dnnl::memory> memories = {};

  /// Every call must give the same roles in the same order.
  void operator()(std::initializer_list<Argument> arguments) const;
};

enum class Pass : uint8_t { Forward, InputGradient, WeightGradient, Integer };

// A primitive from these two stays valid until the calling thread asks for another.

/// A convolution over channels-last images. The Integer pass takes uint8 and int8 to float32.
const Primitive& convolution(Pass pass, const ConvGeometry& geometry, int64_t images);

const Primitive& matmul(const Tensor& a, const Tensor& b, const Tensor& product);

/// The layout of a weight tensor as it lies in memory.
Desc weights_desc(const ConvGeometry& geometry, const Tensor& weight);

/// Copies between two layouts of the same values.
void reorder(const Desc& from_desc, const void* from, const Desc& to_desc, void* to);

/// `weight` in the layout `wanted`.
Buffer packed(const ConvGeometry& geometry, const Tensor& weight, const Desc& wanted);

}  // namespace stepgrad::detail::kernels::onednn
