#include "autograd/op_table.hpp"

#include <mutex>

#include "autograd/graph.hpp"

namespace stepgrad::detail {
namespace {

const OpTable& built_in() {
  static const OpTable table = [] {
    OpTable filled;
    for (const auto list :
         {list_activation_ops, list_binary_ops, list_conv_ops, list_loss_ops, list_matmul_ops,
          list_normalization_ops, list_pooling_ops, list_quantize_ops, list_reduction_ops,
          list_repeating_ops, list_resize_ops, list_shape_ops, list_unary_ops}) {
      list(filled);
    }
    return filled;
  }();
  return table;
}

std::mutex users_ops_mutex;

auto& users_ops() {
  static std::map<std::string, std::shared_ptr<const Op>, std::less<>> by_name;
  return by_name;
}

void expect_understood(const Graph::Node& node, const Attributes& understood) {
  for (const auto& entry : node.attributes) {
    if (!understood.contains(entry.first)) {
      fail(node.op, "attribute \"{}\" is unknown", entry.first);
    }
  }
}

}  // namespace

std::shared_ptr<const Op> find_users_op(std::string_view name) {
  const std::lock_guard lock(users_ops_mutex);
  const auto found = users_ops().find(name);
  return found == users_ops().end() ? nullptr : found->second;
}

void add_users_op(const std::shared_ptr<const Op>& op) {
  if (built_in().rows.contains(op->name()))
    fail("register_op", "\"{}\" is the name of a built-in op", op->name());
  const std::lock_guard lock(users_ops_mutex);
  users_ops()[std::string(op->name())] = op;
}

Fields fields_of(const Op& op) {
  Fields saving;
  // Saving only reads the op.
  const_cast<Op&>(op).fields(saving);
  return saving;
}

std::shared_ptr<const Op> make_op(const Graph::Node& node) {
  if (auto op = find_users_op(node.op)) {
    expect_understood(node, {});
    return op;
  }
  const auto row = built_in().rows.find(node.op);
  if (row == built_in().rows.end()) {
    fail(node.op,
         "the op is unknown; if it is your own, call register_op before loading the "
         "model, and otherwise upgrade stepgrad");
  }
  const int inputs = row->second.inputs;
  if (inputs != OpTable::kAnyCount && inputs != std::ssize(node.inputs)) {
    fail(node.op, "it takes {} inputs, not {}", inputs, node.inputs.size());
  }
  const std::shared_ptr<Op> op = row->second.make();
  Fields loading(node.attributes);
  try {
    op->fields(loading);
  } catch (const Error& error) {
    fail(node.op, "{}", error.what());
  }
  expect_understood(node, loading.attributes);
  return op;
}

}  // namespace stepgrad::detail
