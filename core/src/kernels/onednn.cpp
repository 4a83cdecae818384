#include "kernels/onednn.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>

#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "kernels/vnni.hpp"

namespace stepgrad::detail::kernels::onednn {
namespace {

using Dims = dnnl::memory::dims;
using Tag = dnnl::memory::format_tag;

// A primitive holds about 100 KB of generated code, and every batch size needs its own. This many
// serve a step of any model of a few dozen distinct layers.
constexpr size_t kMostCached = 192;

const dnnl::engine& engine() {
  static const dnnl::engine& cpu = *[] {
    // oneDNN's own cache, behind ours, would keep five times as many alive.
    if (std::getenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY") == nullptr)
      dnnl::set_primitive_cache_capacity(kMostCached);
    return new dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return cpu;
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr attr;
  attr.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  // Otherwise ONEDNN_DEFAULT_FPMATH_MODE, which the host may set for itself, lowers our precision.
  attr.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attr;
}

// 3.x builds a primitive descriptor from the operation's arguments, 2.x from a `desc` of them.
template <class Kind, class Hint, class... Arguments>
typename Kind::primitive_desc describe(const Hint& hint, const Arguments&... arguments) {
  constexpr bool kHinted = !std::is_null_pointer_v<Hint>;
#if DNNL_VERSION_MAJOR >= 3
  if constexpr (kHinted) {
    return {engine(), arguments..., hint, attributes()};
  } else {
    return {engine(), arguments..., attributes()};
  }
#else
  if constexpr (kHinted) {
    return {typename Kind::desc(arguments...), attributes(), engine(), hint};
  } else {
    return {typename Kind::desc(arguments...), attributes(), engine()};
  }
#endif
}

// One thread's primitives. It forgets the one used longest ago.
class Cache {
 public:
  // Primitives divide their work when they are made, so the thread count is part of every key.
  template <class Fits, class Make>
  const Primitive& get(Shape key, const Fits& fits, const Make& make) {
    key.push_back(assured_threads());
    auto [found, last] = entries_.equal_range(key);
    while (found != last && !fits(found->second.primitive)) ++found;
    if (found == last) {
      if (entries_.size() == kMostCached) {
        const auto last_use = [](const auto& entry) { return entry.second.used; };
        entries_.erase(std::ranges::min_element(entries_, {}, last_use));
      }
      const AssuredTeam team;
      found = entries_.emplace(std::move(key), Entry{make()});
    }
    found->second.used = ++clock_;
    return found->second.primitive;
  }

 private:
  struct Entry {
    Primitive primitive;
    uint64_t used = 0;
  };

  std::multimap<Shape, Entry> entries_;
  uint64_t clock_ = 0;
};

template <class Make>
const Primitive& cached(std::string_view op, Shape key, const Make& make) {
  thread_local Cache cache;
  try {
    return cache.get(
        std::move(key), [](const Primitive&) { return true; }, make);
  } catch (const dnnl::error& error) {
    fail(op, "oneDNN refuses these sizes ({})", error.what());
  }
}

Dims weight_dims(const ConvGeometry& g) {
  if (g.groups == 1) return g.weight_shape();
  return {g.groups, g.out_channels / g.groups, g.in_channels / g.groups, g.kernel.h, g.kernel.w};
}

Primitive make_convolution(Pass pass, const ConvGeometry& g, int64_t images) {
  const bool integer = pass == Pass::Integer;
  const Desc x(g.input_shape(images), integer ? Type::u8 : Type::f32, Tag::nhwc);
  const Desc w(weight_dims(g), integer ? Type::s8 : Type::f32, Tag::any);
  const Desc y(g.output_shape(images), Type::f32, Tag::nhwc);
  const Dims stride = {g.stride.h, g.stride.w};
  const Dims gaps = {g.dilation.h - 1, g.dilation.w - 1};
  const Dims begin = {g.pad_begin.h, g.pad_begin.w};
  const Dims end = {g.pad_end.h, g.pad_end.w};
  const auto direct = dnnl::algorithm::convolution_direct;
  const auto forward = describe<dnnl::convolution_forward>(
      nullptr, dnnl::prop_kind::forward_training, direct, x, w, y, stride, gaps, begin, end);
  if (pass == Pass::InputGradient) {
    const auto d = describe<dnnl::convolution_backward_data>(forward, direct, x, w, y, stride, gaps,
                                                             begin, end);
    return {dnnl::primitive(d), x, d.weights_desc(), y, d.scratchpad_desc()};
  }
  if (pass == Pass::WeightGradient) {
    const auto d = describe<dnnl::convolution_backward_weights>(forward, direct, x, w, y, stride,
                                                                gaps, begin, end);
    return {dnnl::primitive(d), x, d.diff_weights_desc(), y, d.scratchpad_desc()};
  }
  return {dnnl::primitive(forward), x, forward.weights_desc(), y, forward.scratchpad_desc()};
}

}  // namespace

void Primitive::operator()(std::initializer_list<Argument> arguments) const {
  const AssuredTeam team;
  thread_local dnnl::stream stream(engine());
  if (memories.empty()) {
    for (const Argument& argument : arguments)
      memories.emplace_back(argument.desc, engine(), nullptr);
    if (scratchpad.get_size() > 0) memories.emplace_back(scratchpad, engine(), nullptr);
  }
  std::array<dnnl_exec_arg_t, 4> bound{};
  int count = 0;
  const auto bind = [&](int role, const void* memory) {
    memories[count].set_data_handle(const_cast<void*>(memory));
    bound.at(count) = {role, memories[count].get()};
    ++count;
  };
  for (const Argument& argument : arguments) bind(argument.role, argument.memory);
  const Buffer scratch =
      memories.size() > arguments.size() ? allocate(scratchpad.get_size()) : nullptr;
  if (scratch) bind(DNNL_ARG_SCRATCHPAD, scratch.get());
  if (dnnl_primitive_execute(handle.get(), stream.get(), count, bound.data()) != dnnl_success) {
    fail("oneDNN", "a primitive failed to run");
  }
  stream.wait();
}

const Primitive& convolution(Pass pass, const ConvGeometry& g, int64_t images) {
  Shape key;
  key.reserve(18);
  key = {static_cast<int64_t>(pass), images, g.in_channels, g.out_channels, g.groups};
  for (const Pair pair : {g.input, g.kernel, g.stride, g.dilation, g.pad_begin, g.pad_end}) {
    key.insert(key.end(), {pair.h, pair.w});
  }
  return cached("convolution", std::move(key), [&] { return make_convolution(pass, g, images); });
}

const Primitive& matmul(const Tensor& a, const Tensor& b, const Tensor& product) {
  Shape key;
  for (const TensorImpl* operand : {&impl(a), &impl(b)}) {
    key.insert(key.end(), operand->shape.begin(), operand->shape.end());
    key.insert(key.end(), operand->strides.begin(), operand->strides.end());
  }
  return cached("matmul", std::move(key), [&] {
    const auto desc = [](const Tensor& t) { return Desc(t.shape(), Type::f32, impl(t).strides); };
    const auto d = describe<dnnl::matmul>(nullptr, desc(a), desc(b), desc(product));
    return Primitive{dnnl::primitive(d), desc(a), desc(b), desc(product), d.scratchpad_desc()};
  });
}

Desc weights_desc(const ConvGeometry& geometry, const Tensor& weight) {
  Dims strides = strides_for(weight.shape(), order_of(weight));
  if (geometry.groups > 1) {
    strides.insert(strides.begin(), strides[0] * (geometry.out_channels / geometry.groups));
  }
  return {weight_dims(geometry), weight.dtype() == DType::Int8 ? Type::s8 : Type::f32, strides};
}

void reorder(const Desc& from_desc, const void* from, const Desc& to_desc, void* to) {
  // Descriptors are opaque, so the key only narrows the search.
  thread_local Cache cache;
  const auto fits = [&](const Primitive& known) {
    return known.source == from_desc && known.destination == to_desc;
  };
  const Primitive& copy = cache.get({static_cast<int64_t>(to_desc.get_size())}, fits, [&] {
    const dnnl::reorder::primitive_desc d(engine(), from_desc, engine(), to_desc, attributes());
    return Primitive{dnnl::reorder(d), from_desc, {}, to_desc, d.scratchpad_desc()};
  });
  copy({{DNNL_ARG_FROM, from_desc, from}, {DNNL_ARG_TO, to_desc, to}});
}

Buffer packed(const ConvGeometry& geometry, const Tensor& weight, const Desc& wanted) {
  Buffer buffer = allocate(wanted.get_size());
  reorder(weights_desc(geometry, weight), bytes(weight), wanted, buffer.get());
  return buffer;
}

bool has_vnni(int64_t bits) {
  static const int64_t widest = [] {
    const auto isa = static_cast<unsigned>(dnnl::get_effective_cpu_isa());
    const auto has = [&](dnnl::cpu_isa wanted) {
      return (isa & static_cast<unsigned>(wanted)) == static_cast<unsigned>(wanted);
    };
    if (has(dnnl::cpu_isa::avx512_core)) return has(dnnl::cpu_isa::avx512_core_vnni) ? 512 : 0;
    return has(dnnl::cpu_isa::avx2_vnni) ? 256 : 0;
  }();
  return bits == widest;
}

}  // namespace stepgrad::detail::kernels::onednn
