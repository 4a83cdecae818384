#pragma once

#include <filesystem>
#include <functional>

namespace train {

// The files of a run.
inline constexpr const char* kCheckpointFile = "checkpoint.safetensors";
inline constexpr const char* kModelFile = "model.safetensors";
inline constexpr const char* kOnnxFile = "model.onnx";
inline constexpr const char* kReportFile = "report.html";
inline constexpr const char* kMetricsFile = "metrics.json";

/// The folder of --out, which belongs to this run alone while the object lives.
class OutputFolder {
 public:
  /// Makes it, and finds out before training, rather than after it, whether results can be written.
  explicit OutputFolder(const std::filesystem::path& folder);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

 private:
  int descriptor_ = -1;
};

/// Calls `write` after training; an error then adds that the checkpoint has kept the work.
void write_result(const std::function<void()>& write);

}  // namespace train
