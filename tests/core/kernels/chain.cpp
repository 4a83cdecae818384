#include "core/kernels/chain.hpp"

#include <bit>
#include <cmath>
#include <thread>
#include <utility>

#include "core/fail.hpp"
#include "core/kernels/gate.hpp"
#include "support/checks.hpp"
#include "support/kernel_paths.hpp"
#include "support/references.hpp"

namespace stepgrad::testing {
namespace {

using namespace detail;
using kernels::Chain;

enum Stages : uint8_t { kScale = 1, kShift = 2, kAdd = 4, kClamp = 8, kPool = 16, kQuantize = 32 };
constexpr int kAllStages = 63;

// Random operands for a chain over [rows, width, channels].
struct Sample {
  Sample(int64_t rows, int64_t width, int64_t channels, int stages) {
    Generator random(stages);
    const auto draw = [&](int64_t count) {
      return data(operands.emplace_back(random.normal({count})));
    };
    count = rows * width * channels;
    outputs = stages & kPool ? count / 4 : count;
    sizes = {rows * width, channels, width};
    source = draw(count);
    if (stages & kScale) epilogue.scale = random.normal({channels}).to_vector();
    if (stages & kShift) epilogue.shift = random.normal({channels}).to_vector();
    if (stages & kAdd) residual = draw(count);
    if (stages & kClamp) epilogue.low = 0, epilogue.high = 1.5F;
    epilogue.pool = (stages & kPool) != 0;
    if (stages & kQuantize) epilogue.lattice = {0.11F, 0.3F, -6, -2, 7};
    pass = {draw(outputs), draw(channels), {}, draw(channels), draw(channels), draw(channels)};
  }

  Chain chain() const { return {epilogue, sizes[0], sizes[1], sizes[2], source, residual}; }

  Tensors operands;
  int64_t count;
  int64_t outputs;
  Shape sizes;
  Epilogue epilogue;
  const float* source;
  const float* residual = nullptr;
  kernels::ChainBackward pass;
};

// The stages one after another, an element at a time.
struct PlainChain {
  explicit PlainChain(const Sample& sample) {
    const Chain chain = sample.chain();
    const Epilogue& stages = chain.stages;
    const kernels::ChainBackward& pass = sample.pass;
    const int64_t channels = chain.channels;
    const auto activated = [&](int64_t at) {
      float y = sample.source[at];
      if (!stages.scale.empty()) y *= stages.scale[at % channels];
      if (!stages.shift.empty()) y += stages.shift[at % channels];
      if (sample.residual) y += sample.residual[at];
      return std::clamp(y, stages.low, stages.high);
    };
    std::vector<float> ends(sample.outputs);
    std::vector<float> behind_affine(sample.count);
    for (int64_t i = 0; i < sample.outputs; ++i) {
      int64_t winner = i;
      if (stages.pool) {
        const int64_t row = chain.width * channels;
        const int64_t column = i % (row / 2) / channels;
        const int64_t corner = i / (row / 2) * 2 * row + 2 * column * channels + i % channels;
        winner = corner;
        for (const int64_t other : {corner + channels, corner + row, corner + row + channels}) {
          if (activated(other) > activated(winner)) winner = other;
        }
      }
      const float y = ends[i] = activated(winner);
      float dy = static_cast<const float*>(pass.grad.data)[i];
      if (const auto& lattice = stages.lattice) {
        const float v = (y - lattice->offset) / lattice->step;
        const float bounded = std::clamp(v, lattice->lowest_level, lattice->highest_level);
        ends[i] = std::nearbyint(bounded) + lattice->zero_point;
        step += dy * (std::nearbyint(bounded) - (bounded == v ? v : 0));
        if (bounded != v) outside += std::exchange(dy, 0);
      }
      behind_affine[winner] = y > stages.low && y < stages.high ? dy : 0;
    }
    out = cast(tensor(ends), stages.lattice ? DType::Int8 : DType::Float32);
    dz = tensor(behind_affine);

    std::vector<double> combined(sample.count);
    sums.resize(channels);
    centered_sums.resize(channels);
    for (int64_t i = 0; i < sample.count; ++i) {
      const int64_t c = i % channels;
      const double centered = sample.source[i] - pass.mean[c];
      sums[c] += behind_affine[i];
      centered_sums[c] += behind_affine[i] * centered;
      combined[i] = pass.gain[c] * behind_affine[i] + pass.slope[c] * centered + pass.bias[c];
    }
    dx = rounded(combined, {sample.count});
  }

