#include "cases.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <sstream>
#include <stdexcept>

namespace stepgrad::testing {
namespace {

constexpr double kTolerance = 2e-5;

enum class Memory : uint8_t { RowMajor, ChannelsLast, Reversed };

// Each input in turn takes one of these, and the upstream gradient the first.
constexpr std::array<std::array<Memory, 2>, 4> kArrangements = {{
    {Memory::RowMajor, Memory::RowMajor},
    {Memory::ChannelsLast, Memory::ChannelsLast},
    {Memory::Reversed, Memory::RowMajor},
    {Memory::ChannelsLast, Memory::Reversed},
}};

// A new tensor of the same values.
Tensor arranged(const Tensor& x, Memory memory) {
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  if (memory == Memory::Reversed) std::ranges::reverse(order);
  if (memory == Memory::ChannelsLast && x.rank() > 2) {
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  }
  std::vector<int> back(x.rank());
  for (int i = 0; i < x.rank(); ++i) back[order[i]] = i;
  const Tensor moved = permute(x, order);
  return permute(from_bytes(moved.read_bytes(), moved.shape(), x.dtype()), back);
}

StateDict answers_to(const std::string& torch) {
  static const StateDict file =
      load_safetensors(STEPGRAD_SOURCE_DIR "/tests/pytorch/answers.safetensors");
  if (!file.metadata.contains(torch)) throw std::runtime_error("new case; run make_fixture.py");
  StateDict answers;
  std::istringstream pairs(file.metadata.at(torch));
  for (std::string name, number; std::getline(pairs >> std::ws, name, '=') >> number;) {
    answers.tensors[name] = file.at(number);
  }
  return answers;
}

// Each element is held to its own size, so that a huge one cannot excuse the others; those near 0
// come from cancellation and are held to the median size, or 1 if that is less.
void expect(const std::string& name, const Tensor& actual, const Tensor& expected) {
  if (!actual.defined() || actual.shape() != expected.shape() ||
      actual.dtype() != expected.dtype()) {
    throw std::runtime_error(name + ": " + close(actual, expected).fault);
  }
  const auto got = cast(actual, DType::Float64).to_vector<double>();
  const auto wanted = cast(expected, DType::Float64).to_vector<double>();
  const double least = std::min(median_size(wanted), 1.0);
  const bool exact = expected.dtype() != DType::Float32;
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    const double error = std::abs(got[i] - wanted[i]) / std::max(std::abs(wanted[i]), least);
    if (!(error <= (exact ? 1e-13 : kTolerance))) {
      throw std::runtime_error(
          fmt::format("{}[{}] is {}, in PyTorch {}", name, i, got[i], wanted[i]));
    }
  }
}

// One run of a case in one arrangement of memory.
struct Trial {
  Trial(const StateDict& recorded, std::array<Memory, 2> arrangement)
      : answers(recorded), memory(arrangement) {
    for (const auto& [index, values] : answers.under("x").tensors) {
      const size_t i = std::stoul(index);
      in.at(i) = arranged(values, memory[i % 2]);
      if (answers.tensors.contains("dx." + index)) in[i].set_requires_grad();
    }
  }

  void check(const std::string& name, const Tensor& actual) const {
    expect(name, actual, answers.at(name));
  }
  void check_both_ways(const Tensor& y) const {
    if (answers.tensors.contains("dy")) backward(y, arranged(answers.at("dy"), memory[0]));
    check("y", y);
    for (const auto& entry : answers.under("dx").tensors) {
      check("dx." + entry.first, in.at(std::stoul(entry.first)).grad());
    }
  }

  const StateDict& answers;
  std::array<Memory, 2> memory;
  std::array<Tensor, 5> in;
};

Verdict in_all_arrangements(const char* torch, const std::function<void(const Trial&)>& run) {
  size_t i = 0;
  try {
    const StateDict answers = answers_to(torch);
    for (; i < kArrangements.size(); ++i) run(Trial(answers, kArrangements[i]));
  } catch (const std::exception& error) {
    return {fmt::format("{} in arrangement {}: {}", torch, i, error.what())};
  }
  return {};
}

}  // namespace

Verdict op_matches(const char* torch, OpCase compute) {
  return in_all_arrangements(torch, [&](const Trial& trial) {
    const auto& [a, b, c, d, e] = trial.in;
    trial.check_both_ways(compute(a, b, c, d, e));
    const NoGrad inference;
    trial.check("y", compute(a, b, c, d, e));
  });
}

Verdict layer_matches(const char* torch, LayerCase make) {
  return in_all_arrangements(torch, [&](const Trial& trial) {
    const std::shared_ptr<nn::Layer> layer = make().pointer;
    StateDict state = trial.answers.under("state");
    for (auto& entry : state.tensors) entry.second = arranged(entry.second, trial.memory[1]);
    layer->load_state_dict(state);
    trial.check_both_ways((*layer)(trial.in[0]));
    for (const auto& [name, values] : layer->named_parameters()) {
      trial.check("grad." + name, values.grad());
    }
    for (const auto& [name, values] : layer->named_buffers()) trial.check("buffer." + name, values);
    layer->eval();
    trial.check("evaluated", (*layer)(trial.in[0]));
  });
}

Verdict optimizer_matches(const char* torch, OptimizerCase make) {
  return in_all_arrangements(torch, [&](const Trial& trial) {
    const auto optimizer = make(trial.in[0].set_requires_grad(), trial.in[1].set_requires_grad());
    for (int step = 0;; ++step) {
      const StateDict grads = trial.answers.under(fmt::format("grad.{}", step));
      if (grads.tensors.empty()) break;
      optimizer->zero_grad();
      for (const auto& [index, grad] : grads.tensors) {
        trial.in.at(std::stoul(index)).set_grad(arranged(grad, trial.memory[step % 2]));
      }
      optimizer->step();
    }
    trial.check("y.0", trial.in[0]);
    trial.check("y.1", trial.in[1]);
  });
}

Verdict schedule_matches(const char* torch, ScheduleCase make) {
  return in_all_arrangements(torch, [&](const Trial& trial) {
    optim::SGD sgd({zeros({1})}, {.lr = 0.1, .momentum = 0.9});
    sgd.add_group({zeros({1})}, {.lr = 0.5, .momentum = 0.9});
    optim::Schedule schedule = make(sgd);
    const Shape shape = trial.answers.at("y").shape();
    std::vector<double> rows;
    for (; schedule.steps() < shape[0]; schedule.step()) {
      rows.insert(rows.end(), {sgd.lr(0), sgd.momentum(0), sgd.lr(1), sgd.momentum(1)});
    }
    trial.check("y", tensor(rows, shape));
  });
}

}  // namespace stepgrad::testing
