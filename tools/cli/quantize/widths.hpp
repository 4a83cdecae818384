#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <stepgrad/quant/config.hpp>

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

/// Reads PATTERN=W/A, or gives nothing.
std::optional<LayerBits> parse_layer_bits(const std::string& text);

/// The widths of a model's products.
class WidthTable {
 public:
  /// The first and last product get 8 bits and the others `usual`; then each exception applies in
  /// turn. One that matches no product is an error.
  WidthTable(const std::vector<std::string>& products, Widths usual,
             const std::vector<LayerBits>& exceptions);

  /// The config in which `method` finds each range: activations are unsigned with a zero point,
  /// and weights signed with a step for each channel.
  stepgrad::quant::Config config(
      const std::function<stepgrad::quant::QuanterFactory(const stepgrad::quant::Spec&)>& method)
      const;
  /// The fewest bits of any weight or input.
  int narrowest() const;

 private:
  Widths usual_;
  stepgrad::nn::Named<Widths> products_;
};

}  // namespace commands
