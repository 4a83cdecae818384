// What a model file says about its data, and what holds if it says nothing.
#include "data/preprocessing_text.hpp"
#include "tools/data/for_model.hpp"

namespace stepgrad::testing {
namespace {

using datasets::Consumer;
using datasets::ModelData;

struct Record {
  std::filesystem::path save(const Tensor& x) const {
    return put(scratch / "a.npz",
               npz({{"x_train", x}, {"y_train", y}, {"x_test", x}, {"y_test", y}}));
  }
  // Whether `quantize` gets these inputs, and `eval` on its result the same.
  Verdict both_get(const Consumer& model, const datasets::Request& request,
                   const Tensor& inputs) const {
    const ModelData data = datasets::read_for(model, request);
    if (Verdict same = identical(all_of(data.test).input, inputs); !same) return same;
    const ModelData again =
        datasets::read_test_for(file_model(model, data.metadata), {request.data});
    return identical(all_of(again.test).input, inputs);
  }

  Scratch scratch;
  const Tensor bytes = noise({20, 1, 4, 5});
  const Tensor y = cycle(20, 2);
  const Consumer onnx = onnx_model({1, 4, 5}, {2});
  const Consumer unrecorded = file_model(onnx);
};

TEST_CASE_FIXTURE(Record, "the record brings the flags back, and each flag overrides its part") {
  const auto file = save(bytes);
  CHECK(both_get(onnx, {file}, floats(bytes)));
  const datasets::Request request{.data = file, .preprocessing = {4, {0.1}, {2}, 9}};
  CHECK(both_get(onnx, request, (floats(bytes) / 4 - 0.1F) / 2));

  Consumer own = unrecorded;
  own.metadata = {{"author", "me"}, {"preprocessing", "my own words"}};
  const datasets::Metadata metadata = datasets::read_for(own, request).metadata;
  CHECK(metadata.at("stepgrad_preprocessing") == "divisor=4 mean=0.1 std=2 resize=9");
  CHECK(metadata.at("author") == "me");
  const ModelData changed = datasets::read_test_for(file_model(onnx, metadata),
                                                    {.data = file, .preprocessing = {.mean = {1}}});
  CHECK(identical(all_of(changed.test).input, (floats(bytes) / 4 - 1) / 2));
  CHECK(fails([&] { datasets::read_for(onnx, {.data = file, .options = {.pixel_max = 16}}); },
              {"--divisor 16"}));
}

TEST_CASE_FIXTURE(Record, "a damaged record is refused") {
  const auto file = save(bytes);
  for (const char* record :
       {"", "divisor", "divisor=0", "std=1,,2", "mean=nan", "resize=1.5", "gamma=2"}) {
    const Consumer model = file_model(onnx, {{"stepgrad_preprocessing", record}});
    CHECK(fails([&] { datasets::read_test_for(model, {file}); }, {"record", "damaged"}));
  }
  const Consumer model = file_model(onnx, {{"classes", "a,b,c"}});
  CHECK(fails([&] { datasets::read_test_for(model, {file}); }, {"2 outputs", "3 classes"}));
}

TEST_CASE("flags take numbers as people write them") {
  datasets::Preprocessing flags;
  CHECK(!datasets::set_from_text(flags, "mean", "[0.5, -1e-1,3]"));
  CHECK(flags.mean == std::vector{0.5, -0.1, 3.0});
  for (const char* text : {"0", "-1", "inf", "1e-60", "1,2", "x", ""})
    CHECK(datasets::set_from_text(flags, "divisor", text));
  CHECK(datasets::set_from_text(flags, "std", "1,0,1"));
  CHECK(datasets::set_from_text(flags, "resize", "16385"));
}

TEST_CASE_FIXTURE(Record, "without the record, pixels go from 0 to 1 unless a flag is given") {
  const Tensor unit = floats(bytes) / 255;
  CHECK(both_get(unrecorded, {save(bytes)}, unit));
  CHECK(both_get(unrecorded, {save(unit + 0.001F * (1 - unit))}, unit));
  CHECK(both_get(unrecorded, {save(reshape(floats(bytes), {20, 4, 5}))}, unit));
  CHECK(both_get(unrecorded, {.data = save(floats(bytes) * 257), .options = {.pixel_max = 65535}},
                 unit));
  CHECK(fails([&] { datasets::read_for(unrecorded, {scratch / "a.npz"}); },
              {"--pixel-max", "--divisor 1"}));
  CHECK(
      both_get(unrecorded, {.data = save(bytes), .preprocessing = {.divisor = 1}}, floats(bytes)));
  CHECK(both_get(unrecorded, {.data = save(bytes), .preprocessing = {.resize = 4}}, floats(bytes)));

  // A flat model gets colour images with their channels first.
  const Tensor nhwc = noise({20, 4, 5, 3});
  CHECK(both_get(file_model(onnx_model({60}, {2})), {save(nhwc)},
                 flatten(floats(permute(nhwc, {0, 3, 1, 2})), 1) / 255));
}

TEST_CASE_FIXTURE(Record, "without the record, neither brightness nor a slip changes the scale") {
  const Tensor dark = floats(cast(floats(noise({20, 64})) / 4, DType::UInt8));
  for (const Shape& input : {Shape{64}, Shape{8, 8}}) {
    const ModelData data =
        datasets::read_test_for(file_model(onnx_model(input, {2})), {save(dark + 0.25F)});
    CHECK(identical(flatten(all_of(data.test).input, 1), dark / 255));
  }
  for (const float slip : {-1.0F, 256.5F}) {
    const Tensor x = floats(bytes);
    x.write<float>()[47] = slip;
    CHECK(
        fails([&] { datasets::read_test_for(unrecorded, {save(x)}); }, {"image 3", "--divisor 1"}));
    std::string text = "label,a,b,c,d\n";
    for (int row = 0; row < 30; ++row) text += fmt::format("1,0,9,200,{}\n", row == 5 ? slip : 0);
    CHECK(fails(
        [&] {
          evaluated({put(scratch / "t.csv", text)}, {1, 2, 2});
        },
        {"line 7", "--divisor 1"}));
  }
}

TEST_CASE_FIXTURE(Record, "without the record, what is no pixels goes in as stored") {
  const Tensor signs = Generator(2).uniform({20, 1, 4, 5}, -3, 3);
  CHECK(both_get(unrecorded, {save(signs)}, signs));
  const Consumer sensor = file_model(onnx_model({4}, {2}));
  for (const float most : {8.0F, 200.0F, 1000.0F}) {
    const Tensor x = Generator(3).uniform({20, 4}, 0, most);
    CHECK(both_get(sensor, {save(x)}, x));
  }
  const Tensor counts = noise({20, 4});
  CHECK(both_get(file_model(onnx_model({4}, {1})), {save(counts)}, floats(counts)));

  const auto table = put(scratch / "t.csv", "a,b,c,d,label\n5.1,3.5,1.4,0.2,0\n4.9,3,1.4,0.25,1\n");
  CHECK(gives(datasets::read_test_for(sensor, {table}).test,
              tensor<float>({5.1F, 3.5F, 1.4F, 0.2F, 4.9F, 3, 1.4F, 0.25F}, {2, 4}),
              tensor<int64_t>({0, 1})));
}

TEST_CASE_FIXTURE(
    Record, "a model of mnist_qat keeps its classes, its label column and its held-out images") {
  std::string text;
  const auto levels = bytes.read<uint8_t>();
  for (size_t i = 0; i < levels.size(); ++i)
    text +=
        fmt::format("{}{}", levels[i], i % 20 < 19 ? "," : fmt::format(",{}\n", 1 + i / 20 % 2));
  const auto table = put(scratch / "t.csv", text);
  const datasets::Dataset trained = datasets::read(table, {.image_size = {4, 5}});
  const Consumer model = file_model(onnx, trained.metadata);
  // The second of each class.
  const Tensor expected = floats(slice(bytes, 0, 2, 4)) / 255;
  const Tensor labels = tensor<int64_t>({0, 1});
  CHECK(gives(datasets::read_test_for(model, {table}).test, expected, labels));
  const ModelData data = datasets::read_for(model, {table});
  CHECK(gives(data.test, expected, labels));
  CHECK(data.metadata == trained.metadata);
  CHECK(data.classes == std::vector<std::string>{"1", "2"});
}

}  // namespace
}  // namespace stepgrad::testing
