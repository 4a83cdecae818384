// Arrays and their targets for a given model.
#include <algorithm>
#include <cmath>

#include "data/for_model/order.hpp"
#include "tools/data/for_model.hpp"

namespace stepgrad::testing {
namespace {

using datasets::Consumer;
using datasets::ModelData;
using datasets::Targets;

struct Arrays {
  using Members = std::vector<std::pair<std::string, Tensor>>;

  std::filesystem::path save(const Members& members, const std::string& name = "a.npz") const {
    return put(scratch / name, npz(members));
  }
  ModelData read(const Consumer& model, const Members& members,
                 const datasets::Preprocessing& flags = {}) const {
    return datasets::read_test_for(model, {.data = save(members), .preprocessing = flags});
  }
  Verdict refuses(const Consumer& model, const Members& members,
                  const std::vector<std::string>& parts,
                  const datasets::Preprocessing& flags = {}) const {
    return fails([&] { read(model, members, flags); }, parts);
  }

  Scratch scratch;
  const Tensor x = Generator(1).uniform({30, 4}, -50, 50);
  const Tensor y = cycle(30, 3);
  const Consumer classifier = onnx_model({4}, {3});
};

TEST_CASE_FIXTURE(Arrays, "arrays of every real dtype and rank reach the model as stored") {
  const Tensor whole = cast(x, DType::Int8);
  for (const DType dtype : {DType::Float16, DType::Float32, DType::Float64, DType::Int8,
                            DType::Int16, DType::Int32, DType::Int64}) {
    CHECK(gives(read(classifier, {{"x", cast(whole, dtype)}, {"y", y}}).test, floats(whole),
                longs(y)));
  }
  for (const Shape& sample : {Shape{}, Shape{7}, Shape{2, 5}, Shape{2, 3, 4}, Shape{2, 3, 2, 4}}) {
    Shape shape = sample;
    shape.insert(shape.begin(), 30);
    const Tensor bytes = noise(shape);
    CHECK(gives(read(onnx_model(sample, {3}), {{"x", bytes}}).test, floats(bytes)));
    CHECK(gives(read(onnx_model(sample, {3}), {{"arr_0", bytes}}).test, floats(bytes)));
  }
}

TEST_CASE_FIXTURE(Arrays, "pairs of files, lone arrays and separate test data are found") {
  put(scratch / "pairs/x_train.npy", npy(x, "<f4"));
  put(scratch / "pairs/y_train.npy", npy(y, "|u1"));
  put(scratch / "pairs/x_test.npy", npy(-x, "<f4"));
  put(scratch / "pairs/y_test.npy", npy(y, "|u1"));
  const ModelData pairs = datasets::read_for(classifier, {scratch / "pairs"});
  CHECK(pairs.train.samples->size() == 30);
  CHECK(gives(pairs.test, -x, longs(y)));

  const auto lone = put(scratch / "calibration.npy", npy(x, "<f4"));
  const ModelData apart = datasets::read_for(classifier, {lone, scratch / "pairs"});
  CHECK(apart.train.targets == Targets::None);
  CHECK(gives(apart.test, -x, longs(y)));
  CHECK(!apart.metadata.contains("held_out_from"));

  const Tensor bytes = noise({30, 2, 2});
  put(scratch / "idx/t10k-images-idx3-ubyte.gz", gzipped(idx(bytes)));
  put(scratch / "idx/t10k-labels-idx1-ubyte", idx(y));
  CHECK(gives(datasets::read_test_for(onnx_model({1, 2, 2}, {3}), {scratch / "idx"}).test,
              floats(unsqueeze(bytes, 1)), longs(y)));
}

TEST_CASE_FIXTURE(Arrays, "where names do not tell the arrays apart, the model's input does") {
  const ModelData lone = read(classifier, {{"x", x}, {"mean", ones({4})}, {"std", ones({4})}});
  CHECK(gives(lone.test, x));
  CHECK(says(lone.notes, "mean, std"));
  const Tensor reals = slice(x, 1, 0, 3);
  CHECK(gives(read(classifier, {{"inputs", x}, {"outputs", reals}}).test, x, reals));
  CHECK(refuses(classifier, {{"a", x}, {"b", x}}, {"cannot tell"}));
  CHECK(refuses(classifier, {{"a", x}, {"b", reals}, {"c", reals}}, {"cannot tell"}));
}

TEST_CASE_FIXTURE(Arrays, "a test split without labels serves only where none are needed") {
  const auto file = save({{"x_train", x}, {"y_train", y}, {"x_test", -x}});
  const ModelData data = datasets::read_for(classifier, {file});
  CHECK(data.test.targets == Targets::Classes);
  CHECK(says(data.notes, "(x_test), which has no labels"));
  const ModelData run = datasets::read_inputs_for(classifier, {file});
  CHECK(gives(run.test, -x));
  CHECK(says(run.test.name_of(2), "a.npz (x_test)[2]"));
  CHECK(gives(datasets::read_for(classifier, {save({{"x_train", x}, {"x_test", -x}})}).test, -x));
}

TEST_CASE_FIXTURE(Arrays, "one change of layout is made and noted, and any other refused") {
  const Tensor nhwc = noise({30, 4, 5, 3});
  const Tensor nchw = permute(nhwc, {0, 3, 1, 2});
  const ModelData moved = read(onnx_model({3, 4, 5}, {3}), {{"x", nhwc}});
  CHECK(gives(moved.test, floats(nchw)));
  CHECK(says(moved.notes, "channels moved, from [-1, 4, 5, 3] to the model's [-1, 3, 4, 5]"));
  CHECK(moved.channel_axis == 1);
  const ModelData back = read(onnx_model({4, 5, 3}, {3}), {{"x", nchw}});
  CHECK(gives(back.test, floats(nhwc)));
  CHECK(back.channel_axis == 3);

  const Tensor series = noise({30, 8, 2});
  CHECK(
      gives(read(onnx_model({2, 8}, {3}), {{"x", series}}).test, floats(transpose(series, 1, 2))));
  CHECK(says(read(onnx_model({8, 2, 1}, {3}), {{"x", series}}).notes, "gain an axis"));
  CHECK(gives(read(onnx_model({16}, {3}), {{"x", series}}).test, floats(flatten(series, 1))));
  CHECK(gives(read(onnx_model({2, 2}, {3}), {{"x", x}}).test, reshape(x, {30, 2, 2})));

  CHECK(
      refuses(onnx_model({1, 2, 8}, {3}), {{"x", series}},
              {"[30, 8, 2], but the model takes [-1, 1, 2, 8]", "save the samples in that shape"}));
  CHECK(refuses(onnx_model({60}, {3}), {{"x", nhwc}}, {"[30, 4, 5, 3]", "[-1, 60]"}));
  CHECK(refuses(onnx_model({30, 4}, {3}), {{"x", x}}, {"a first axis that counts the samples"}));
  CHECK(refuses(classifier, {{"x", zeros({0, 4})}}, {"no samples"}));
}

TEST_CASE_FIXTURE(Arrays, "values that are not finite are refused with their sample") {
  const Tensor bad = cast(x, DType::Float64);
  for (const double value : {double{NAN}, -double{INFINITY}, 1e300}) {
    bad.write<double>()[4 * 17 + 2] = value;
    CHECK(refuses(classifier, {{"x", bad}}, {"(x)", "index 17"}));
    CHECK(refuses(onnx_model({4}, {4}), {{"x", x}, {"y", bad}}, {"(y)", "index 17"}));
  }
}

TEST_CASE_FIXTURE(Arrays, "several inputs go by their names, and integers keep their values") {
  Consumer model = classifier;
  model.inputs = {{"y", DType::Float32, {-1, 4}}, {"ids", DType::Int64, {-1, 2}}};
  const Tensor ids = tensor(std::vector<int64_t>(60, (int64_t{1} << 40) + 1), {30, 2});
  const auto file = save({{"y_train", -x},
                          {"train_ids", ids},
                          {"labels_train", y},
                          {"y_test", x},
                          {"test_ids", ids},
                          {"labels_test", y}});
  const ModelData data = datasets::read_for(model, {.data = file, .preprocessing = {.divisor = 2}});
  const Tensors arguments = data.arguments(all_of(data.test).input);
  CHECK(identical(arguments.at(0), x / 2));
  CHECK(identical(arguments.at(1), ids));
  CHECK(identical(all_of(data.test).target, longs(y)));
  CHECK(data.arguments(data.train.samples->batch({}).input).at(1).shape() == Shape{0, 2});

  CHECK(refuses(model, {{"y", x}, {"other", ids}}, {"\"y\", \"ids\"", "\"other\""}));
  CHECK(refuses(model, {{"y", x}, {"ids", slice(ids, 0, 1)}}, {"29 samples", "holds 30"}));
  CHECK(refuses(model, {{"y", x}, {"ids", full({30, 2}, 0.5)}}, {"0.5", "int64 cannot hold"}));
  model.inputs = {{"levels", DType::UInt8, {-1, 4}}};
  CHECK(gives(read(model, {{"x", longs(noise({30, 4}))}}).test, noise({30, 4})));
  CHECK(refuses(model, {{"x", full({30, 4}, 256, DType::Int32)}}, {"256", "uint8"}));
  CHECK(refuses(model, {{"x", noise({30, 4})}}, {"takes integers"}, {.divisor = 255}));
}

TEST_CASE_FIXTURE(Arrays, "labels are the indices of outputs, however they are stored") {
  const Tensor hot = cast(floats(unsqueeze(y, 1)) == arange(3), DType::Float32);
  for (const Tensor& labels : {y, floats(y), unsqueeze(longs(y), 1), hot})
    CHECK(gives(read(classifier, {{"x", x}, {"y", labels}}).test, x, longs(y)));
  const ModelData some = read(onnx_model({4}, {9, 1, 1}), {{"x", x}, {"y", cycle(30, 2, 6)}});
  CHECK(gives(some.test, x, longs(cycle(30, 2, 6))));
  CHECK(some.classes.size() == 9);

  CHECK(refuses(classifier, {{"x", x}, {"y", cycle(30, 3, 1)}}, {"\"3\"", "0 to 2", "subtract 1"}));
  CHECK(refuses(classifier, {{"x", x}, {"y", cycle(30, 9)}}, {"sample 4", "3 outputs"}));
  CHECK(refuses(classifier, {{"x", x}, {"y", floats(y) / 2}}, {"0.5", "no whole number"}));
  CHECK(refuses(onnx_model({4}, {5}), {{"x", x}, {"y", hot}}, {"3 classes", "[-1, 5]"}));
  CHECK(refuses(classifier, {{"x", x}, {"y", cycle(29, 3)}}, {"[29] for 30 samples"}));
}

TEST_CASE_FIXTURE(Arrays, "an autoencoder's values are not taken for the scores of classes") {
  const Tensor rows = Generator(2).uniform({30, 8}, -1, 1);
  const Consumer model = onnx_model({8}, {8});
  const ModelData data = datasets::read_for(model, {save({{"x", rows}, {"y", y}})});
  CHECK(data.train.targets == Targets::None);
  CHECK(data.classes.empty());
  CHECK(says(data.notes, "Left out the labels"));
  const auto table = put(scratch / "t.csv", "0.5,2,3,4,5,6,7,8,normal\n0.5,2,3,4,5,6,7,9,broken\n");
  CHECK(datasets::read_test_for(model, {table}).test.targets == Targets::None);

  // A classifier may have as many classes as features.
  CHECK(gives(read(model, {{"x", rows}, {"y", cycle(30, 4)}}).test, rows, longs(cycle(30, 4))));
  CHECK(gives(
      read(file_model(model, {{"stepgrad_predicts", "classes"}}), {{"x", rows}, {"y", y}}).test,
      rows, longs(y)));
}

TEST_CASE_FIXTURE(Arrays, "real targets take the output's shape") {
  const Tensor one = slice(x, 1, 0, 1);
  CHECK(gives(read(onnx_model({4}, {1}), {{"x", x}, {"y", squeeze(one, 1)}}).test, x, one));
  CHECK(gives(read(onnx_model({4}, {}), {{"x", x}, {"y", one}}).test, x, squeeze(one, 1)));
  const ModelData unnamed = read(onnx_model({4}, {4}), {{"arr_0", x}, {"arr_1", -x}});
  CHECK(unnamed.test.targets == Targets::Reals);
  CHECK(gives(unnamed.test, x, -x));
  CHECK(gives(read(onnx_model({4}, {4}), {{"in", x}, {"out", -x}}).test, x, -x));
  const ModelData whole = read(onnx_model({4}, {1}), {{"x", x}, {"y", y}});
  CHECK(gives(whole.test, x, floats(unsqueeze(y, 1))));
  CHECK(says(whole.notes, "taken as real values"));

  CHECK(refuses(classifier, {{"x", x}, {"y", x}}, {"[30, 4]", "output is [-1, 3]"}));
  const ModelData no_use = read(onnx_model({4}, {2, 2}), {{"x", x}, {"y", y}});
  CHECK(gives(no_use.test, x));
  CHECK(says(no_use.notes, "Left out the labels"));
}

TEST_CASE_FIXTURE(Arrays, "preprocessing is (x / divisor - mean) / std along the channels") {
  const Tensor bytes = noise({30, 4, 5, 3});
  const datasets::Preprocessing flags{255, {0.485, 0.456, 0.406}, {0.25}};
  const Tensor expected = zeros(bytes.shape());
  const auto levels = bytes.read<uint8_t>();
  for (size_t i = 0; i < levels.size(); ++i) {
    expected.write<float>()[i] =
        (static_cast<float>(levels[i]) / 255 - static_cast<float>(flags.mean[i % 3])) / 0.25F;
  }
  const ModelData last = read(onnx_model({4, 5, 3}, {3}), {{"x", bytes}}, flags);
  CHECK(gives(last.test, expected));
  CHECK(last.stored_zero == std::vector{-0.485F * 4, -0.456F * 4, -0.406F * 4});
  CHECK(gives(read(onnx_model({3, 4, 5}, {3}), {{"x", bytes}}, flags).test,
              permute(expected, {0, 3, 1, 2})));
  CHECK(gives(read(classifier, {{"x", x}}, {.mean = {1, 2, 3, 4}}).test,
              x - tensor<float>({1, 2, 3, 4})));

  CHECK(refuses(classifier, {{"x", x}}, {"--mean has 3 numbers", "[-1, 4]"}, flags));
  CHECK(refuses(classifier, {{"x", x}}, {"--std has 2"}, {.mean = {1, 2, 3, 4}, .std = {1, 2}}));
}

TEST_CASE_FIXTURE(Arrays, "the same samples in any order train alike, and the same are held out") {
  const ModelData data = datasets::read_for(classifier, {save({{"x", x}, {"y", y}})});
  const auto turned = [](const Tensor& t) { return concat({slice(t, 0, 7), slice(t, 0, 0, 7)}); };
  const auto other = save({{"x", cast(turned(x), DType::Float64)}, {"y", turned(y)}}, "b.npz");
  CHECK(train_alike(data, datasets::read_for(classifier, {other})));
  CHECK(
      data.fingerprint !=
      datasets::read_for(classifier, {.data = other, .preprocessing = {.divisor = 2}}).fingerprint);

  // One of each class, and no sample is lost or used twice.
  const nn::Example test = all_of(data.test);
  CHECK(std::ranges::is_permutation(test.target.to_vector<int64_t>(), std::vector{0, 1, 2}));
  std::vector<float> used = concat({all_of(data.train).input, test.input}).to_vector();
  std::vector<float> stored = x.to_vector();
  std::ranges::sort(used);
  std::ranges::sort(stored);
  CHECK(used == stored);

  const Consumer quantized = file_model(classifier, data.metadata);
  CHECK(
      gives(datasets::read_test_for(quantized, {scratch / "a.npz"}).test, test.input, test.target));
  CHECK(datasets::read_test_for(quantized, {other}).test.samples->size() == 3);
  CHECK(gives(read(quantized, {{"x", -x}, {"y", y}}).test, -x, longs(y)));
  CHECK(gives(datasets::read_inputs_for(quantized, {other}).test, turned(x)));
}

TEST_CASE_FIXTURE(Arrays, "samples are held out though no class has two") {
  const ModelData data =
      datasets::read_for(onnx_model({4}, {30}), {save({{"x", x}, {"y", cycle(30, 30)}})});
  CHECK(data.train.samples->size() == 27);
  CHECK(data.test.samples->size() == 3);
  CHECK(fails(
      [&] {
        datasets::read_for(classifier, {save({{"x", slice(x, 0, 29)}})});
      },
      {"one sample", "--test-data"}));
}

TEST_CASE("a folder that is too large to read ahead is sorted by class") {
  int64_t decoded = 0;
  const auto stored = [&](std::span<const int64_t> indices) {
    decoded += std::ssize(indices);
    return Tensors{zeros({std::ssize(indices), 1})};
  };
  const datasets::Feed feed{.size = 8000,
                            .sample_size = 3 * 224 * 224,
                            .decodes = true,
                            .stored = stored,
                            .kind = Targets::Classes,
                            .targets = longs(cycle(8000, 2))};
  const std::vector<int64_t> order = datasets::order_of(feed).indices;
  const Tensor all = arange(8000, DType::Int64);
  CHECK(identical(tensor(order), concat({slice(all, 0, 0, 8000, 2), slice(all, 0, 1, 8000, 2)})));
  CHECK(decoded <= 256);
}

}  // namespace
}  // namespace stepgrad::testing
