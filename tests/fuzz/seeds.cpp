#include "fuzz/seeds.hpp"

#include <zlib.h>

#include "core/dtype_table.hpp"
#include "support/op_functions.hpp"
#include "support/read_file.hpp"
#include "tools/encoded_bytes.hpp"

namespace stepgrad::fuzz {
namespace {

using namespace std::string_literals;
using testing::read_file;
using Path = const std::filesystem::path&;

std::string written(const std::function<void(Path)>& write) {
  write(temporary("seed"));
  return read_file(temporary("seed"));
}

// Unpacked blocks let a mutation reach the content.
std::string gzipped(const std::string& content, const char* mode) {
  return written([&](Path path) {
    gzFile file = gzopen(path.c_str(), mode);
    gzwrite(file, content.data(), content.size());
    gzclose(file);
  });
}

Tensor images() { return Generator(1).normal({2, 4, 6, 6}); }

std::string frozen(nn::Layer& layer) {
  return written([&](Path path) { quant::freeze(layer, images()).save(path); });
}

struct Residual : nn::Layer {
  nn::Child conv = child("conv", nn::Conv2d(4, 4, 1));
  nn::Child norm = child("norm", nn::BatchNorm2d(4));
  Tensor forward(const Tensor& x) override { return relu6(norm(conv(x)) + x); }
};

// Between them they have every pattern of the engine and every kernel for a product.
std::vector<nn::Sequential> product_nets() {
  using namespace nn;
  manual_seed(0);
  std::vector<Sequential> nets;
  nets.emplace_back(Conv2d(4, 2, 3, {.padding = 1}), BatchNorm2d(2), ReLU(), MaxPool2d(2),
                    Flatten(), Linear(18, 2));
  nets.emplace_back(Conv2d(4, 8, 1, {.stride = 2}), Conv2d(8, 8, 3, {.padding = 1, .groups = 8}));
  nets.emplace_back(ConvTranspose2d(4, 2, 2, {.stride = 2}), BatchNorm2d(2));
  nets.emplace_back(Residual(), quant::Stub(), AdaptiveAvgPool2d(1));
  nets.emplace_back(Linear(6, 3));
  return nets;
}

}  // namespace

Files idx_seeds() {
  Files files = {"\0\0\x08\3\0\0\0\1\0\0\0\2\0\0\0\3\1\2\3\4\5\xff"s,
                 "\0\0\x0b\1\0\0\0\2\1\2\xff\xfe"s, "\0\0\x0d\0\x3f\xc0\0\0"s};
  files.push_back(gzipped(files[0], "wb9"));
  files.push_back(gzipped(files[1].substr(0, 6), "wb0") + gzipped(files[1].substr(6), "wb0"));
  return files;
}

Files npy_seeds() {
  Files files = {
      "\x93NUMPY\2\0\x3a\0\0\0{'descr': '>u2', 'fortran_order': True, 'shape': (2, 3)} \n"
      "abcdefghijkl"s};
  for (const Tensor& values :
       {full({}, 1, DType::Float16), zeros({0, 3}), ones({2, 1, 3}, DType::Bool)}) {
    files.push_back(written([&](Path path) { save_npy(values, path); }));
  }
  return files;
}

Files npz_seeds() {
  Files files;
  for (const char* name : {"stored", "deflated", "zip64", "streamed", "repacked"})
    files.push_back(read_file(STEPGRAD_SOURCE_DIR "/tests/core/io/archives/"s + name + ".npz"));
  return files;
}

Files csv_seeds() {
  Files files = {
      "label,1x1,1x2,2x1,2x2\n0,0,51,102,255\n1,1,0,204,0\n0,153,255,0,0\n1,0,0,51,0\n",
      "\xEF\xBB\xBFTitle\r\n\r\n;p1;p0;p2;p3;Y\r\n0;0,5;1;0;0;\"a;\"\"b\"\r\n1;0;1;0;0;c\r\n"
      "2;1;1;0;2e-1;c\r\n",
      "0 100 20 30 1\n0 240 50 160 2\n0 170 80 255 1\n"};
  std::string utf16 = "\xFF\xFE";
  for (const char c : files[2]) utf16 += {c, '\0'};
  files.insert(files.end(), {utf16, gzipped(files[0], "wb0")});
  return files;
}

Files feature_seeds() {
  return {"a,b,c,d,label\n0.5,-1,2e3,4,0\n1.5,2,3,4,1\n2.5,0,1,7,2\n",
          "\xEF\xBB\xBFTitle\r\n\r\n;f0;f1;f2;f3;kind\r\n0;0,5;1;TRUE;0;\"a;\"\"b\"\r\n"
          "1;0;1;false;0;c\r\n2;1;1;0;2e-1;c\r\n3;1;1;0;2;d\r\n",
          "1 0.5 20 30 1.5\n2 2.5 50 160 2.5\n0 1.5 80 255 1.25\n"};
}

Files safetensors_seeds() {
  Files files;
  for (const auto& row : detail::dtype_table()) {
    const StateDict state{
        {{"a", ones({2, 3}, row.dtype)}, {"scalar", ones({})}, {"empty", zeros({0, 2})}},
        {{"note", "text"}}};
    files.push_back(written([&](Path path) { save_safetensors(state, path); }));
  }
  return files;
}

Files model_seeds() {
  using namespace quant;
  Files files;
  for (const auto& function : testing::op_functions()) {
    nn::Lambda layer(function);
    files.push_back(frozen(layer));
  }
  for (const Config& config : {presets::lsq_plus(3, 4), presets::lsq_symmetric_int8(),
                               presets::calibrated_fp8(), presets::weight_only(4, 2),
                               Config{lsq_plus_act({.offset = Offset::Real}), lsq_plus_weight()}}) {
    for (nn::Sequential& net : product_nets()) {
      prepare(net, config);
      net(images());
      convert(net);
      files.push_back(frozen(net));
    }
  }
  return files;
}

Files float_model_seeds() {
  Files files;
  for (nn::Sequential& net : product_nets()) files.push_back(frozen(net));
  return files;
}

Files picture_seeds() {
  using namespace testing;
  const std::string palette = png_chunk("PLTE", "abcdefghijkl") + png_chunk("tRNS", "\x80");
  return {png({4, 2, 0, 8, "abcdefgh", png_chunk("eXIf", orientation(6))}),
          png({4, 2, 3, 2, "ab", palette}),
          png({1, 2, 6, 16, "abcdefghijklmnop"}),
          jpeg(JCS_GRAYSCALE, "a"),
          jpeg(JCS_RGB, "abc", true, "Exif\0\0"s + orientation(5)),
          jpeg(JCS_CMYK, "abcd")};
}

Files onnx_seeds() {
  Files files = exporters_onnx_seeds();
  for (nn::Sequential& net : product_nets())
    files.push_back(written([&](Path path) { quant::freeze(net, images()).export_onnx(path); }));
  return files;
}

nn::Sequential TrainingRun::prepared_net() {
  using namespace quant;
  manual_seed(0);
  nn::Sequential made(nn::Conv2d(1, 2, 2), nn::BatchNorm2d(2), nn::Flatten(), nn::Linear(2, 2),
                      nn::Linear(2, 2));
  Config config = presets::lsq_plus(3, 4);
  config.rules = {
      {by_name("3"), quantizing(percentile_observer({}, {.histogram = {16}})), abs_max()},
      {by_name("4"), moving_average_abs_max(), channel_wise_abs_max()}};
  prepare(made, config);
  return made;
}

Tensor TrainingRun::example() { return Generator(1).normal({6, 1, 2, 2}); }

void TrainingRun::step() {
  const nn::Example batch = *loader.begin();
  adamw.zero_grad();
  backward(cross_entropy(net(batch.input + noise.uniform(batch.input.shape())), batch.target));
  adamw.step();
  schedule.step();
}

Files weights_seeds() {
  TrainingRun training;
  training.step();
  quant::convert(training.net);
  return {written([&](Path path) { quant::save(training.net, path); })};
}

Files checkpoint_seeds() {
  TrainingRun training;
  Files files;
  for (int i = 0; i < 2; ++i) {
    files.push_back(written([&](Path path) { training.checkpoint.save(path); }));
    training.step();
  }
  return files;
}

}  // namespace stepgrad::fuzz
