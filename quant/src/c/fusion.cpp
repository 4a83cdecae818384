#include <algorithm>

#include "c/program.hpp"

namespace stepgrad::quant::c {
namespace {

bool halves(const Pooling::Axis& axis, int64_t size) {
  int64_t begin = 0;
  const auto is_next = [&](const detail::kernels::Window& window) {
    return window.begin == begin && window.end == (begin += 2);
  };
  return axis.step == 1 && std::ssize(axis.windows) == size / 2 &&
         std::ranges::all_of(axis.windows, is_next);
}

bool takes_pooling(Step& maker, const Step& reader) {
  auto* conv = std::get_if<Convolution>(&maker.work);
  const auto* pooling = std::get_if<Pooling>(&reader.work);
  if (conv == nullptr || conv->is_depthwise || conv->pools || pooling == nullptr) return false;
  // The product takes over none of these fields, so a new one must not compile until it is checked.
  // A maximum of codes is the same for any coding.
  const auto& [input, coding, rows, columns, channels, averages, falls] = *pooling;
  const detail::kernels::ConvGeometry& g = conv->spec.geometry;
  const Pair size = g.output();
  conv->pools = !averages && falls.empty() && channels == g.out_channels &&
                input.is_dense(channels, size) && halves(rows, size.h) && halves(columns, size.w);
  return conv->pools;
}

bool takes_table(Step& maker, const Step& reader) {
  const auto* copy = std::get_if<Copy>(&reader.work);
  if (copy == nullptr || !copy->in_order || copy->tables.empty() || copy->table_of.count > 1)
    return false;
  maker.requantizer->table = copy->tables;
  return true;
}

}  // namespace

void fuse(Program& program) {
  std::vector<int> readers(program.buffers.size());
  for (const Step& step : program.steps) {
    for (const int input : step.inputs) ++readers[input];
  }
  std::vector<Step> steps;
  std::map<int, size_t> makers;  // By buffer, the steps that may still take something on.
  for (Step& step : program.steps) {
    size_t index = steps.size();
    const auto maker = makers.find(step.inputs[0]);
    if (maker != makers.end() && readers[maker->first] == 1 &&
        (takes_pooling(steps[maker->second], step) || takes_table(steps[maker->second], step))) {
      index = maker->second;
      steps[index].output = step.output;
    } else {
      steps.push_back(std::move(step));
    }
    if (steps[index].requantizer && steps[index].requantizer->table.empty())
      makers[steps[index].output] = index;
  }
  program.steps = std::move(steps);
}

}  // namespace stepgrad::quant::c