  Tensor out;
  Tensor dz;
  Tensor dx;
  std::vector<double> sums;
  std::vector<double> centered_sums;
  double step = 0;
  double outside = 0;
};

void check_chain(int64_t rows, int64_t width, int64_t channels, int stages) {
  CAPTURE(stages);
  CAPTURE(channels);
  const Sample sample(rows, width, channels, stages);
  const PlainChain plain(sample);
  on_each_path([&] {
    const Tensor out = full(plain.out.shape(), 99, plain.out.dtype());
    kernels::chain_forward(sample.chain(), kernels::Results::in(out));
    CHECK(identical(out, plain.out));

    const Tensor dz = full({sample.count}, 99);
    auto sums =
        kernels::chain_backward(sample.chain(), {sample.pass.grad, nullptr, mutable_data(dz)});
    CHECK(identical(dz, plain.dz));
    CHECK(close(tensor<double>({sums.step, sums.outside}),
                tensor<double>({plain.step, plain.outside}), 1e-4));

    sums = kernels::chain_backward(sample.chain(), {sample.pass.grad, sample.pass.mean});
    CHECK(close(tensor(sums.dz), tensor(plain.sums), 1e-4));
    CHECK(close(tensor(sums.dz_centered), tensor(plain.centered_sums), 1e-4));

    kernels::ChainBackward with_gain = sample.pass;
    with_gain.out = mutable_data(dz);
    kernels::chain_backward(sample.chain(), with_gain);
    CHECK(close(dz, plain.dx));
  });
}

TEST_CASE("the chain matches its stages in every combination") {
  for (int stages = 0; stages <= kAllStages; ++stages) {
    for (const int64_t channels : {1, 16, 19}) check_chain(4, 6, channels, stages);
  }
}

TEST_CASE("the chain matches its stages over many tiles and threads") {
  for (const int stages : {kClamp | kQuantize, kAllStages - kPool, kAllStages}) {
    check_chain(78, 14, 37, stages);
  }
  check_chain(6, 2, 3001, kAllStages - kPool);
}

TEST_CASE("the chain's sums do not depend on the thread count") {
  const Sample sample(200, 14, 37, kAllStages);
  Tensors results;
  on_each_thread_count([&] {
    auto sums = kernels::chain_backward(sample.chain(), {sample.pass.grad, sample.pass.mean});
    sums.dz_centered.push_back(sums.step);
    results.push_back(tensor(sums.dz_centered));
  });
  CHECK(identical(results[0], results[1]));
}

TEST_CASE("a clamp with only an upper bound stops the gradient there") {
  const std::vector<float> source = {-5, 1, 3};
  const std::vector<float> grad = {1, 2, 3};
  std::vector<float> dz(3);
  kernels::chain_backward({.stages = {.high = 2}, .pixels = 3, .source = source.data()},
                          {grad.data(), nullptr, dz.data()});
  CHECK(dz == std::vector<float>{1, 2, 0});
}

TEST_CASE("NaN passes the clamp and the pool from any place, and no code hides it") {
  on_each_path([] {
    for (int at = 0; at < 4 * 19; ++at) {
      std::vector<float> source(4 * 19, 1);
      source[at] = NAN;
      Epilogue stages{.low = 0, .pool = true};
      const Chain chain{stages, 4, 19, 2, source.data()};
      std::vector<float> out(19);
      kernels::chain_forward(chain, out.data());
      CHECK(std::isnan(out[at % 19]));
      stages.lattice = {1, 0, 0, -8, 7};
      CHECK(fails([&] { kernels::chain_forward(chain, out.data()); }, {"NaN"}));
    }
  });
}

TEST_CASE("a gate refuses a NaN in any image in the layer's name, unless any values will do") {
  constexpr int64_t kPixels = 4096;
  constexpr int64_t kChannels = 16;
  const Epilogue stages{.lattice = kernels::Lattice{1, 0, 0, -8, 7}};
  const std::vector<float> factors(2 * kChannels, 1);
  const PathScope layer(std::make_shared<const std::string>("block.gate"));
  on_each_thread_count([&] {
    for (const int64_t image : {0, 1}) {
      std::vector<float> source(2 * kPixels * kChannels, 1);
      source[image * kPixels * kChannels] = NAN;
      std::vector<int8_t> codes(source.size());
      const auto run = [&] {
        kernels::gate_forward(
            {{stages, 2 * kPixels, kChannels, 0, source.data()}, 2, factors.data()},
            {codes.data(), DType::Int8});
      };
      CHECK(fails(run, {"quantize in \"block.gate\"", "NaN"}));
      const kernels::AnyValues any_values;
      CHECK_NOTHROW(run());
    }
  });
}

TEST_CASE("bfloat16 gets the nearest number, and any NaN stays one") {
  const std::vector<std::pair<uint32_t, uint16_t>> cases = {
      {0x3F807FFF, 0x3F80}, {0x3F808001, 0x3F81}, {0xBFFFFFFF, 0xC000},
      {0x80000000, 0x8000}, {0x7F7FFFFF, 0x7F80}, {0xFF800000, 0xFF80}};
  const auto rounded_bits = [](uint32_t bits) {
    const auto number = std::bit_cast<float>(bits);
    uint16_t half = 0;
    kernels::convert(1, &number, {&half, DType::BFloat16});
    return half;
  };
  on_each_path([&] {
    for (const auto& [bits, expected] : cases) CHECK(rounded_bits(bits) == expected);
    for (const uint32_t nan : {0x7FFFFFFFU, 0xFFFFFFFFU, 0x7F800001U})
      CHECK((rounded_bits(nan) & 0x7FFF) > 0x7F80);
  });
}

// Steps and scales are such that many values lie on a tie or right beside one, and some shifts are
// so large that the chain itself rounds coarsely.
TEST_CASE("every 16-bit sum gets the code that the true division gives") {
  constexpr int64_t kChannels = 21;
  std::vector<int16_t> sums(65536 * kChannels);
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = static_cast<int16_t>(i / kChannels);
  for (const kernels::Lattice& lattice : {kernels::Lattice{0.1F, 0, 3, -3, 252, Encoding::Unsigned},
                                          {0.37F, -5.1F, 0, -128, 127},
                                          {3e-5F, 0, -8, 0, 15},
                                          {1e-36F, 0, 0, -8, 7}}) {
    Epilogue stages{.high = 200 * lattice.step, .lattice = lattice};
    for (int c = 0; c < kChannels; ++c) {
      stages.scale.push_back(lattice.step / static_cast<float>(c % 2 == 0 ? 2 + 10 * c : -c * c));
      stages.shift.push_back(lattice.offset +
                             lattice.step * static_cast<float>(c * c * c % 977) / 2);
    }
    stages.scale[0] = lattice.step * 0.7F;
    stages.shift[0] = lattice.step * 20000.1F;
    std::vector<uint8_t> expected(sums.size());
    for (size_t i = 0; i < sums.size(); ++i) {
      const float y =
          static_cast<float>(sums[i]) * stages.scale[i % kChannels] + stages.shift[i % kChannels];
      const float v = (std::min(y, stages.high) - lattice.offset) / lattice.step;
      const float level =
          std::nearbyint(std::clamp(v, lattice.lowest_level, lattice.highest_level));
      expected[i] = static_cast<uint8_t>(static_cast<int>(level + lattice.zero_point));
    }
    on_each_path([&] {
      std::vector<uint8_t> codes(sums.size());
      kernels::chain_forward({stages, 65536, kChannels, 0, {sums.data(), DType::Int16}},
                             {codes.data(), DType::UInt8});
      CHECK(codes == expected);
    });
  }
}

TEST_CASE("channel moments keep a small variance beside a large mean") {
  for (const Pair size : {Pair(2, 1), Pair(5, 19), Pair(3001, 37), Pair(70001, 1), Pair(9, 4099)}) {
    const int64_t pixels = size.h;
    const int64_t channels = size.w;
    CAPTURE(pixels);
    const auto source = Generator(1).normal({pixels * channels}, 1000, 0.1F).to_vector();
    std::vector<double> mean(channels);
    std::vector<double> variance(channels);
    for (size_t i = 0; i < source.size(); ++i) mean[i % channels] += 1.0 * source[i] / pixels;
    for (size_t i = 0; i < source.size(); ++i) {
      variance[i % channels] += std::pow(source[i] - mean[i % channels], 2) / pixels;
    }
    on_each_path([&] {
      const auto moments = kernels::channel_moments(source.data(), pixels, channels);
      CHECK(close(tensor(moments.mean), tensor(mean), 1e-9));
      CHECK(close(tensor(moments.variance), tensor(variance), 1e-4));
    });
  }
}

TEST_CASE("a kernel runs in a destructor that outlasts its thread's scratch memory") {
  struct Late {
    void run() const {
      const std::vector<float> source = {1, 3};
      means->push_back(kernels::channel_moments(source.data(), 2, 1).mean[0]);
    }
    ~Late() { run(); }

    std::vector<double>* means;
  };
  std::vector<double> means;
  std::thread([&] {
    thread_local const Late late{&means};
    late.run();
  }).join();
  CHECK(means == std::vector<double>{2, 2});
}

}  // namespace
}  // namespace stepgrad::testing
