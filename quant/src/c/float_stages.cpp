#include "c/float_stages.hpp"

#include <cmath>

#include <stepgrad/autograd/math.hpp>

#include "c/places.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad::quant::c {

using namespace detail;
using enum FloatStage::Op;
using Stages = std::vector<FloatStage>;

namespace {

// The constant with which an operation changes nothing, not even the sign of a zero.
float neutral_of(FloatStage::Op op) {
  if (op == Add) return -0.0F;
  if (op == Multiply || op == Divide) return 1;
  return op == AtMost ? INFINITY : -INFINITY;
}

}  // namespace

Stages scaling_stages(const Epilogue& scaling, const Shape& shape, int axis) {
  const Shape along = along_axis(static_cast<int>(shape.size()), axis, shape[axis]);
  Stages stages;
  if (!scaling.scale.empty())
    stages.push_back({Multiply, spread(tensor(scaling.scale, along), shape)});
  if (!scaling.shift.empty()) stages.push_back({Add, spread(tensor(scaling.shift, along), shape)});
  return stages;
}

std::optional<Stages> stages_of(const Plan& plan, int node) {
  const Graph::Node& entry = plan.analysis.graph.nodes[node];
  const Shape& shape = plan.inferred.types[entry.output].shape();
  const Tensors constants = plan.constants_of(node);
  const auto all = [&](double value) { return full(shape, value); };
  if (plan.is_fixed_norm(node) || plan.inferred.traits[node].stage == Stage::Clamp) {
    Epilogue epilogue;
    plan.analysis.ops[node]->join(epilogue, constants);
    if (plan.is_fixed_norm(node)) return scaling_stages(epilogue, shape, 1);
    if (std::isinf(epilogue.high)) return Stages{{Relu, all(epilogue.low)}};
    return Stages{{Relu, all(epilogue.low)}, {AtMost, all(epilogue.high)}};
  }
  if (entry.op == "clamp") {
    return Stages{{AtLeast, all(std::get<double>(entry.attributes.at("low")))},
                  {AtMost, all(std::get<double>(entry.attributes.at("high")))}};
  }

  if (constants.size() != 2 || constants[0].defined() == constants[1].defined())
    return std::nullopt;
  const bool is_left = constants[1].defined();  // Of the varying operand.
  if (plan.inferred.types[entry.inputs[is_left ? 0 : 1]].shape() != shape) return std::nullopt;
  const auto by = [&] { return spread(constants[is_left ? 1 : 0], shape); };
  if (entry.op == "add") return Stages{{Add, by()}};
  if (entry.op == "multiply") return Stages{{Multiply, by()}};
  if (entry.op == "divide" && is_left) return Stages{{Divide, by()}};
  if (entry.op == "subtract")
    return is_left ? Stages{{Add, by() * -1}} : Stages{{Multiply, all(-1)}, {Add, by()}};
  return std::nullopt;
}

// Parts whose next stages differ take turns, and the others meanwhile get a neutral constant.
Stages concatenated(std::vector<Stages> parts, const Tensors& places, int axis) {
  Stages stages;
  for (const Stages& leader : parts) {
    while (!leader.empty()) {
      const FloatStage::Op op = leader.front().op;
      Tensors constants;
      for (size_t i = 0; i < parts.size(); ++i) {
        const bool joins = !parts[i].empty() && parts[i].front().op == op;
        constants.push_back(joins ? parts[i].front().by : full(places[i].shape(), neutral_of(op)));
        if (joins) parts[i].erase(parts[i].begin());
      }
      stages.push_back({op, kernels::concat(constants, axis)});
    }
  }
  return stages;
}

// Each stage is monotone, so the ends of the range tell.
bool stays_finite(const Stages& stages, const Shape& shape, float largest) {
  for (const float end : {-largest, largest}) {
    Tensor x = full(shape, end);
    for (const FloatStage& stage : stages) {
      x = through({stage}, x);
      if (!std::isfinite(max(abs(x)).item())) return false;
    }
  }
  return true;
}

Tensor through(const Stages& stages, Tensor x) {
  for (const auto& [op, by] : stages) {
    switch (op) {
      case Add: x = x + by; break;
      case Multiply: x = x * by; break;
      case Divide: x = x / by; break;
      case Relu: x = maximum(by, x); break;
      case AtLeast: x = maximum(x, by); break;
      case AtMost: x = minimum(x, by); break;
    }
  }
  return x;
}

}  // namespace stepgrad::quant::c
