// ONNX files with what exporters write and our own export does not.
#include "fuzz/seeds.hpp"
#include "quant/import/onnx_bytes.hpp"

namespace stepgrad::fuzz {
namespace {

using namespace testing::onnx;

Bytes weight(const std::string& name, const Shape& shape) {
  return stored(name, Generator(1).uniform(shape, 0.5, 1));
}

Bytes scalar(const std::string& name, float value) { return stored(name, full({}, value)); }

Bytes channels_last(int64_t batch) {
  return input("x", {batch, 4, 4, 2}) + weight("w", {3, 2, 2, 2}) + weight("v", {3}) +
         scalar("0", 0) + scalar("3", 3) + scalar("6", 6) + list("p", {0, 1, 0, 0, 0, 0, 1, 0}) +
         node("Pad", {"x", "p"}, {"a"}) +
         node("Transpose", {"a"}, {"b"}, ints("perm", {0, 3, 1, 2})) +
         node("Conv", {"b", "w"}, {"c"}, text("auto_pad", "SAME_UPPER") + named("m/conv/Conv2D")) +
         node("BatchNormalization", {"c", "v", "v", "v", "v"}, {"d"}) +
         node("Transpose", {"d"}, {"e"}, ints("perm", {0, 2, 3, 1})) +
         node("Mul", {"e", "v"}, {"f"}) + node("Add", {"f", "3"}, {"g"}) +
         node("Clip", {"g", "0", "6"}, {"h"}) + node("Div", {"h", "6"}, {"i"}) +
         node("Mul", {"f", "i"}, {"j"}) + list("hw", {1, 2}) +
         node("ReduceMean", {"j", "hw"}, {"y"}) + output("y");
}

Bytes attention(int64_t batch) {
  return input("x", {batch, 3, 4}) + weight("token", {1, 1, 4}) + weight("fc.weight", {4, 8}) +
         weight("v", {4}) + list("0", {0}) + list("ones", {1, 1}) + list("heads", {4, -1, 2}) +
         node("Shape", {"x"}, {"a"}) + node("Gather", {"a", "0"}, {"b"}) +
         node("Concat", {"b", "ones"}, {"c"}) + node("Expand", {"token", "c"}, {"d"}) +
         node("Concat", {"d", "x"}, {"e"}, ints("axis", {1})) +
         node("LayerNormalization", {"e", "v", "v"}, {"f"}) +
         node("Transpose", {"f"}, {"g"}, ints("perm", {1, 0, 2})) +
         node("MatMul", {"g", "fc.weight"}, {"h"}, named("/block/block.0/MatMul")) +
         node("Split", {"h"}, {"q", "k"}, ints("axis", {2})) + node("Mul", {"q", "k"}, {"i"}) +
         node("Reshape", {"i", "heads"}, {"j"}) + node("Softmax", {"j"}, {"l"}, ints("axis", {0})) +
         node("Transpose", {"l"}, {"m"}, ints("perm", {1, 0, 2})) + list("rows", {-1, 16}) +
         node("Reshape", {"m", "rows"}, {"y"}) + output("y");
}

Bytes windows(int64_t batch) {
  const Bytes window = ints("kernel_shape", {3}) + ints("strides", {2}) + ints("pads", {2, 1});
  return input("x", {batch, 2, 9}) + weight("w", {2, 2, 3}) + weight("v", {2}) +
         node("MaxPool", {"x"}, {"a"}, window + ints("dilations", {1}) + ints("ceil_mode", {1})) +
         node("ConvTranspose", {"a", "w", "v"}, {"b"}, window + ints("output_padding", {1})) +
         node("AveragePool", {"b"}, {"c"}, window + ints("count_include_pad", {1})) +
         stored("s", tensor<float>({1, 1, 1.5})) +
         node("Resize", {"c", "", "s"}, {"d"}, text("mode", "linear")) +
         node("InstanceNormalization", {"d", "v", "v"}, {"e"}) +
         node("LRN", {"e"}, {"f"}, ints("size", {2})) + node("GlobalMaxPool", {"f"}, {"y"}) +
         output("y") + output("d");
}

Bytes indexing(int64_t batch) {
  return input("x", {batch, 4, 2, 2}) + list("1", {1}) + list("-1", {-1}) + list("-9", {-9}) +
         list("times", {1, 2, 1, 1}) + node("DepthToSpace", {"x"}, {"a"}, ints("blocksize", {2})) +
         node("Tile", {"a", "times"}, {"b"}) + node("Slice", {"b", "-1", "-9", "1", "-1"}, {"c"}) +
         node("SpaceToDepth", {"c"}, {"d"}, ints("blocksize", {2})) +
         node("ReduceProd", {"d", "-1"}, {"e"}) + node("Squeeze", {"e", "-1"}, {"f"}) +
         node("Range", {"-1", "-9", "-1"}, {"g"}) + node("Mod", {"g", "-9"}, {"h"}) +
         node("Gather", {"f", "h"}, {"y"}, ints("axis", {1})) + output("y") +
         node("ConstantOfShape", {"times"}, {"i"}) + stored("at", zeros({1, 2}, DType::Int64)) +
         weight("new", {1, 1, 1}) + node("ScatterND", {"i", "at", "new"}, {"j"}) +
         node("PRelu", {"b", "j"}, {"z"}) + output("z");
}

}  // namespace

Files exporters_onnx_seeds() {
  Files files;
  for (const auto graph : {channels_last, attention, windows, indexing}) {
    for (const int64_t batch : {-1, 1, 3}) files.push_back(model(graph(batch)));
  }
  return files;
}

}  // namespace stepgrad::fuzz
