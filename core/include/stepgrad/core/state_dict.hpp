#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <stepgrad/core/tensor.hpp>

namespace stepgrad {

/// Named tensors and named strings: the content of a safetensors file.
struct StateDict {
  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> metadata;

  /// The tensor of that name, or an error that names it.
  const Tensor& at(const std::string& name) const;
  /// Adds all of `part` under "prefix.".
  void merge(const std::string& prefix, const StateDict& part);
  /// What stands under "prefix.", with that prefix removed.
  StateDict under(const std::string& prefix) const;
  /// A deep copy, which later changes to these tensors leave as it is.
  StateDict clone() const;
};

/// What can be saved and restored: a layer, optimizer, schedule, loader or generator.
class Stateful {
 public:
  virtual ~Stateful() = default;
  /// The current state; its tensors may be the live ones rather than copies.
  virtual StateDict state_dict() const = 0;
  /// Restores the state whole, or throws and changes nothing.
  virtual void load_state_dict(const StateDict& state) = 0;
};

/// Copies tensors by name, or lists the missing, unexpected and misshapen ones and copies nothing.
void copy_state(const StateDict& from, const StateDict& into);

/// Writes a safetensors file, replacing any earlier one atomically.
void save_safetensors(const StateDict& state, const std::filesystem::path& path);

/// Reads a safetensors file.
StateDict load_safetensors(const std::filesystem::path& path);

}  // namespace stepgrad
