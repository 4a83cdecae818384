// Each rule looks at a call that has just been made, and gives a better value for it or nothing.
#include "import/idioms.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/normalization.hpp>
#include <stepgrad/autograd/pooling.hpp>
#include <stepgrad/autograd/shape.hpp>

#include "graph/reshaped_axis.hpp"
#include "import/activation_idioms.hpp"
#include "import/parameters.hpp"

namespace stepgrad::quant::importing {

using namespace detail;

namespace {

// Reshapes and permutations.

const Call* move_of(X y) {
  const Call* permuted = call_of(y, "permute");
  return permuted != nullptr ? permuted : call_of(y, "reshape");
}

// The axis of a move's operand that an axis of its result is, if there is one.
std::optional<int> source_axis(const Call& move, int axis) {
  if (move.op == "permute") return static_cast<int>(move.get<Shape>("axes")[axis]);
  return reshaped_axis(move.result.shape(), move.operands[0].shape(), axis);
}

// Follows axes back through a move, and returns its operand; nothing if one of them is lost.
Tensor traced_back(X y, std::vector<int>& axes) {
  const Call* move = move_of(y);
  if (move == nullptr) return {};
  for (int& axis : axes) {
    const std::optional<int> source = source_axis(*move, axis);
    if (!source) return {};
    axis = *source;
  }
  return move->operands[0];
}

std::vector<int> long_axes(X x) {
  std::vector<int> axes = row_major(x.rank());
  std::erase_if(axes, [&](int axis) { return x.size(axis) == 1; });
  return axes;
}

// Permutations that leave the elements in their order, alone or with the moves before them.
Tensor unpermuted(const Call& call) {
  if (call.op != "permute") return {};
  std::vector<int> axes = long_axes(call.result);
  Tensor x = call.result;
  for (int moves = 0; moves < 3 && (x = traced_back(x, axes)).defined(); ++moves) {
    if (std::ranges::is_sorted(axes)) return reshape(x, call.result.shape());
  }
  const Call* before = call_of(call.operands[0], "permute");
  if (before == nullptr) return {};
  axes = row_major(call.result.rank());
  return permute(traced_back(traced_back(call.result, axes), axes), axes);
}

// A mean or maximum over all but the samples and the channels of an image. With its axes kept, one
// of another rank is part of a normalization.
Tensor global_pooling(const Call& call) {
  if (call.op != "mean" && call.op != "max") return {};
  const auto pool = call.op == "mean" ? adaptive_avg_pool2d : adaptive_max_pool2d;
  Tensor x = call.operands[0];
  std::vector<int> kept = row_major(x.rank());
  std::erase_if(kept, [&](int axis) { return std::ranges::count(call.get<Shape>("axes"), axis); });
  if (kept.size() != 2 || (x.rank() != 4 && call.get<int64_t>("keepdim") != 0)) return {};
  const bool is_of_lines = x.rank() == 3 && kept == std::vector{0, 1};
  for (int moves = 0; moves < 3 && x.defined(); ++moves, x = traced_back(x, kept)) {
    if (x.rank() == 4 && kept == std::vector{0, 1}) return reshape(pool(x, 1), call.result.shape());
  }
  if (!is_of_lines) return {};
  return reshape(pool(unsqueeze(call.operands[0], 2), 1), call.result.shape());
}

// An elementwise op repeats an operand by itself, if another has the whole shape.
Tensor unexpanded(const Call& call) {
  if (!call.is_elementwise || call.operands.size() != 2) return {};
  for (size_t side = 0; side < 2; ++side) {
    Tensors operands = call.operands;
    operands[side] = operand_of(operands[side], "expand");
    if (operands[side].defined() && operands[1 - side].shape() == call.result.shape())
      return call.on(operands);
  }
  return {};
}

Tensor padded_convolution(const Call& call) {
  const Call* pad = call.op == "conv2d" ? call_of(call.operands[0], "pad") : nullptr;
  if (pad == nullptr || pad->get<std::string>("mode") != "constant" ||
      pad->get<double>("value") != 0)
    return {};
  Shape amounts = pad->get<Shape>("amounts");
  if (amounts.size() > 4 || std::ranges::min(amounts) < 0) return {};
  amounts.resize(4);
  const auto widened = [&](const char* name, size_t end) {
    const auto& own = call.get<Shape>(name);
    return Attributes::value_type(name, Shape{own[0] + amounts[2 + end], own[1] + amounts[end]});
  };
  return call.on({pad->operands[0], call.operands[1], call.operands[2]},
                 {widened("pad_before", 0), widened("pad_after", 1)});
}

// The shape that lays `size` elements along one axis of a value.
Shape along(int axis, int rank, int64_t size) { return along_axis(rank - axis, 0, size); }

// The only axis of a value of that rank along which a constant changes, if there is just one.
std::optional<int> only_axis(X constant, int rank) {
  const std::vector<int> axes = long_axes(constant);
  return axes.size() == 1 ? std::optional(axes[0] + rank - constant.rank()) : std::nullopt;
}

// The operands of an elementwise op as they would be before `move`; none if one has no such form.
Tensors before_move(const Call& call, const Call& move) {
  Tensors operands;
  for (X x : call.operands) {
    if (const Call* other = call_of(x, move.op)) {
      const bool alike = move.op == "permute"
                             ? other->attributes == move.attributes
                             : x.shape() == call.result.shape() &&
                                   other->operands[0].shape() == move.operands[0].shape();
      if (!alike) return {};
      operands.push_back(other->operands[0]);
    } else if (!varies(x) && x.numel() == 1) {
      operands.push_back(reshape(x, {}));
    } else {
      const std::optional<int> axis = varies(x) ? std::nullopt : only_axis(x, call.result.rank());
      const std::optional<int> source = axis ? source_axis(move, *axis) : std::nullopt;
      if (!source) return {};
      operands.push_back(reshape(x, along(*source, move.operands[0].rank(), x.numel())));
    }
  }
  return operands;
}

// A pad's amounts as they would be before `move`.
std::optional<Shape> amounts_before_move(const Call& pad, const Call& move) {
  const auto& amounts = pad.get<Shape>("amounts");
  Shape moved;
  for (size_t pair = 0; 2 * pair < amounts.size(); ++pair) {
    if (amounts[2 * pair] == 0 && amounts[2 * pair + 1] == 0) continue;
    const int axis = move.result.rank() - 1 - static_cast<int>(pair);
    const std::optional<int> source = source_axis(move, axis);
    if (!source || move.result.size(axis) == 1) return std::nullopt;
    const size_t place = 2 * static_cast<size_t>(move.operands[0].rank() - 1 - *source);
    moved.resize(std::max(moved.size(), place + 2));
    std::copy_n(&amounts[2 * pair], 2, &moved[place]);
  }
  return moved;
}

// One pass over a network, for the rules that must know what else reads a value.
class Pass {
 public:
  explicit Pass(bool folds) : folds_(folds) {}

