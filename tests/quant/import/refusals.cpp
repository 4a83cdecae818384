// What the ONNX reader refuses, and how. tests/interop/ compares what it accepts with ONNX Runtime.
#include "quant/import/onnx_bytes.hpp"
#include "support/checks.hpp"

namespace stepgrad::testing::onnx {
namespace {

using namespace std::string_literals;
namespace fs = std::filesystem;

Verdict refused(const Bytes& file, std::vector<std::string> parts) {
  const Scratch scratch;
  write_file(scratch / "net.onnx", file);
  parts.emplace_back("net.onnx: ");
  return fails([&] { quant::import_onnx(scratch / "net.onnx"); }, parts);
}

// From x [n, 3] to y.
Bytes around(const Bytes& nodes) { return model(input("x", {-1, 3}) + nodes + output("y")); }

Bytes with_weight(const Bytes& weight) { return around(weight + node("Add", {"x", "w"}, {"y"})); }

TEST_CASE("import names the format of a file that is not ONNX") {
  CHECK(refused("", {"empty"}));
  CHECK(refused("\x1c\0\0\0TFL3\0\0"s, {"TFLite", "tf2onnx.convert"}));
  CHECK(refused("PK\3\4 archive/data.pkl", {"PyTorch", "torch.onnx.export"}));
  CHECK(refused("\x80\2\x8a\n", {"PyTorch", "torch.onnx.export"}));
  CHECK(refused("\x89HDF\r\n\x1a\n", {"Keras", "tf2onnx"}));
  CHECK(refused("\2\0\0\0\0\0\0\0{}"s, {"safetensors"}));
  CHECK(refused("version https://git-lfs.github.com/spec/v1\n", {"git lfs pull"}));
  CHECK(refused("<!DOCTYPE html>", {"web page"}));
  CHECK(refused("a,b\n1,2\n", {"no ONNX model"}));
  CHECK(fails([] { quant::import_onnx("no such.onnx"); }, {"no such.onnx", "cannot read"}));
}

TEST_CASE("import refuses a file that is cut anywhere") {
  const Bytes whole = with_weight(stored("w", ones({3})));
  for (size_t size = 1; size < whole.size(); ++size)
    CHECK(refused(whole.substr(0, size), {"cut short"}));
}

TEST_CASE("import lists all that is unsupported before it reads any tensor") {
  const Bytes nodes = described("w", {3}, 1, "") + node("Add", {"x", "w"}, {"a"}) +
                      node("LSTM", {"a"}, {"b"}, named("first")) +
                      node("LSTM", {"b"}, {"c"}, named("second")) +
                      node("Relu", {"c"}, {"d"}, field(7, "com.vendor")) +
                      node("Relu", {"d"}, {"e"}, ints("novel", {1})) +
                      node("Resize", {"e"}, {"y"}, text("mode", "cubic"));
  CHECK(refused(around(nodes),
                {"LSTM in nodes \"first\", \"second\"", "com.vendor.Relu in node \"d\"",
                 "Relu with the attribute novel", "Resize with mode = cubic in node \"y\""}));
}

TEST_CASE("import refuses what only constants allow") {
  CHECK(refused(around(node("Sin", {"x"}, {"y"})), {"Sin in node", "constants only"}));
  CHECK(refused(around(node("If", {"x"}, {"y"})), {"If in node", "lacks"}));
  const Bytes copy = node("Relu", {"x"}, {"y"}) + output("y");
  CHECK(refused(around(branches("x", copy, copy)), {"\"x\" of an If depends on the values"}));
  Bytes nested = copy;
  for (int depth = 0; depth < 9; ++depth) nested = branches("x", nested, copy);
  CHECK(refused(around(nested), {"8 Ifs within each other"}));
}

TEST_CASE("import refuses an Einsum that is no matrix product") {
  for (const char* equation : {"ab,ab", "ab->ba", "ab,cd->ac", "aa,aa->a", "...,...->...", ",->"}) {
    CHECK(refused(around(node("Einsum", {"x", "x"}, {"y"}, text("equation", equation))),
                  {"Einsum in node"}));
  }
}

TEST_CASE("import refuses a quantized model") {
  for (const char* op : {"QuantizeLinear", "DequantizeLinear", "QLinearConv", "MatMulInteger"})
    CHECK(refused(around(node(op, {"x"}, {"y"})), {"quantized already", op, "float model"}));
}

TEST_CASE("import names the node or the input that is at fault") {
  CHECK(refused(with_weight(stored("w", ones({4}))), {"Add in node \"y\"", "[1, 3]", "[4]"}));
  CHECK(refused(with_weight(""), {"\"w\" is used before"}));
  CHECK(refused(with_weight(described("w", {3}, 1, field(9, "abcd"))), {"\"w\"", "4 bytes"}));
  CHECK(refused(with_weight(described("w", {3}, 8, "")), {"\"w\"", "element type 8"}));
  CHECK(refused(around(node("Add", {"x"}, {"y"})), {"input 2 is missing"}));
  CHECK(refused(around(node("Reshape", {"x", "x"}, {"y"})), {"shape must be constant"}));
  CHECK(refused(model(input("x", {1, 3, -1}) + output("x")),
                {"\"x\"", "[1, 3, -1]", "make_dynamic_shape_fixed"}));
  CHECK(refused(model(stored("w", ones({1})) + output("w")), {"no inputs"}));
  CHECK(refused(model(input("x", {1}) + node("PRelu", {"x", "x"}, {"y"}) + output("y"), 6),
                {"opset 6", "version_converter"}));
}

TEST_CASE("names from an ONNX file stay short plain text in messages") {
  CHECK(refused(around(node("\x1b[2J", {"x"}, {"y"}, named("a\"\n"))),
                {R"(\x1b[2J in node "a\x22\x0a")"}));
  CHECK(refused(around(node("Loop", {"x"}, {"y"}, named(std::string(5000, 'n')))),
                {"\"..." + std::string(120, 'n') + "\""}));
  CHECK(refused(model(input("\xff", {1}) + output("\xff")), {"\\xff", "not UTF-8"}));
}

TEST_CASE("import keeps its limits") {
  const auto repeated = [](int count, const std::function<Bytes(const std::string&)>& part) {
    Bytes all;
    for (int i = 0; i < count; ++i) all += part(std::to_string(i));
    return all;
  };
  CHECK(refused(around(repeated(50'001, [](auto&) { return field(1, ""); })), {"50000 nodes"}));
  CHECK(refused(around(repeated(1000, [](auto& i) { return input(i, {1}); })), {"1000 inputs"}));
  CHECK(refused(around(repeated(1000, output)), {"1000 outputs"}));
  CHECK(refused(around(node("Relu", {}, {}, repeated(17, [](auto& i) { return ints(i, {}); }))),
                {"16 attributes"}));
  const std::string long_name(1001, 'x');
  CHECK(refused(model(input(long_name, {1}) + output(long_name)), {"1000 bytes"}));
  CHECK(refused(model(input("x", Shape(33, 1)) + output("x")), {"32 axes"}));
  CHECK(refused(model(input("x", {1, 1 << 20, 1 << 20}) + output("x")), {"larger than the limit"}));
  CHECK(refused(with_weight(described("w", {1 << 20, 1 << 20}, 1, "")), {"limit", "elements"}));
  CHECK(refused(around(list("s", {1 << 30, 1, 3}) + node("Expand", {"x", "s"}, {"y"})),
                {"larger than the limit"}));
  CHECK(refused(around(list("s", {1 << 27}) + node("ConstantOfShape", {"s"}, {"y"})),
                {"computing its constants"}));
}

TEST_CASE("external data is read only from the model's folder") {
  const Scratch scratch;
  const fs::path folder = scratch / "model";
  fs::create_directories(folder / "below");
  const Bytes values = "skip\0\0\x80\x3f\0\0\0\x40\0\0\x40\x40"s;
  for (const fs::path& path : {scratch / "secret", folder / "data", folder / "below" / "data"})
    write_file(path, values);
  fs::create_symlink(scratch / "secret", folder / "link");
  fs::create_directory_symlink(scratch / "", folder / "up");

  const auto external = [](const std::string& name, const std::string& location,
                           const std::string& offset = "4", const std::string& length = "12") {
    const auto entry = [](const char* key, const Bytes& value) {
      return field(13, field(1, key) + field(2, value));
    };
    return described(name, {3}, 1,
                     entry("location", location) + entry("offset", offset) +
                         entry("length", length) + field(14, 1));
  };
  const auto sum_with = [&](const Bytes& weight, const fs::path& path) {
    write_file(folder / "net.onnx", with_weight(weight));
    return detach((*quant::import_onnx(path))(zeros({1, 3})));
  };
  const auto is_refused = [&](const Bytes& weight, const std::string& why) {
    return fails([&] { sum_with(weight, folder / "net.onnx"); }, {why});
  };
  const Tensor expected = tensor<float>({1, 2, 3}, {1, 3});
  for (const char* location : {"data", "./data", "below/data"})
    CHECK(identical(sum_with(external("w", location), folder / "net.onnx"), expected));

  for (const std::string& location :
       {"../secret"s, "below/../../secret"s, (scratch / "secret").string(), "data\0x"s})
    CHECK(is_refused(external("w", location), "outside the model's folder"));
  for (const char* location : {"link", "up/secret"})
    CHECK(is_refused(external("w", location), "cp -L"));
  for (const char* location : {"gone", "below", ""})
    CHECK(is_refused(external("w", location), "beside the model"));
  for (const char* offset : {"5", "9223372036854775807"})
    CHECK(is_refused(external("w", "data", offset), "cut short"));
  for (const char* offset : {"-4", "4x", "", "99999999999999999999"})
    CHECK(is_refused(external("w", "data", offset), "the offset"));
  CHECK(is_refused(external("w", "data", "4", "8"), "8 bytes"));
  CHECK(is_refused(external("a", "data") + external("b", "data") + node("Add", {"a", "b"}, {"w"}),
                   "cut short"));

  // As in a download cache.
  fs::create_directory(scratch / "links");
  fs::create_symlink(folder / "net.onnx", scratch / "links" / "net.onnx");
  fs::create_symlink(folder / "data", scratch / "links" / "weights");
  CHECK(identical(sum_with(external("w", "weights"), scratch / "links" / "net.onnx"), expected));
}

}  // namespace
}  // namespace stepgrad::testing::onnx
