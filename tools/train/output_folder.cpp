#include "train/output_folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include <stepgrad/core/error.hpp>
#include <stepgrad/core/files.hpp>

using namespace stepgrad;

namespace train {
namespace {

void expect_writable(const std::filesystem::path& folder) {
  const std::filesystem::path probe = folder / ".writable";
  try {
    write_file(probe, "yes");
  } catch (const Error& error) {
    const std::string_view message = error.what();
    throw Error(fmt::format("{}: cannot write into the folder{}", folder.string(),
                            message.substr(message.rfind(':'))));
  }
  std::error_code failure;
  std::filesystem::remove(probe, failure);
  for (const char* name : kRunFiles) {
    const std::filesystem::path path = folder / name;
    const bool is_folder = is_directory(path, failure);
    if (is_folder || (access(path.c_str(), W_OK) != 0 && errno != ENOENT)) {
      throw Error(fmt::format("{}: cannot replace it: {}", path.string(),
                              std::strerror(is_folder ? EISDIR : errno)));
    }
  }
}

}  // namespace

OutputFolder::OutputFolder(const std::filesystem::path& folder) : folder_(folder) {
  std::error_code failure;
  std::filesystem::create_directories(folder, failure);
  if (failure)
    throw Error(fmt::format("{}: cannot make the folder: {}", folder.string(), failure.message()));
  expect_writable(folder);
  // The lock ends with the process, however that ends. A file system without locks is no fault.
  descriptor_ = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(descriptor_);
    throw Error(fmt::format(
        "{}: another run is writing into this folder; wait for it, or choose another --out",
        folder.string()));
  }
}

OutputFolder::~OutputFolder() { close(descriptor_); }

quant::Model OutputFolder::write_model(const quant::Model& model) const {
  write_result([&] { model.save(model_path()); });
  quant::Model saved = quant::Model::load(model_path());
  write_result([&] { saved.export_onnx(folder_ / kOnnxFile); });
  return saved;
}

void OutputFolder::write_report(const std::string& page, const Metrics& metrics) const {
  write_result([&] {
    write_file(folder_ / kReportFile, page);
    write_file(folder_ / kMetricsFile, to_json(metrics));
  });
}

void OutputFolder::write_result(const std::function<void()>& write) const {
  try {
    write();
  } catch (const Error& error) {
    if (!has_checkpoint_) throw;
    throw Error(fmt::format(
        "{}; the checkpoint is saved, so --resume will write the results without training again",
        error.what()));
  }
}

}  // namespace train
