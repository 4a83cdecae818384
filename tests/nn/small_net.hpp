#pragma once

#include "support/checks.hpp"

namespace stepgrad::testing {

struct Block : nn::Layer {
  nn::Child conv = child("conv", nn::Conv2d(2, 3, 3, {.stride = 2, .padding = 1}));
  nn::Child norm = child("norm", nn::BatchNorm2d(3));
  Tensor forward(const Tensor& x) override { return relu(norm(conv(x))); }
};

/// From [N, 2, 4, 4] to [N, 5].
struct SmallNet : nn::Layer {
  Tensor gain = parameter("gain", ones({1}));
  nn::Child block = child("block", Block());
  nn::Child extra = child("extra", nullptr);
  nn::Child head = child("head", nn::Linear(12, 5));
  Tensor forward(const Tensor& x) override { return head(flatten(extra(block(x)), 1)) * gain; }
};

inline Tensor images() { return Generator(1).normal({3, 2, 4, 4}); }

/// The names in a list, each followed by a semicolon.
template <class List>
std::string names(const List& list) {
  std::string text;
  for (const auto& entry : list) text += entry.first + ";";
  return text;
}

}  // namespace stepgrad::testing
