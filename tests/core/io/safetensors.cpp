#include "core/dtype_table.hpp"
#include "support/checks.hpp"
#include "support/read_file.hpp"

namespace stepgrad::testing {
namespace {

using namespace std::string_literals;

std::string file_of(const std::string& header, const std::string& values = "") {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header + values;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" +
         offsets + "}";
}

StateDict loaded_safetensors(const std::string& content) {
  const Scratch scratch;
  write_file(scratch / "model.safetensors", content);
  return load_safetensors(scratch / "model.safetensors");
}

Verdict refused_safetensors(const std::string& content, const std::string& cause) {
  return fails([&] { loaded_safetensors(content); }, {"model.safetensors", cause});
}

TEST_CASE("every dtype, scalars, empty tensors, views and metadata survive a round trip") {
  StateDict state{{{"scalar", full({}, 2.5)},
                   {"empty", zeros({2, 0})},
                   {"view", transpose(reshape(arange(6), {2, 3}), 0, 1)}},
                  {{"note", "a \"quoted\" line\n"}}};
  for (const auto& row : detail::dtype_table()) {
    state.tensors[std::string(row.name)] = arange(3, row.dtype);
  }
  const Scratch scratch;
  for (const StateDict& saved : {state, StateDict()}) {
    save_safetensors(saved, scratch / "state");
    CHECK(identical(load_safetensors(scratch / "state"), saved));
  }
}

TEST_CASE("a saved file has a padded header and its widest tensors first") {
  const Scratch scratch;
  save_safetensors({{{"a", tensor<uint8_t>({7})}, {"b", tensor<int16_t>({258})}}},
                   scratch / "file");
  std::string header = R"({"a":{"data_offsets":[2,3],"dtype":"U8","shape":[1]},)"
                       R"("b":{"data_offsets":[0,2],"dtype":"I16","shape":[1]}})";
  while (header.size() % 8 != 0) header += ' ';
  CHECK(read_file(scratch / "file") == file_of(header, "\2\1\7"));
}

TEST_CASE("misaligned tensors load") {
  const std::string header =
      "{" + entry("a", "F32", "[]", "[1,5]") + "," + entry("b", "U8", "[1]", "[0,1]") + "}";
  CHECK(identical(loaded_safetensors(file_of(header, "\7\0\0\xc0\x3f"s)),
                  StateDict{{{"a", full({}, 1.5)}, {"b", tensor<uint8_t>({7})}}}));
}

TEST_CASE("a file cut at any length is reported as truncated") {
  const std::string whole = file_of("{" + entry("a", "U8", "[4]", "[0,4]") + "}", "1234");
  for (size_t size = 0; size < whole.size(); ++size) {
    CHECK(refused_safetensors(whole.substr(0, size), "truncated"));
  }
}

TEST_CASE("each kind of damage is named") {
  const auto with = [](const std::string& entries) { return file_of("{" + entries + "}", "1234"); };
  const std::string first = entry("a", "U8", "[2]", "[0,2]");
  CHECK(refused_safetensors("PK\3\4 a zip archive", "not a safetensors file"));
  CHECK(refused_safetensors(file_of("[]"), "not a safetensors file"));
  CHECK(refused_safetensors(with("\"a\":"), "damaged"));
  CHECK(refused_safetensors(with("\"a\":1"), "damaged"));
  CHECK(refused_safetensors(with(R"("a":{"dtype":"U8"})"), "damaged"));
  CHECK(refused_safetensors(with(R"("__metadata__":{"a":1})"), "damaged"));
  CHECK(refused_safetensors(with("\"a\":" + std::string(100000, '[')), "nested"));
  CHECK(refused_safetensors(with(first), "stray bytes"));
  CHECK(refused_safetensors(with(first + "," + entry("b", "U8", "[3]", "[1,4]")), "overlaps"));
  CHECK(refused_safetensors(with(first + "," + entry("b", "U8", "[1]", "[3,4]")), "gap"));
  CHECK(refused_safetensors(with(entry("a", "C64", "[1]", "[0,4]")), "unsupported dtype C64"));
  CHECK(refused_safetensors(with(entry("a", "F32", "[2]", "[0,4]")), "does not fill"));
  CHECK(refused_safetensors(with(entry("a", "U8", "[4]", "[4,0]")), "does not fill"));
  CHECK(refused_safetensors(with(entry("a", "U8", "[4]", "[0]")), "does not fill"));
  CHECK(refused_safetensors(with(entry("a", "U8", "[-4]", "[0,4]")), "invalid sizes"));
  CHECK(refused_safetensors(with(entry("a", "U8", "[4.5]", "[0,4]")), "invalid sizes"));
  CHECK(refused_safetensors(with(entry("a", "U8", "[4]", "[9223372036854775808,4]")),
                            "invalid sizes"));
  CHECK(
      refused_safetensors(with(entry("a", "U8", "[4294967296,4294967296]", "[0,4]")), "too large"));
}

TEST_CASE("a header beyond the limits is refused") {
  CHECK(refused_safetensors("\1\xe1\xf5\5\0\0\0\0{"s, "limit is 100000000"));
  CHECK(refused_safetensors(file_of("{" + std::string(4000000, ',')), "4000000 values"));
  std::string header = "{";
  for (int i = 0; i <= 100000; ++i) header += '"' + std::to_string(i) + "\":0,";
  header.back() = '}';
  CHECK(refused_safetensors(file_of(header), "100001 tensors"));
}

TEST_CASE("what the format cannot hold is refused before a file is made") {
  const Scratch scratch;
  const auto unsaved = [&](const std::string& name, const std::string& cause) {
    return fails([&] { save_safetensors({{{name, ones({1})}}}, scratch / "file"); }, {cause});
  };
  CHECK(unsaved("__metadata__", "__metadata__"));
  CHECK(unsaved("\xff", "UTF-8"));
  CHECK_FALSE(exists(scratch / "file"));
}

}  // namespace
}  // namespace stepgrad::testing
