#include <stepgrad/nn/registry.hpp>

#include <cxxabi.h>

#include <cstdlib>
#include <map>
#include <mutex>

#include <stepgrad/nn/functional.hpp>
#include <stepgrad/nn/normalization.hpp>
#include <stepgrad/nn/parallel.hpp>
#include <stepgrad/nn/products.hpp>
#include <stepgrad/nn/sequential.hpp>

#include "core/fail.hpp"

namespace stepgrad::nn {
namespace {

std::string class_name(std::type_index type) {
  const std::unique_ptr<char, void (*)(void*)> readable(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  const std::string name = readable ? readable.get() : type.name();
  const size_t scope = name.rfind("::", name.ends_with('>') ? name.find('<') : std::string::npos);
  return scope == std::string::npos ? name : name.substr(scope + 2);
}

template <class... Layers>
std::map<std::string, std::type_index> by_class_name() {
  return {{class_name(typeid(Layers)), typeid(Layers)}...};
}

std::mutex mutex;

std::map<std::string, std::type_index>& types() {
  static auto table =
      by_class_name<AdaptiveAvgPool2d, AdaptiveMaxPool2d, AvgPool2d, BatchNorm1d, BatchNorm2d,
                    Conv1d, Conv2d, ConvTranspose2d, Dropout, Flatten, GELU, GroupNorm, Hardswish,
                    Identity, Lambda, LayerNorm, LeakyReLU, Linear, MaxPool2d, PReLU, ReLU, ReLU6,
                    Sequential, Sigmoid, Softmax, Swish, Tanh, ColumnParallelLinear,
                    RowParallelLinear>();
  return table;
}

// These have their names only while no other type is registered so, since programs from before
// version 0.2 may bring such layers of their own.
std::map<std::string, std::type_index> overridable_types() {
  return by_class_name<AdaptiveAvgPool1d, AdaptiveMaxPool1d, AvgPool1d, Hardsigmoid, MaxPool1d,
                       Upsample>();
}

}  // namespace

void register_layer_type(const std::string& name, std::type_index type) {
  const std::lock_guard lock(mutex);
  for (const auto& [known_name, known] : types()) {
    if ((known_name == name) != (known == type)) {
      detail::fail("register_layer_type", "\"{}\" is already the name of {}", known_name,
                   class_name(known));
    }
  }
  types().emplace(name, type);
}

std::type_index layer_type(const std::string& name) {
  const std::lock_guard lock(mutex);
  auto all = types();
  all.merge(overridable_types());
  if (const auto found = all.find(name); found != all.end()) return found->second;
  std::string names;
  for (const auto& entry : all) names += (names.empty() ? "" : ", ") + entry.first;
  detail::fail("layer_type", "no type is registered as \"{}\"; there are: {}", name, names);
}

std::string layer_type_name(std::type_index type) {
  const std::lock_guard lock(mutex);
  for (const auto& [name, known] : types()) {
    if (known == type) return name;
  }
  return class_name(type);
}

}  // namespace stepgrad::nn
