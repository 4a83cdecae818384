#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <stepgrad/core/state_dict.hpp>

namespace stepgrad {

/// One part of a checkpoint, such as `{"model", net}`.
struct CheckpointPart {
  std::string name;
  Stateful& object;
};

/// The state of a whole training run, saved to and restored from one safetensors file.
class Checkpoint {
 public:
  /// Refers to the parts, which must outlive it; a file made with other `settings` will be refused.
  explicit Checkpoint(std::vector<CheckpointPart> parts,
                      std::map<std::string, std::string> settings = {});

  /// Writes all parts, replacing any earlier file atomically; all ranks call it, and rank 0 writes.
  void save(const std::filesystem::path& path) const;
  /// Restores all parts, or throws and leaves all of them as they were.
  void load(const std::filesystem::path& path);

 private:
  std::vector<CheckpointPart> parts_;
  std::map<std::string, std::string> settings_;
};

}  // namespace stepgrad
