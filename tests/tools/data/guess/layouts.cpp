// Finding a dataset's files, and reading the arrays in them.
#include <fmt/format.h>

#include <array>
#include <cmath>

#include "tools/data/for_model.hpp"

namespace stepgrad::testing {
namespace {

using Path = std::filesystem::path;
using Names = std::array<std::string, 4>;

const Names kMnist = {"train-images-idx3-ubyte", "train-labels-idx1-ubyte",
                      "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"};

const Shape kImage = {1, 4, 6};

struct Data {
  Scratch scratch;
  Path folder = scratch / "мои 数据 (2)";
  Tensor x = noise({12, 4, 6});
  Tensor y = cycle(12, 3);
  Tensor test_x = noise({5, 4, 6}, 1);
  Tensor test_y = cycle(5, 2);

  // In the pattern, {0} stands for each name.
  void put_idx(const Names& names, const char* pattern = "{0}", bool packed = false) const {
    const Tensor arrays[] = {x, y, test_x, test_y};
    for (int i = 0; i < 4; ++i)
      put(folder / fmt::format(fmt::runtime(pattern), names[i]),
          packed ? gzipped(idx(arrays[i])) : idx(arrays[i]));
  }

  void put_npy(const Names& names) const {
    const Tensor arrays[] = {x, y, test_x, test_y};
    for (int i = 0; i < 4; ++i) put(folder / (names[i] + ".npy"), npy(arrays[i], "|u1"));
  }

  Verdict is_read_from(const Path& path, const datasets::Options& options = {}) const {
    const datasets::Dataset data = datasets::read(path, options);
    if (data.train.images.shape() != Shape{12, 1, 4, 6})
      return {to_string(data.train.images.shape())};
    if (Verdict same = holds(data.train, x, y); !same) return same;
    return holds(data.test, test_x, test_y);
  }

