// Folders of pictures for a given model.
#include "tools/data/for_model.hpp"

namespace stepgrad::testing {
namespace {

namespace fs = std::filesystem;
using datasets::Consumer;
using datasets::ModelData;
using Names = std::vector<std::string>;

struct Folder {
  // The first pictures, one at each of these paths below the root.
  void add(const Names& paths) const {
    for (int64_t i = 0; i < std::ssize(paths); ++i) put(root / paths[i], picture(i));
  }
  std::string picture(int64_t index) const {
    return png_of(squeeze(slice(pixels, 0, index, index + 1), 0));
  }
  Tensor first(int64_t count) const { return floats(slice(pixels, 0, 0, count)); }
  ModelData read(const Consumer& model) const { return datasets::read_test_for(model, {root}); }

  Scratch scratch;
  const fs::path root = scratch / "pictures";
  const Tensor pixels = noise({40, 4, 6, 3});
  const Consumer two = onnx_model({4, 6, 3}, {2});
  const Consumer three = onnx_model({4, 6, 3}, {3});
};

TEST_CASE_FIXTURE(Folder, "pictures and arrays of the same samples train alike") {
  for (int64_t i = 0; i < 40; ++i) put(root / fmt::format("c{}/{}.png", i % 3, i), picture(i));
  const auto arrays = put(scratch / "a.npz", npz({{"x", pixels}, {"y", cycle(40, 3)}}));
  const datasets::Preprocessing flags{255, {0.4, 0.5, 0.6}, {0.3}};
  for (const Consumer& model : {three, onnx_model({3, 4, 6}, {3})}) {
    CHECK(train_alike(datasets::read_for(model, {.data = root, .preprocessing = flags}),
                      datasets::read_for(model, {.data = arrays, .preprocessing = flags})));
    CHECK(train_alike(datasets::read_for(file_model(model), {root}),
                      datasets::read_for(file_model(model), {arrays})));
  }
  CHECK(datasets::read_for(three, {root}).train.samples->batch({}).input.shape() ==
        Shape{0, 4, 6, 3});
}

TEST_CASE_FIXTURE(Folder, "classes are the sorted names over all splits") {
  add({"val/b/1.png", "val/b/deep/er/2.PNG", "val/c/3.png", "train/B/4.png", "train/b/5.png",
       "test/6.png"});
  const ModelData data = datasets::read_for(three, {root});
  CHECK(data.classes == Names{"B", "b", "c"});
  CHECK(data.train.samples->size() == 2);
  const Tensor labels = tensor<int64_t>({1, 1, 2});
  CHECK(gives(data.test, first(3), labels));
  CHECK(says(data.notes, "test, which has no class folders"));
  CHECK(gives(read(three).test, first(3), labels));
  CHECK(gives(datasets::read_test_for(three, {root / "val/"}).test, first(3), labels));
  CHECK(gives(datasets::read_test_for(three, {scratch / ""}).test, first(3), labels));
  CHECK(gives(datasets::read_for(three, {root / "train", root / "val"}).test, first(3), labels));
  CHECK(says(datasets::read_inputs_for(three, {root}).test.name_of(0), "test/6.png"));

  CHECK(fails([&] { read(two); }, {"3 class folders (B, b, c)", "2 outputs"}));
  const Consumer four = onnx_model({4, 6, 3}, {4});
  CHECK(fails([&] { read(four); }, {"3 class folders", "4 outputs", "empty folder"}));
  create_directories(root / "train/A");
  CHECK(gives(read(four).test, first(3), tensor<int64_t>({2, 2, 3})));
  CHECK(gives(read(three).test, first(3), labels));
}

TEST_CASE_FIXTURE(Folder, "a model's recorded classes are found by name") {
  add({"a, \"b\" /1.png", "caf\xE9/2.png", "e\xCC\x81/3.png"});
  const Consumer model = file_model(three, datasets::read_for(three, {root, root}).metadata);
  CHECK(gives(read(model).test, first(3), tensor<int64_t>({0, 1, 2})));
  put(scratch / "some/\xC3\xA9/1.png", picture(0));
  CHECK(gives(datasets::read_test_for(model, {scratch / "some"}).test, first(1),
              tensor<int64_t>({2})));
  put(scratch / "some/eel/1.png", picture(0));
  CHECK(fails([&] { datasets::read_test_for(model, {scratch / "some"}); },
              {"\"eel\" is none of the model's classes"}));
}

TEST_CASE_FIXTURE(Folder,
                  "numbered folders are sorted as text, but for a model file without names") {
  for (int64_t i = 0; i < 12; ++i) put(root / fmt::format("{}/1.png", i), picture(i));
  const Consumer twelve = onnx_model({4, 6, 3}, {12});
  const ModelData data = datasets::read_for(twelve, {root, root});
  CHECK(identical(all_of(data.test).target, arange(12, DType::Int64)));
  CHECK(says(data.notes, "sorted as text, as PyTorch's ImageFolder sorts them: 0, 1, 10, 11, 2"));
  CHECK(identical(all_of(read(file_model(twelve, data.metadata)).test).target,
                  arange(12, DType::Int64)));
  CHECK(identical(all_of(read(file_model(twelve)).test).target,
                  tensor<int64_t>({0, 1, 10, 11, 2, 3, 4, 5, 6, 7, 8, 9})));
}

TEST_CASE_FIXTURE(Folder, "pictures need no classes, and a class may be called train") {
  add({"1.png", "2.png", "more/3.png"});
  CHECK(gives(read(two).test, first(3)));
  remove_all(root);
  add({"test/1.png", "train/2.png"});
  CHECK(gives(datasets::read_for(two, {root}).test, first(1)));
  remove_all(root);
  add({"bus/1.png", "train/2.png"});
  CHECK(gives(read(two).test, first(2), tensor<int64_t>({0, 1})));
  CHECK(gives(read(onnx_model({4, 6, 3}, {1})).test, first(2), tensor<float>({0, 1}, {2, 1})));
  CHECK(gives(read(onnx_model({4, 6, 3}, {4, 6, 3})).test, first(2)));
}

TEST_CASE_FIXTURE(Folder, "stray files and loops are skipped with one note") {
  add({"a/1.png", "b/2"});
  put(scratch / "elsewhere/3.png", picture(2));
  create_directory_symlink(scratch / "elsewhere", root / "b/linked");
  create_directory_symlink(root, root / "b/loop");
  create_directory_symlink("../..", root / "up");
  for (const char* stray :
       {".DS_Store", "README", "labels.csv", "a/._1.png", "a/Thumbs.db", "a/x.gif"})
    put(root / stray, "text");
  for (const char* hidden : {".cache/4.png", "__MACOSX/a/5.png", "logo.png"})
    put(root / hidden, picture(3));
  const ModelData data = read(two);
  CHECK(gives(data.test, first(3), tensor<int64_t>({0, 1, 1})));
  CHECK(
      says(data.notes, ".DS_Store, .cache, README, __MACOSX, a/._1.png and 5 more. Convert the 1"));
  CHECK(says(data.notes, "in no class's folder: logo.png"));
}

TEST_CASE_FIXTURE(Folder, "arrays come before the pictures that lie beside them") {
  add({"plots/1.png", "plots/2.png", "plots/3.png"});
  put(root / "all.npz", npz({{"x", pixels}}));
  CHECK(gives(read(two).test, first(40)));
}

TEST_CASE_FIXTURE(Folder, "what cannot be used is named") {
  put(root / "a/1.bmp", "BM");
  CHECK(fails([&] { read(two); }, {"neither PNG nor JPEG; convert them"}));
  add({"a/1.png", "a/2.png", "b/3.png"});
  CHECK(fails([&] { datasets::read_test_for(two, {root / "a/1.png"}); }, {"give the folder"}));
  CHECK(fails([&] { read(onnx_model({2, 4, 6}, {2})); }, {"a picture needs", "[-1, 2, 4, 6]"}));
  CHECK(fails([&] { datasets::read_for(two, {.data = root, .preprocessing = {.resize = 3}}); },
              {"--resize 3", "4x6"}));
  put(root / "b/\x1B[0m.jpg", "");
  CHECK(fails([&] { datasets::read_for(two, {root}); }, {"b/ [0m.jpg", "neither PNG nor JPEG"}));
  put(root / "b/\x1B[0m.jpg", picture(0).substr(0, 60));
  // Nothing is decoded before it is asked for.
  const ModelData data = read(two);
  CHECK(identical(data.test.samples->get(0).input, squeeze(first(1), 0)));
  CHECK(fails([&] { all_of(data.test); }, {".jpg: the PNG is truncated"}));
}

TEST_CASE_FIXTURE(Folder, "deep, indexed and transparent pictures become levels") {
  put(root / "1.png", png({2, 1, 0, 16, "\x20\x20\xFF\xFF"}));
  put(root / "2.png", png({2, 1, 3, 1, "\x40", png_chunk("PLTE", "\x64\x64\x64\xC8\x0A\x14")}));
  put(root / "3.png", png({2, 1, 4, 8, "\x64\xFF\x64\x33"}));
  // 0.299 * 200 + 0.587 * 10 + 0.114 * 20 is 67.95.
  const Tensor levels = tensor<uint8_t>({32, 255, 100, 68, 100, 20}, {3, 1, 1, 2});
  Consumer model = onnx_model({1, 1, 2}, {2});
  CHECK(gives(read(model).test, floats(levels)));
  model.inputs[0].dtype = DType::UInt8;
  CHECK(gives(read(file_model(model)).test, levels));
}

TEST_CASE_FIXTURE(Folder, "depth and links have their limits") {
  add({"a/1.png"});
  for (int i = 0; i < 8; ++i) create_directory_symlink("a", root / fmt::format("link{}", i));
  CHECK(fails([&] { read(two); }, {"more than 8 times"}));
  fs::path deep = scratch / "deep";
  for (int i = 0; i < 33; ++i) deep /= "d";
  put(deep / "1.png", picture(0));
  CHECK(fails([&] { datasets::read_test_for(two, {scratch / "deep"}); }, {"limit of 32"}));
}

TEST_CASE_FIXTURE(Folder, "one picture gets the model's record, layout and channels") {
  const auto file = put(scratch / "grey.png", png({2, 2, 0, 8, "\x10\x20\x30\x40"}));
  datasets::Notes notes;
  const auto one = [&](const Consumer& model, const datasets::Request& request = {}) {
    return datasets::read_picture_for(model, 0, file, request, notes);
  };
  const Tensor grey = tensor<float>({16, 32, 48, 64}, {1, 1, 2, 2});
  CHECK(identical(one(onnx_model({3, 2, 2}, {2})), concat({grey, grey, grey}, 1)));
  CHECK(identical(one(onnx_model({4}, {2})), flatten(grey, 1)));
  const Consumer model = onnx_model({1, 2, 2}, {2});
  CHECK(identical(one(model, {.invert = true, .transpose = true}), 255 - transpose(grey, 2, 3)));
  CHECK(identical(one(file_model(model)), grey / 255));
  CHECK(identical(one(file_model(model, {{"stepgrad_preprocessing", "divisor=16 mean=1"}})),
                  grey / 16 - 1));
  CHECK(notes.empty());
  CHECK(identical(one(onnx_model({1, 1, 1}, {2})), full({1, 1, 1, 1}, 40)));
  CHECK(says(notes, "from 2x2 to 1x1"));
  CHECK(fails([&] { one(onnx_model({5}, {2})); }, {"as many values as it has pixels"}));
  CHECK(fails(
      [&] {
        one(onnx_model({1, 2, 3}, {2}), {.preprocessing = {.resize = 2}});
      },
      {"does not cover"}));

  CHECK(!datasets::is_dataset(file));
  CHECK(!datasets::is_dataset(put(scratch / "array", npy(pixels, "|u1"))));
  CHECK(datasets::is_dataset(put(scratch / "t.csv", "1,2\n")));
  CHECK(datasets::is_dataset(scratch / ""));
}

}  // namespace
}  // namespace stepgrad::testing
