// The proof looks only at crossings. These tests put every sum through the kernel's own code, and
// compare with the formula of docs/formats.md.
#include "c/forms.hpp"

#include <bit>
#include <cmath>
#include <map>

#include "support/checks.hpp"
// Last, since it defines macros with plain names.
#include "c/kernels/requantize.h"

using namespace stepgrad;
using quant::c::Range;
using quant::c::Requantizer;

namespace {

struct Layer {
  Layer(int bits, float zero, float step, bool relu) {
    const auto highest = static_cast<float>((1 << bits) - 1);
    epilogue.lattice = {step, 0, zero, -zero, highest - zero, Encoding::Unsigned};
    if (relu) epilogue.low = 0;
  }

  void add(Range range, float scale, float shift) {
    ranges.push_back(range);
    epilogue.scale.push_back(scale);
    epilogue.shift.push_back(shift);
  }

  uint32_t expected(size_t c, int64_t sum) const {
    const auto& grid = *epilogue.lattice;
    const float y =
        std::max(static_cast<float>(sum) * epilogue.scale[c] + epilogue.shift[c], epilogue.low);
    const float level =
        std::clamp(std::nearbyint(y / grid.step), grid.lowest_level, grid.highest_level);
    return static_cast<uint32_t>(level + grid.zero_point);
  }

  // Returns the form's name. Of a very wide range, it takes every `stride`th sum.
  std::string check(int64_t stride = 1) const {
    const Requantizer form = quant::c::product_form(ranges, epilogue);
    std::vector<uint32_t> floats;
    floats.reserve(form.floats.size());
    for (const float x : form.floats) floats.push_back(std::bit_cast<uint32_t>(x));
    const requantizer kernel = {form.wide,
                                static_cast<uint32_t>(form.lift),
                                static_cast<uint32_t>(form.shift),
                                static_cast<uint32_t>(form.guard),
                                form.low,
                                form.high,
                                nullptr,
                                floats.data(),
                                std::bit_cast<uint32_t>(form.lattice.step),
                                quant::zero_code(form.lattice),
                                nullptr};
    int64_t wrong = 0;
    for (uint32_t c = 0; c < ranges.size(); ++c) {
      const line own = {form.lines[c].slope, form.lines[c].intercept};
      for (int64_t sum = ranges[c].least; sum <= ranges[c].most; sum += stride)
        wrong += product_code(&kernel, c, own, static_cast<uint32_t>(sum)) != expected(c, sum);
    }
    CHECK(wrong == 0);
    return quant::c::name_of(form);
  }

  std::vector<Range> ranges;
  detail::Epilogue epilogue;
};

}  // namespace

TEST_CASE("every form gives the float arithmetic's code at every sum") {
  Generator random(1);
  const auto between = [&](float low, float high) { return random.uniform({}, low, high).item(); };
  std::map<std::string, int> forms;
  for (int round = 0; round < 36; ++round) {
    const int bits = std::array{2, 4, 8}.at(round % 3);
    const int64_t largest = std::array{300, 8000, 150'000}.at(round / 3 % 3);
    Layer layer(bits, static_cast<float>(random.below(3)), between(0.01F, 2), round % 2 == 0);
    const float usual =
        layer.epilogue.lattice->step * static_cast<float>(4 << bits) / static_cast<float>(largest);
    for (const float gain : {1.0F, -0.3F, round % 4 == 0 ? 300.0F : 2.0F})
      layer.add({-largest, largest - random.below(largest)}, gain * usual * between(0.5F, 1),
                between(-2, 2));
    layer.add({-largest, largest}, 0, between(-2, 2));
    layer.add({0, 0}, usual, between(-2, 2));
    ++forms[layer.check()];
  }
  for (const std::string form : {"32-bit", "64-bit", "64-bit, guarded"})
    CHECK_MESSAGE(forms[form] > 0, form);
}

TEST_CASE("exact ties go to even, which no line does") {
  Layer layer(8, 128, 1, false);
  layer.add({-1000, 1000}, 0.25F, 0);
  layer.add({-1000, 1000}, -0.5F, 0.5F);
  CHECK(layer.check() == "32-bit, guarded");
}

TEST_CASE("sums that floats cannot hold, and scales at the ends of their range") {
  Layer wide(8, 3, 0.1F, false);
  wide.add({-INT32_MAX, INT32_MAX}, 1.3e-8F, 0.2F);
  wide.add({-INT32_MAX, INT32_MAX}, 1e-42F, 0.05F);
  CHECK(wide.check(4099) == "64-bit, guarded");

  // The shift cancels the sum, so the floats move in steps of many codes.
  Layer coarse(8, 0, 0.01F, true);
  coarse.add({50'000'000, 50'002'000}, 0.125F, -6'250'100);
  coarse.add({-1000, 1000}, -1e30F, 0);
  CHECK(coarse.check() == "emulated float");
}