  Network over(const Network& network) {
    std::map<const Call*, int> readers;
    for (X y : network.outputs) ++readers[call_of(y)];
    for (const Call* call : network.calls()) {
      for (X x : call->operands) ++readers[call_of(x)];
    }
    return network.remade(network.inputs, [&](const Call& call, const Tensors& operands) {
      Tensor y = improved(call.on(operands));
      Tensor x = readers[&call] > 1 ? y : Tensor();
      while (x.defined() && shared_.insert(call_of(x)).second)
        x = move_of(x) != nullptr ? move_of(x)->operands[0] : Tensor();
      return y;
    });
  }

 private:
  Tensor improved(X y) {
    // Only a file that is made to cause work has longer chains.
    constexpr int kDeepest = 6;
    const Call& call = *call_of(y);
    if (call.op.empty() || y.numel() == 0 || call.operands[0].numel() == 0 || depth_ == kDeepest)
      return y;
    ++depth_;
    Tensor better = before_moves(call);
    for (const auto rule :
         {clamped, gated, normalized, unpermuted, global_pooling, unexpanded, padded_convolution}) {
      if (!better.defined()) better = rule(call);
    }
    if (!better.defined()) better = before_picking(call);
    if (!better.defined() && folds_) better = folded(call);
    if (!better.defined() && folds_) better = as_batch_norm(call);
    --depth_;
    return better.defined() ? better : y;
  }

  // The call that makes `x`, if nothing else reads that.
  const Call* own_call(X x) const { return shared_.contains(call_of(x)) ? nullptr : call_of(x); }

