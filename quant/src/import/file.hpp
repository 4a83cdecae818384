#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/fail.hpp"
#include "core/tensor_impl.hpp"

// An ONNX file as it is written, before anything in it is believed.
namespace stepgrad::quant::importing {

/// Bytes of the file, which may be anything.
using Text = std::string_view;

struct FileTensor {
  Text name;
  int64_t type = 0;
  Shape shape;

  // One of these holds the elements.
  Text raw;
  std::string reals;
  std::vector<int64_t> integers;
  std::map<Text, Text> external;
};

/// A single number is a list of one.
struct FileAttribute {
  std::vector<int64_t> integers;
  std::vector<float> reals;
  Text text;
  FileTensor tensor;
  Text graph;
};

/// The name of an If's condition, and the value for which one of its branches runs.
using Condition = std::pair<Text, bool>;

struct FileNode {
  Text op;
  Text domain = {};  ///< Empty for ONNX's own.
  Text name = {};
  Text modules = {};  ///< The Python list of module paths that PyTorch's present exporter leaves.
  std::vector<Text> inputs = {};
  std::vector<Text> outputs = {};
  std::map<Text, FileAttribute> attributes = {};
  std::vector<Condition> conditions = {};  ///< Of the branches that it is in, outermost first.
};

struct FileInput {
  Text name;
  int64_t type = 0;
  std::optional<Shape> shape;  ///< With -1 for a size that is left open.
};

struct OnnxFile {
  /// Throws if it is no ONNX file, and says what it is instead if that can be told.
  explicit OnnxFile(const std::filesystem::path& file);
  OnnxFile(const OnnxFile&) = delete;
  OnnxFile& operator=(const OnnxFile&) = delete;

  std::filesystem::path path;
  std::string bytes;
  Text producer;
  int64_t opset = 0;
  std::vector<FileNode> nodes;  ///< With both branches in the place of an If.
  std::map<Text, FileTensor> initializers;
  std::vector<FileInput> inputs;  ///< Without the initializers that old files list here too.
  std::vector<Text> outputs;
};

/// The parts between separators, without the empty ones.
std::vector<Text> split(Text text, char separator);

/// Text of the file for a message: short, and with nothing that a terminal would act on.
std::string printable(Text text);

/// Throws an Error to which the callers add the node and the file.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

void expect_at_most(size_t count, int64_t most, std::string_view things);

}  // namespace stepgrad::quant::importing
