#pragma once

#include "mnist_qat/settings.hpp"

/// The folder of --out, which belongs to this run alone while the object lives.
class OutputFolder {
 public:
  /// Makes it, and finds out before training, rather than after it, whether results can be written.
  explicit OutputFolder(const Settings& settings);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

 private:
  int descriptor_ = -1;
};