  // Doing an op before a move brings it next to its product, and the move next to its inverse.
  Tensor before_moves(const Call& call) {
    const Call* move = move_of(*std::ranges::find_if(call.operands, varies));
    if (move == nullptr || move->result.rank() != call.result.rank()) return {};
    Tensors operands;
    Attributes changes;
    if (call.is_elementwise) {
      operands = before_move(call, *move);
    } else if (call.op == "batch_norm" && varies(call.operands[0]) && source_axis(*move, 1) == 1) {
      operands = call.operands;
      operands[0] = move->operands[0];
    } else if (const auto amounts =
                   call.op == "pad" ? amounts_before_move(call, *move) : std::nullopt) {
      operands = {move->operands[0]};
      changes["amounts"] = *amounts;
    }
    if (operands.empty()) return {};
    const Tensor y = improved(call.on(operands, changes));
    return move->op == "permute" ? move->on({y}) : move->on({y}, {{"shape", call.result.shape()}});
  }

  // A ReLU goes in front of an op that only picks elements or adds zeros.
  Tensor before_picking(const Call& call) {
    const Call* pick =
        call.op == "relu" || call.op == "relu6" ? own_call(call.operands[0]) : nullptr;
    if (pick == nullptr ||
        !(pick->op == "max_pool2d" || pick->op == "slice" ||
          (pick->op == "pad" && pick->get<double>("value") == 0)) ||
        own_call(pick->operands[0]) == nullptr)
      return {};
    return pick->on({improved(call.on(pick->operands))});
  }

  // TensorFlow's BatchNorm is a Mul and an Add. Behind a Div or a Mul, they end another norm.
  Tensor as_batch_norm(const Call& call) const {
    const Call* scaling = call.op == "add" ? own_call(call.operands[0]) : nullptr;
    if (scaling == nullptr || scaling->op != "multiply") return {};
    const Call* source = call_of(scaling->operands[0]);
    const auto is_for_channels = [&](X x) {
      return !varies(x) && only_axis(x, call.result.rank()) == 1 && !is_mask(x);
    };
    if (source == nullptr || !source->is_feature || source->op == "divide" ||
        source->op == "multiply" || source->result.shape() != call.result.shape() ||
        call.result.rank() > 4 || !is_for_channels(scaling->operands[1]) ||
        !is_for_channels(call.operands[1]))
      return {};
    const Shape channels = {call.result.size(1)};
    return batch_norm(source->result, zeros(channels),
                      full(channels, 1 - BatchNormFuncOptions().eps),
                      reshape(scaling->operands[1], channels), reshape(call.operands[1], channels));
  }

  // Arithmetic with a constant for each channel goes into the weight and the bias before it.
  Tensor folded(const Call& call) const {
    const bool scales = call.op == "multiply" || call.op == "divide";
    if (!scales && call.op != "add" && call.op != "subtract") return {};
    const bool commutes = call.op == "add" || call.op == "multiply";
    const size_t side = commutes && varies(call.operands[1]) ? 1 : 0;
    const Call* layer = own_call(call.operands[side]);
    X constant = call.operands[1 - side];
    if (layer == nullptr || varies(constant) || layer->result.shape() != call.result.shape() ||
        !becomes_child(layer->op) ||
        std::any_of(layer->operands.begin() + 1, layer->operands.end(), varies))
      return {};
    const int axis = layer->op == "linear" ? call.result.rank() - 1 : 1;
    const bool is_transposed = layer->op == "conv_transpose2d";
    if ((constant.numel() > 1 && only_axis(constant, call.result.rank()) != axis) ||
        (scales && is_transposed && layer->get<int64_t>("groups") != 1) ||
        !std::isfinite(sum(call.op == "divide" ? 1 / constant : constant).item()))
      return {};

    Tensors operands = layer->operands;
    Tensor& weight = operands[1];
    Tensor& bias = operands[2];
    Tensor each = reshape(constant, {-1});
    if (each.numel() != call.result.size(axis)) each = expand(each, {call.result.size(axis)});
    if (scales) weight = call.on({weight, reshape(each, along(is_transposed, weight.rank(), -1))});
    if (bias.defined()) {
      bias = call.on({bias, each});
    } else if (!scales) {
      bias = call.op == "add" ? each : -each;
    }
    return layer->on(operands);
  }

  bool folds_;
  int depth_ = 0;
  std::set<const Call*> shared_;
};

}  // namespace

// Folding comes second, or it would take the 3 of a hardsigmoid for a bias.
Network simplified(const Network& network) { return Pass(true).over(Pass(false).over(network)); }

}  // namespace stepgrad::quant::importing
