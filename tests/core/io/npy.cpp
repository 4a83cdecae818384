#include <stepgrad/core/npy.hpp>

#include "support/checks.hpp"
#include "support/read_file.hpp"

namespace stepgrad::testing {
namespace {

using namespace std::string_literals;

std::string npy(const std::string& descr, const std::string& shape, const std::string& values,
                const std::string& fortran = "False", char version = 1) {
  const std::string header =
      "{'descr': " + descr + ", 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY"s + version + '\0' + static_cast<char>(header.size()) +
         std::string(version == 1 ? 1 : 3, '\0') + header + values;
}

Tensor loaded_npy(const std::string& content) {
  const Scratch scratch;
  write_file(scratch / "x.npy", content);
  return load_npy(scratch / "x.npy");
}

Verdict refused_npy(const std::string& content, const std::string& cause) {
  return fails([&] { loaded_npy(content); }, {"x.npy", cause});
}

TEST_CASE(".npy files keep every dtype that NumPy has, at any rank") {
  const Scratch scratch;
  for (const DType dtype : {DType::Float16, DType::Float32, DType::Float64, DType::Int8,
                            DType::Int16, DType::Int32, DType::Int64, DType::UInt8, DType::Bool}) {
    for (const Tensor& x : {full({}, 1), arange(5), zeros({0, 3}),
                            permute(reshape(arange(24), {2, 3, 4}), {2, 0, 1})}) {
      const Tensor values = cast(x, dtype);
      save_npy(values, scratch / "x.npy");
      CHECK(identical(load_npy(scratch / "x.npy"), values));
      CHECK(read_file(scratch / "x.npy").find('\n', 10) % 64 == 63);
    }
  }
  CHECK(fails([&] { save_npy(zeros({1}, DType::BFloat16), scratch / "x.npy"); }, {"bfloat16"}));
}

TEST_CASE(".npy files load in either byte order, in Fortran order and in every version") {
  CHECK(identical(loaded_npy(npy("'>i2'", "(2,)", "\1\2\xff\xfe")), tensor<int16_t>({258, -2})));
  CHECK(identical(loaded_npy(npy("\">u2\"", "(1L,)", "\xff\xfe")), tensor<int64_t>({65534})));
  for (const char version : {'\1', '\2', '\3'}) {
    CHECK(identical(loaded_npy(npy("'|u1'", "(2, 3)", "\1\4\2\5\3\6", "True", version)),
                    tensor<uint8_t>({1, 2, 3, 4, 5, 6}, {2, 3})));
  }
}

TEST_CASE("damaged and unsupported .npy files are refused by name") {
  const std::string whole = npy("'|u1'", "(2,)", "ab");
  for (size_t size = 0; size < whole.size(); ++size) CHECK(refused_npy(whole.substr(0, size), ""));
  CHECK(refused_npy(whole + "c", "too long"));
  CHECK(refused_npy("PK\3\4 an archive of arrays", "not a .npy file"));
  CHECK(refused_npy(npy("'|u1'", "(2,)", "ab", "False", 4), "version 4"));
  CHECK(refused_npy(npy("'|u1'", "(2,)", "ab", "Maybe"), "fortran_order"));
  CHECK(refused_npy(npy("'<f4'", "(4294967296, 4294967296)", ""), "too large"));
  CHECK(refused_npy(npy("'<f4'", "(4294967297,)", ""), "16 GiB"));
  CHECK(refused_npy("\x93NUMPY\2\0\1\0\1\0"s, "limit is 65536"));
  CHECK(refused_npy(npy("'|u1'", "(-1, -2)", "ab"), "shape"));
  CHECK(refused_npy(npy("'|u1'", "(2x,)", "ab"), "shape"));
  CHECK(refused_npy(npy("'|O'", "(2,)", "ab"), "'|O' is not supported"));
  CHECK(refused_npy(npy("[('a', '|u1')]", "(2,)", "ab"), "descr"));
  CHECK(refused_npy(npy("'<u8'", "()", std::string(8, '\xff')), "too large"));
}

}  // namespace
}  // namespace stepgrad::testing
