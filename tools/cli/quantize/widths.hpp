#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <stepgrad/quant/config.hpp>
#include <stepgrad/quant/graph_layer.hpp>

// How many bits each product gets.
namespace commands {

struct Widths {
  int weight = 8;
  int input = 8;
};

/// One --layer-bits.
struct LayerBits {
  std::string pattern;
  Widths widths;
};

/// As PATTERN=W/A.
std::string flag_text(const LayerBits& flag);
/// Reads PATTERN=W/A, or gives nothing.
std::optional<LayerBits> parse_layer_bits(const std::string& text);

/// The widths of a model's products.
class WidthTable {
 public:
  /// The first and last product get 8 bits and the others `usual`; then each exception applies in
  /// turn. One that matches no product is an error. What sets a weight's width sets it for all
  /// products that share the weight.
  WidthTable(stepgrad::quant::GraphLayer& net, Widths usual,
             const std::vector<LayerBits>& exceptions);

  /// The config in which `method` finds each range: activations are unsigned with a zero point,
  /// and weights signed with a step for each channel.
  stepgrad::quant::Config config(
      const std::function<stepgrad::quant::QuanterFactory(const stepgrad::quant::Spec&)>& method)
      const;
  /// The fewest bits of any weight or input.
  int narrowest() const;
  /// Whether any weight has fewer bits than its product's input.
  bool has_coarser_weights() const;

  bool has(const std::string& product) const { return widths_.contains(product); }
  Widths of(const std::string& product) const { return widths_.at(product); }
  /// The products whose weights have their width from an exception.
  const std::set<std::string>& named() const { return named_; }
  /// Gives a weight at most so many bits.
  void narrow_weight(const std::string& product, int bits);
  /// The products that have lost bits by that.
  const std::set<std::string>& narrowed() const { return narrowed_; }
  /// One exception for each product, which together give this table.
  std::vector<LayerBits> as_flags() const;
  /// All ranks call this, and take rank 0's widths of weights.
  void broadcast();

 private:
  Widths usual_;
  std::vector<std::string> products_;
  std::map<std::string, Widths> widths_;
  std::set<std::string> named_;
  std::set<std::string> narrowed_;
};

}  // namespace commands
