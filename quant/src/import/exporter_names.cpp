#include "import/exporter_names.hpp"

#include <algorithm>
#include <set>

#include "autograd/graph.hpp"

namespace stepgrad::quant::importing {

using namespace detail;

namespace {

bool contains(Text text, Text part) { return text.find(part) != Text::npos; }

// Letters, digits and underscores between single dots. Of a long name the end says most.
std::string cleaned(Text text) {
  constexpr size_t kLongest = 100;
  std::string name;
  for (const Text part : split(text.substr(text.size() - std::min(text.size(), kLongest)), '.')) {
    std::string word(part);
    const auto is_odd = [](char c) {
      return !((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9'));
    };
    std::ranges::replace_if(word, is_odd, '_');
    name = dotted(name, word);
  }
  return name;
}

// "/layer1/layer1.0/conv1/Conv" of PyTorch's older exporter is in "layer1.0.conv1".
std::string module_in(Text name) {
  std::vector<Text> scopes = split(name, '/');
  if (!scopes.empty()) scopes.pop_back();
  std::string path;
  for (size_t i = 0; i < scopes.size(); ++i) {
    if (i + 1 < scopes.size() && scopes[i + 1].starts_with(std::string(scopes[i]) + ".")) continue;
    path.append(".").append(scopes[i]);
  }
  return cleaned(path);
}

// "['', 'layer1', 'layer1.0', 'add_1']" of its present one ends in the module and the node.
std::string last_module(Text list) {
  const std::vector<Text> items = split(list, ',');
  const std::vector<Text> quoted = split(items.size() > 1 ? items.rbegin()[1] : "", '\'');
  return quoted.size() == 2 ? cleaned(quoted[1]) : "";
}

// TensorFlow's "model/dense_1/Tensordot/MatMul" is in "dense_1", and our own "fc:linear/Gemm" in
// "fc". TFLite lists the names of all that it has fused, with the product last.
std::string scope_in(Text name) {
  static const std::set<Text> inner = {"batchnorm", "moments", "Tensordot",   "MatMul",
                                       "BiasAdd",   "Conv2D",  "convolution", "Cast",
                                       "mul",       "Reshape", "Repeat"};
  std::vector<Text> scopes = split(name.substr(name.rfind(';') + 1), '/');
  if (!scopes.empty()) scopes.pop_back();
  if (name.ends_with("/separable_conv2d/depthwise") && scopes.size() > 1)
    return cleaned(scopes.rbegin()[1]) + "_depthwise";
  while (!scopes.empty() && inner.contains(scopes.back())) scopes.pop_back();
  return scopes.empty() ? "" : cleaned(scopes.back().substr(0, scopes.back().find(':')));
}

}  // namespace

// A convolution that has absorbed a BatchNorm may stand in its scope, but keeps its weight's name.
std::string layer_name_for(const FileNode& node, const OnnxFile& file) {
  std::string scope = !node.modules.empty()        ? last_module(node.modules)
                      : node.name.starts_with("/") ? module_in(node.name)
                                                   : scope_in(node.name);
  const Text weight = node.inputs.size() > 1 ? node.inputs[1] : "";
  // tf2onnx calls a convolution that it has rewritten "Conv__12"; its weight or bias may tell more.
  for (size_t place = 1; node.name.starts_with("Conv__") && place < node.inputs.size(); ++place) {
    if (scope.empty()) scope = scope_in(node.inputs[place]);
  }
  if ((!scope.empty() && !node.op.starts_with("Conv") && node.op != "Gemm") ||
      !file.initializers.contains(weight) || contains(weight, "/"))
    return scope;
  for (const Text ending : {".weight", "_weight"}) {
    if (weight.ends_with(ending)) return cleaned(weight.substr(0, weight.size() - ending.size()));
  }
  return scope;
}

std::string parameter_name_for(Text initializer) {
  for (const Text made_up : {"val_", "onnx::", "const", "/"}) {
    if (initializer.starts_with(made_up)) return "";
  }
  if (contains(initializer, "mask") || contains(initializer, Graph::kConstantName)) return "";
  if (!contains(initializer, "/")) return cleaned(initializer);
  if (contains(initializer, "ReadVariableOp")) return dotted(scope_in(initializer), "weight");
  const Text last = initializer.substr(initializer.rfind('/') + 1);
  return contains(initializer.substr(0, initializer.rfind('/')), ":") ? cleaned(last) : "";
}

}  // namespace stepgrad::quant::importing
