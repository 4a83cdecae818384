#include "tools/users_files.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

namespace stepgrad::testing {
namespace {

using namespace std::string_literals;

std::string bytes_of(const Tensor& values) {
  const auto bytes = values.read_bytes();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::string descr_of(DType dtype) {
  const char kind = dtype == DType::Bool ? 'b' : to_string(dtype)[0];
  return fmt::format("{}{}{}", size_of(dtype) == 1 ? '|' : '<', kind, size_of(dtype));
}

}  // namespace

std::filesystem::path put(const std::filesystem::path& path, const std::string& content) {
  create_directories(path.parent_path());
  REQUIRE((std::ofstream(path, std::ios::binary) << content << std::flush).good());
  return path;
}

std::string idx(const Tensor& values) {
  std::string file = "\0\0\x08"s + static_cast<char>(values.rank());
  for (const int64_t size : values.shape()) file += big(size);
  return file + bytes_of(values);
}

std::string npy(const Tensor& values, const std::string& descr, bool fortran_order) {
  std::string header = fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': (", descr,
                                   fortran_order ? "True" : "False");
  std::vector<int> axes;
  for (const int64_t size : values.shape()) {
    header += fmt::format("{},", size);
    axes.insert(fortran_order ? axes.begin() : axes.end(), static_cast<int>(axes.size()));
  }
  header += "), }\n";
  std::string bytes = bytes_of(permute(values, axes));
  const size_t size = size_of(values.dtype());
  for (size_t i = 0; descr[0] == '>' && i < bytes.size(); i += size)
    std::reverse(&bytes[i], &bytes[i] + size);
  return "\x93NUMPY\1\0"s + little(header.size(), 2) + header + bytes;
}

std::string npz(const std::vector<std::pair<std::string, Tensor>>& arrays) {
  std::string members;
  std::string directory;
  for (const auto& [key, values] : arrays) {
    const std::string name = key + ".npy";
    const std::string content = values.defined() ? npy(values, descr_of(values.dtype()))
                                                 : npy(tensor<int32_t>({97, 98}), "<U1");
    const std::string facts =
        fmt::format("{}{}{}{}{}", little(20, 4) + little(0, 6), little(crc(content), 4),
                    little(content.size(), 4), little(content.size(), 4), little(name.size(), 4));
    directory += fmt::format("PK\1\2{}{}{}{}{}", little(20, 2), facts, std::string(10, '\0'),
                             little(members.size(), 4), name);
    members += fmt::format("PK\3\4{}{}{}", facts, name, content);
  }
  return members + directory + "PK\5\6" + little(0, 4) + little(arrays.size(), 2) +
         little(arrays.size(), 2) + little(directory.size(), 4) + little(members.size(), 4) +
         little(0, 2);
}

std::string png_of(const Tensor& pixels) {
  const bool colour = pixels.rank() == 3 && pixels.size(2) == 3;
  return png({static_cast<int>(pixels.size(1)), static_cast<int>(pixels.size(0)), colour ? 2 : 0, 8,
              bytes_of(pixels)});
}

Tensor noise(const Shape& shape, uint64_t seed) {
  return cast(Generator(seed).uniform(shape, 0, 256), DType::UInt8);
}

Tensor cycle(int64_t count, int classes, int first) {
  std::vector<uint8_t> labels(count);
  for (int64_t i = 0; i < count; ++i) labels[i] = first + i % classes;
  return tensor(labels);
}

Verdict holds(const datasets::Samples& samples, const Tensor& images, const Tensor& labels) {
  if (Verdict same = identical(flatten(samples.images, 1), flatten(images, 1)); !same) return same;
  return identical(samples.labels, cast(labels, DType::Int64));
}

Verdict says(const std::string& text, const std::string& part) {
  return {text.find(part) == text.npos ? fmt::format("no '{}' in: {}", part, text) : ""};
}

Verdict says(const datasets::Notes& notes, const std::string& part) {
  std::string all;
  for (const std::string& note : notes) all += note + '\n';
  return says(all, part);
}

}  // namespace stepgrad::testing
