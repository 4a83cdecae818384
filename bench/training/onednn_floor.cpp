// A model's float convolutions and products in all three passes, and nothing else: what a step
// costs at the least if it is built on oneDNN's float kernels. Weights stay in the layout that each
// pass likes best, so no reorder is timed. OMP_NUM_THREADS sets the threads.
#include <oneapi/dnnl/dnnl.hpp>

#include <span>
#include <sstream>
#include <unordered_map>

#include "bursts.hpp"

namespace {

using Desc = dnnl::memory::desc;
using Dims = dnnl::memory::dims;
using Tag = dnnl::memory::format_tag;

// A square convolution, padded by half its kernel. A kernel of 0 stands for a Linear.
struct Layer {
  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t image = 0;
  int64_t kernel = 0;
  int64_t stride = 0;
  int64_t groups = 0;
};

Layer parse(const std::string& text) {
  Layer l;
  std::istringstream numbers(text);
  if (!(numbers >> l.inputs >> l.outputs >> l.image >> l.kernel >> l.stride >> l.groups) ||
      l.stride < 1 || l.groups < 1) {
    throw std::invalid_argument(
        fmt::format(R"("{}" is not "INPUTS OUTPUTS IMAGE KERNEL STRIDE GROUPS")", text));
  }
  return l;
}

Desc floats(const Dims& dims, Tag tag) { return {dims, dnnl::memory::data_type::f32, tag}; }

class Step {
 public:
  void add(const Layer& l, int64_t batch) {
    if (l.kernel == 0) {
      add_passes<dnnl::inner_product_forward, dnnl::inner_product_backward_data,
                 dnnl::inner_product_backward_weights>(
          floats({batch, l.inputs}, Tag::nc), floats({l.outputs, l.inputs}, Tag::any),
          floats({batch, l.outputs}, Tag::nc),
          [](const auto& make, const auto&... operands) { return make(operands...); });
      return;
    }
    const int64_t pad = l.kernel / 2;
    const int64_t out = (l.image + 2 * pad - l.kernel) / l.stride + 1;
    Dims weights = {l.outputs / l.groups, l.inputs / l.groups, l.kernel, l.kernel};
    if (l.groups > 1) weights.insert(weights.begin(), l.groups);
    add_passes<dnnl::convolution_forward, dnnl::convolution_backward_data,
               dnnl::convolution_backward_weights>(
        floats({batch, l.inputs, l.image, l.image}, Tag::nhwc), floats(weights, Tag::any),
        floats({batch, l.outputs, out, out}, Tag::nhwc),
        [&](const auto& make, const auto&... operands) {
          return make(dnnl::algorithm::convolution_direct, operands..., Dims{l.stride, l.stride},
                      Dims{pad, pad}, Dims{pad, pad});
        });
  }

  void run() {
    for (const Call& call : forward_) call.primitive.execute(stream_, call.arguments);
    for (const Call& call : backward_) call.primitive.execute(stream_, call.arguments);
    stream_.wait();
  }

 private:
  struct Call {
    dnnl::primitive primitive;
    std::unordered_map<int, dnnl::memory> arguments;
  };

  // 3.x builds a primitive descriptor from the operation's arguments, 2.x from a `desc` of them.
  template <class Kind>
  auto forward_maker() const {
    return [this](const auto&... arguments) -> typename Kind::primitive_desc {
#if DNNL_VERSION_MAJOR >= 3
      return {engine_, dnnl::prop_kind::forward_training, arguments...};
#else
      return {typename Kind::desc(dnnl::prop_kind::forward_training, arguments...), engine_};
#endif
    };
  }

  template <class Kind, class Hint>
  auto backward_maker(const Hint& hint) const {
    return [this, &hint](const auto&... arguments) -> typename Kind::primitive_desc {
#if DNNL_VERSION_MAJOR >= 3
      return {engine_, arguments..., hint};
#else
      return {typename Kind::desc(arguments...), engine_, hint};
#endif
    };
  }

  // Untouched pages would all be the one page of zeros, and always in the cache.
  dnnl::memory filled(const Desc& desc) const {
    dnnl::memory memory(desc, engine_);
    std::fill_n(static_cast<float*>(memory.get_data_handle()), desc.get_size() / sizeof(float),
                0.01F);
    return memory;
  }

  template <class Forward, class InputGradient, class WeightGradient, class Describe>
  void add_passes(const Desc& x, const Desc& w, const Desc& y, const Describe& describe) {
    // The images need no gradient.
    const bool first = forward_.empty();
    const dnnl::memory input = filled(x);
    const dnnl::memory upstream = filled(y);
    const auto forward = describe(forward_maker<Forward>(), x, w, y);
    forward_.push_back({Forward(forward),
                        {{DNNL_ARG_SRC, input},
                         {DNNL_ARG_WEIGHTS, filled(forward.weights_desc())},
                         {DNNL_ARG_DST, filled(y)}}});
    const auto weights = describe(backward_maker<WeightGradient>(forward), x, w, y);
    backward_.insert(backward_.begin(),
                     {WeightGradient(weights),
                      {{DNNL_ARG_SRC, input},
                       {DNNL_ARG_DIFF_DST, upstream},
                       {DNNL_ARG_DIFF_WEIGHTS, filled(weights.diff_weights_desc())}}});
    if (first) return;
    const auto inputs = describe(backward_maker<InputGradient>(forward), x, w, y);
    backward_.insert(backward_.begin(), {InputGradient(inputs),
                                         {{DNNL_ARG_DIFF_DST, upstream},
                                          {DNNL_ARG_WEIGHTS, filled(inputs.weights_desc())},
                                          {DNNL_ARG_DIFF_SRC, filled(x)}}});
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::vector<Call> forward_;
  std::vector<Call> backward_;
};

void serve(std::span<char*> layers) {
  const dnnl::version_t& version = *dnnl::version();
  bursts::reply(
      fmt::format(R"({{"version": "{}.{}.{}"}})", version.major, version.minor, version.patch));
  bursts::Request request;
  if (!bursts::next(request)) return;

  Step step;
  for (const char* layer : layers) step.add(parse(layer), request.batch);
  do {
    bursts::reply(fmt::format(R"({{"ms": {}}})", bursts::time(request, [&] { step.run(); })));
  } while (bursts::next(request));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc < 2) throw std::invalid_argument("usage: onednn_floor LAYER...");
    serve({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