  Verdict is_refused(const Path& path, const std::vector<std::string>& parts) const {
    return fails([&] { datasets::read(path); }, parts);
  }
};

TEST_CASE_FIXTURE(Data, "MNIST's files are found in every layout that they are handed around in") {
  const Names dotted = {"train-images.idx3-ubyte", "train-labels.idx1-ubyte",
                        "t10k-images.idx3-ubyte", "t10k-labels.idx1-ubyte"};
  SUBCASE("plain") { put_idx(kMnist); }
  SUBCASE("packed") { put_idx(kMnist, "{0}.gz", true); }
  SUBCASE("unpacked by a browser") { put_idx(kMnist, "{0}.gz"); }
  SUBCASE("packed without saying so") { put_idx(kMnist, "{0}", true); }
  SUBCASE("with a dot") { put_idx(dotted); }
  SUBCASE("each in a folder of its name") { put_idx(kMnist, "{0}/{0}"); }
  SUBCASE("torchvision") {
    put_idx(kMnist, "MNIST/raw/{0}");
    put_idx(kMnist, "MNIST/raw/{0}.gz", true);
  }
  SUBCASE("Kaggle") {
    put_idx(dotted);
    put_idx(kMnist, "{0}/{0}");
  }
  SUBCASE("among other files") {
    put_idx(kMnist);
    for (const char* name : {"._train-images-idx3-ubyte", "__MACOSX/train-images-idx3-ubyte",
                             "README.txt", "images.npy", "fashion_train.csv", "fashion_test.csv",
                             "train-images-idx3-ubyte (1).gz"}) {
      put(folder / name, "something else");
    }
  }
  CHECK(is_read_from(folder));
  CHECK(is_read_from(folder / ""));
  CHECK(holds(evaluated({folder}, kImage).test, test_x, test_y));
}

TEST_CASE_FIXTURE(Data, "one file picks its dataset from a folder of several") {
  const Names emnist = {"train-images-idx3-ubyte", "train-labels-idx1-ubyte",
                        "test-images-idx3-ubyte", "test-labels-idx1-ubyte"};
  put_idx(emnist, "emnist-digits-{0}.gz", true);
  CHECK(is_read_from(folder));
  x = noise(x.shape(), 5);
  put_idx(emnist, "emnist-letters-{0}.gz", true);
  CHECK(is_refused(
      folder, {"several datasets", "emnist-digits-train-images", "emnist-letters-train-images"}));
  const Path letters = folder / "emnist-letters-train-images-idx3-ubyte.gz";
  CHECK(is_read_from(letters));
  CHECK(holds(evaluated({letters}, kImage).test, x, y));
}

TEST_CASE_FIXTURE(Data, "arrays are paired by their usual names") {
  for (const Names& names : {Names{"x_train", "y_train", "x_test", "y_test"},
                             Names{"trainX", "trainY", "testX", "testY"},
                             Names{"Train Images", "Train Labels", "Val Images", "Val Labels"},
                             Names{"train", "train_labels", "test", "test_labels"},
                             Names{"train/images", "train/labels", "test/images", "test/labels"}}) {
    CAPTURE(names[0]);
    put_npy(names);
    CHECK(is_read_from(folder));
    CHECK(is_read_from(folder / (names[0] + ".npy")));
    remove_all(folder);
    put(folder / "all.npz", npz({{names[0], x},
                                 {names[1], y},
                                 {names[2], test_x},
                                 {names[3], test_y},
                                 {"mean", noise({4, 6})}}));
    CHECK(is_read_from(folder));
    CHECK(holds(evaluated({folder / "all.npz"}, kImage).test, test_x, test_y));
    remove_all(folder);
  }
}

TEST_CASE_FIXTURE(Data, "arrays may be gzipped, but archives may not") {
  put(folder / "x_train.npy.gz", gzipped(npy(x, "|u1")));
  put(folder / "y_train.npy", npy(y, "|u1"));
  put(folder / "x_test.npy", npy(test_x, "|u1"));
  put(folder / "y_test.npy.gz", gzipped(npy(test_y, "|u1")));
  const datasets::Dataset data = datasets::read(folder);
  CHECK(holds(data.train, x, y));
  CHECK(holds(data.test, test_x, test_y));

  const Path archive = put(folder / "all.npz.gz", gzipped(npz({{"x", x}, {"y", y}})));
  CHECK(fails([&] { datasets::read(archive); }, {"all.npz.gz", "unpack"}));
}

TEST_CASE_FIXTURE(Data, "archives may hold a split each, an array each, or arrays without names") {
  SUBCASE("a split") {
    put(folder / "train.npz", npz({{"images", x}, {"labels", y}}));
    put(folder / "test.npz", npz({{"arr_0", test_x}, {"arr_1", test_y}}));
  }
  SUBCASE("an array") {
    for (const auto& [name, values] : {std::pair("train-imgs", x),
                                       {"train-labels", y},
                                       {"test-imgs", test_x},
                                       {"test-labels", test_y}})
      put(folder / fmt::format("kmnist-{}.npz", name), npz({{"arr_0", values}}));
  }
  SUBCASE("no names, and one-hot labels") {
    const auto hot = [](const Tensor& labels) {
      return cast(unsqueeze(cast(labels, DType::Float32), 1) == arange(3), DType::UInt8);
    };
    put(folder / "a.npz",
        npz({{"arr_0", x}, {"arr_1", hot(y)}, {"arr_2", test_x}, {"arr_3", hot(test_y)}}));
  }
  SUBCASE("no names") {
    put(folder / "a.npz", npz({{"arr_0", x}, {"arr_1", test_x}, {"arr_2", y}, {"arr_3", test_y}}));
  }
  CHECK(is_read_from(folder));
}

TEST_CASE_FIXTURE(Data, "further arrays in an archive are left out, with a note") {
  for (const auto& [name, values] : {std::pair("train_idx", y),
                                     {"test_idx", test_y},
                                     {"val_idx", y},
                                     {"x_train_idx", y},
                                     {"y_train_idx", y},
                                     {"train_boxes", noise({12, 4})},
                                     {"x_train_mean", noise({4, 6})},
                                     {"y_test_coarse", test_y},
                                     {"label_names", cycle(3, 3)}}) {
    const std::string further = name;
    CAPTURE(further);
    put(folder / "a.npz", npz({{further, values},
                               {"x_train", x},
                               {"y_train", y},
                               {"x_test", test_x},
                               {"y_test", test_y}}));
    CHECK(is_read_from(folder));
    CHECK(says(datasets::read(folder).notes, fmt::format("nor labels: \"{}\"", further)));
  }
}

TEST_CASE_FIXTURE(Data, "further arrays are also told from images whose names give no role") {
  put(folder / "a.npz", npz({{"train", x},
                             {"train_labels", y},
                             {"test", test_x},
                             {"test_labels", test_y},
                             {"x_train_mean", noise({4, 6})}}));
  CHECK(is_read_from(folder));
  put(folder / "a.npz",
      npz({{"arr_0", x}, {"arr_1", y}, {"arr_2", test_x}, {"arr_3", test_y}, {"train_idx", y}}));
  CHECK(is_read_from(folder));
  put(folder / "a.npz", npz({{"digits", x}, {"labels", y}, {"train_idx", y}, {"test_idx", y}}));
  CHECK(holds(evaluated({folder / "a.npz"}, kImage).test, x, y));
}

TEST_CASE_FIXTURE(Data, "text in an archive is left out, unless it is needed") {
  const Tensor text;
  for (const char* name : {"class_names", "target_names", "labels"}) {
    put(folder / "a.npz", npz({{name, text},
                               {"x_train", x},
                               {"y_train", y},
                               {"x_test", test_x},
                               {"y_test", test_y}}));
    CHECK(is_read_from(folder));
    CHECK(says(datasets::read(folder).notes, fmt::format("no array of numbers: \"{}\"", name)));
  }
  CHECK(fails([&] { load_npz(folder / "a.npz"); }, {"labels.npy", "holds text"}));
  CHECK(is_refused(put(folder / "a.npz", npz({{"x", x}, {"y", text}, {"ids", y}})),
                   {"a.npz (y)", "holds text", "must be numbers"}));
  CHECK(
      is_refused(put(folder / "a.npz", npz({{"x", text}, {"y", y}})), {"a.npz (x)", "holds text"}));
  CHECK(is_refused(put(folder / "a.npz", npz({{"arr_0", x}, {"arr_1", text}})),
                   {"a.npz (arr_1)", "holds text"}));
}

TEST_CASE_FIXTURE(Data, "any dtype, byte order, layout and scale give the same pixels") {
  put_npy({"x_train", "y_train", "x_test", "y_test"});
  const Tensor scaled = cast(x, DType::Float32) / 255;
  for (const std::string& file :
       {npy(x, "|u1", true), npy(cast(x, DType::Int16), ">u2"), npy(cast(x, DType::Int32), "<i4"),
        npy(cast(x, DType::Int64), ">i8", true), npy(cast(x, DType::Float32), "<f4"),
        npy(scaled, ">f4", true), npy(cast(scaled, DType::Float16), "<f2"),
        npy(cast(scaled, DType::Float64), "<f8"), npy(unsqueeze(x, 1), "|u1"),
        npy(unsqueeze(scaled, 3), "<f4")}) {
    CAPTURE(file.substr(10, 70));
    put(folder / "x_train.npy", file);
    CHECK(is_read_from(folder));
  }
  const Tensor one_hot = cast(unsqueeze(cast(y, DType::Float32), 1) == arange(3), DType::Float32);
  for (const std::string& file :
       {npy(cast(y, DType::Float64), ">f8"), npy(unsqueeze(y, 1), "|u1"), npy(one_hot, "<f4")}) {
    put(folder / "y_train.npy", file);
    CHECK(is_read_from(folder));
  }
  put(folder / "x_train.npy", npy(flatten(x, 1), "|u1"));
  CHECK(is_refused(folder, {"x_train.npy", "24 pixels", "--image-size"}));
  CHECK(is_read_from(folder, {.image_size = {4, 6}}));
}

TEST_CASE_FIXTURE(Data, "colour is kept, with the channels first or last") {
  const Tensor colour = noise({12, 3, 4, 6});
  for (const Tensor& stored : {colour, permute(colour, {0, 2, 3, 1})}) {
    const Path path = put(folder / "a.npz", npz({{"x", stored}, {"y", y}}));
    CHECK(identical(evaluated({path}, {3, 4, 6}).test.images, colour));
  }
}

TEST_CASE_FIXTURE(Data, "without test images, a tenth of each class is held out") {
  std::vector<uint8_t> labels(25, 1);
  std::fill_n(labels.begin(), 21, 0);
  const Tensor images = reshape(cast(arange(25), DType::UInt8), {25, 1, 1});
  const Path path = put(folder / "sorted.npz", npz({{"x", images}, {"y", tensor(labels)}}));
  const datasets::Dataset data = datasets::read(path);
  const Tensor held_out = tensor<uint8_t>({1, 11, 22}, {3, 1});
  CHECK(holds(data.test, held_out, tensor<int64_t>({0, 0, 1})));
  CHECK(data.train.size() == 22);
  CHECK(sum(cast(data.train.images, DType::Float32)).item() == 300 - 34);
  CHECK(says(data.notes, "3 of these, a tenth of each class, are held out"));
  CHECK(holds(evaluated({path}, {1, 1, 1}, 2, data.metadata).test, held_out, data.test.labels));
  CHECK(evaluated({path}, {1, 1, 1}, 2).test.size() == 25);
}

TEST_CASE_FIXTURE(Data, "labels from 1 get outputs from 0, and come back through the metadata") {
  y = cycle(12, 3, 1);
  test_y = cycle(5, 2, 2);
  put_idx(kMnist);
  const datasets::Dataset data = datasets::read(folder);
  CHECK(holds(data.train, x, cycle(12, 3)));
  CHECK(data.metadata == datasets::Metadata{{"classes", "1,2,3"}});
  CHECK(holds(evaluated({folder}, kImage, 3, data.metadata).test, test_x, cycle(5, 2, 1)));
  CHECK(fails([&] { evaluated({folder}, kImage); },
              {"t10k-labels-idx1-ubyte, sample 2", "\"3\" is none of", "0 to 2"}));
  CHECK(holds(evaluated({folder}, kImage, 4, {{"classes", "a, b, c, d"}}).test, test_x, test_y));
  CHECK(fails([&] { datasets::class_names(data.metadata, 4); }, {"4 outputs", "3 classes"}));
}

TEST_CASE_FIXTURE(Data, "labels from 0 keep their numbers though one is absent") {
  y = tensor<uint8_t>({0, 1, 3, 0, 1, 3, 0, 1, 3, 0, 1, 3});
  put_idx(kMnist);
  CHECK(is_read_from(folder));
  CHECK(datasets::read(folder).metadata.empty());
  CHECK(says(datasets::read(folder).notes, "No training image has the label 2."));
}

TEST_CASE_FIXTURE(Data, "what is absent, unclear or out of range is named") {
  CHECK(is_refused(folder, {folder.string(), "No such file"}));
  put(folder / "notes.txt", "");
  CHECK(is_refused(folder, {"holds no IDX file"}));
  for (const std::string& name : kMnist) {
    put_idx(kMnist);
    remove(folder / name);
    CHECK(is_refused(folder, {name + ": there is no such file"}));
  }
  test_x = noise({5, 6, 4});
  put_idx(kMnist);
  CHECK(is_refused(folder, {"training images are 4x6, the test images 6x4"}));
  CHECK(fails([&] { datasets::read(folder, {.image_size = {6, 4}}); }, {"4x6, not the 6x4"}));

  CHECK(is_refused(put(scratch / "a.npz", npz({{"x", x}, {"y", test_y}})),
                   {"a.npz (y)", "5 labels for 12 images"}));
  CHECK(is_refused(put(scratch / "a.npz", npz({{"a", x}, {"b", x}, {"c", y}})),
                   {"cannot tell", "a, b, c"}));
  CHECK(is_refused(put(scratch / "a.npz", npz({{"x", x}})), {"no labels"}));
  CHECK(is_refused(put(scratch / "a.npz", npz({{"x", x}, {"y", cycle(12, 1)}})), {"needs two"}));
  CHECK(is_refused(put(scratch / "a.npz", npz({{"x", x}, {"y", cycle(12, 12)}})),
                   {"none can be held out"}));
  CHECK(is_refused(put(scratch / "a.npz", npz({{"x", x}, {"y", noise({12, 3})}})),
                   {"not one 1 among zeros"}));
  put(scratch / "labels.npy", npy(y, "|u1"));
  for (const auto& [pixel, cause] :
       {std::pair(-0.4, "negative"), {256, "--pixel-max"}, {NAN, "no finite number"}})
    CHECK(is_refused(put(scratch / "images.npy", npy(full({12, 2, 2}, pixel), "<f4")),
                     {"images.npy, image 1", cause}));
}

}  // namespace
}  // namespace stepgrad::testing
