#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <string>

#include <stepgrad/quant/model.hpp>

#include "train/metrics.hpp"

namespace train {

// The files of a run.
inline constexpr const char* kCheckpointFile = "checkpoint.safetensors";
inline constexpr const char* kModelFile = "model.safetensors";
inline constexpr const char* kOnnxFile = "model.onnx";
inline constexpr const char* kReportFile = "report.html";
inline constexpr const char* kMetricsFile = "metrics.json";
inline constexpr std::array kRunFiles = {kCheckpointFile, kModelFile, kOnnxFile, kReportFile,
                                         kMetricsFile};

/// The folder of --out, which belongs to this run alone while the object lives.
class OutputFolder {
 public:
  /// Makes it, and finds out before training, rather than after it, whether results can be written.
  explicit OutputFolder(const std::filesystem::path& folder);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  /// From now on, an error in writing adds that the checkpoint has kept the work.
  void note_checkpoint() { has_checkpoint_ = true; }
  /// Writes the model file and its ONNX form, and returns what the file holds.
  stepgrad::quant::Model write_model(const stepgrad::quant::Model& model) const;
  void write_report(const std::string& page, const Metrics& metrics) const;

  std::filesystem::path model_path() const { return folder_ / kModelFile; }
  int64_t model_bytes() const { return static_cast<int64_t>(file_size(model_path())); }

 private:
  void write_result(const std::function<void()>& write) const;

  std::filesystem::path folder_;
  bool has_checkpoint_ = false;
  int descriptor_ = -1;
};

}  // namespace train
