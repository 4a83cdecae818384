#include "mnist_qat/output_folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include <stepgrad/core/error.hpp>
#include <stepgrad/core/files.hpp>

using namespace stepgrad;

namespace {

constexpr const char* kOutputs[] = {"checkpoint.safetensors", "model.safetensors", "model.onnx",
                                    "report.html", "metrics.json"};

void expect_writable(const Settings& settings) {
  const std::filesystem::path probe = settings.output(".writable");
  try {
    write_file(probe, "yes");
  } catch (const Error& error) {
    const std::string_view message = error.what();
    throw Error(fmt::format("{}: cannot write into the folder{}", settings.out,
                            message.substr(message.rfind(':'))));
  }
  std::error_code failure;
  std::filesystem::remove(probe, failure);
  for (const char* name : kOutputs) {
    const std::filesystem::path path = settings.output(name);
    const bool folder = is_directory(path, failure);
    if (folder || (access(path.c_str(), W_OK) != 0 && errno != ENOENT)) {
      throw Error(fmt::format("{}: cannot replace it: {}", path.string(),
                              std::strerror(folder ? EISDIR : errno)));
    }
  }
}

}  // namespace

OutputFolder::OutputFolder(const Settings& settings) {
  std::error_code failure;
  std::filesystem::create_directories(settings.out, failure);
  if (failure)
    throw Error(fmt::format("{}: cannot make the folder: {}", settings.out, failure.message()));
  expect_writable(settings);
  // The lock ends with the process, however that ends. A file system without locks is no fault.
  descriptor_ = open(settings.out.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(descriptor_);
    throw Error(fmt::format(
        "{}: another run is writing into this folder; wait for it, or choose another --out",
        settings.out));
  }
}

OutputFolder::~OutputFolder() { close(descriptor_); }
