#pragma once

#include <functional>
#include <map>
#include <string>

#include "autograd/op.hpp"

namespace stepgrad::detail {

/// The built-in ops by name, from which a saved graph is rebuilt.
class OpTable {
 public:
  static constexpr int kAnyCount = -1;

  struct Row {
    int inputs;
    std::function<std::shared_ptr<Op>()> make;
  };

  template <class Kind, class... Arguments>
  void add(int inputs, Arguments... arguments) {
    const auto make = [=] { return std::make_shared<Kind>(arguments...); };
    rows.emplace(make()->name(), Row{inputs, make});
  }

  std::map<std::string, Row, std::less<>> rows;
};

// Each file of ops lists its own. Static linking would drop objects that registered themselves.
void list_activation_ops(OpTable& table);
void list_binary_ops(OpTable& table);
void list_conv_ops(OpTable& table);
void list_loss_ops(OpTable& table);
void list_matmul_ops(OpTable& table);
void list_normalization_ops(OpTable& table);
void list_pad_ops(OpTable& table);  ///< Part of the shape ops.
void list_pooling_ops(OpTable& table);
void list_quantize_ops(OpTable& table);
void list_reduction_ops(OpTable& table);
void list_repeating_ops(OpTable& table);
void list_resize_ops(OpTable& table);
void list_shape_ops(OpTable& table);
void list_unary_ops(OpTable& table);

}  // namespace stepgrad::detail
