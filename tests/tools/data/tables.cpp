// CSV as spreadsheets and data frames save it.
#include <fmt/format.h>

#include "tools/data/for_model.hpp"

namespace stepgrad::testing {
namespace {

using namespace std::string_literals;

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != text.npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

std::string repeated(const std::string& text, size_t count) {
  std::string all;
  for (size_t i = 0; i < count; ++i) all += text;
  return all;
}

struct Table {
  const std::string header = "label,pixel0,pixel1,pixel2,pixel3\n";
  const std::string rows = "1,0,51,102,255\n0,1,0,204,0\n2,153,255,0,0\n1,0,0,51,0\n";
  const std::string clean = header + rows;
  const Tensor pixels =
      tensor<uint8_t>({0, 51, 102, 255, 1, 0, 204, 0, 153, 255, 0, 0, 0, 0, 51, 0}, {4, 4});
  const Tensor labels = tensor<int64_t>({1, 0, 2, 1});
  Scratch scratch;

  Evaluated read(const std::string& text, const datasets::Options& options = {},
                 const Shape& image = {1, 2, 2}) const {
    return evaluated({.data = put(scratch / "données 1.CSV", text), .options = options}, image);
  }
  Verdict is_read(const std::string& text, const datasets::Options& options = {}) const {
    return holds(read(text, options).test, pixels, labels);
  }
  Shape trained_shape(const std::string& text, const datasets::Options& options = {}) const {
    return datasets::read(put(scratch / "t.csv", text), options).train.images.shape();
  }
  Verdict is_refused(const std::string& text, const std::vector<std::string>& parts,
                     const datasets::Options& options = {}) const {
    return fails([&] { datasets::read(put(scratch / "t.csv", text), options); }, parts);
  }
};

TEST_CASE_FIXTURE(Table, "every way of saving a table gives the same images") {
  std::string utf16 = "\xFF\xFE";
  for (const char c : replaced(clean, ",", "\t")) utf16 += {c, '\0'};
  const std::string quoted = '"' + replaced(replaced(clean, ",", "\",\""), "\n", "\"\n\"") + '"';
  for (
      const std::string& text :
      {clean,
       rows,
       gzipped(clean),
       utf16,
       quoted,
       "\xEF\xBB\xBF" + clean,
       "\xEF\xBB\xBF" + rows,
       clean.substr(0, clean.size() - 1),
       replaced(clean, "\n", "\r\n"),
       replaced(clean, "\n", "\r"),
       replaced(clean, "\n", "\n\n  \n,,,,\n"),
       replaced(clean, "\n", ",\n"),
       replaced(rows, "\n", ",\n"),
       replaced(clean, ",", " , "),
       replaced(clean, ",", ";"),
       replaced(clean, ",", "\t"),
       replaced(rows, ",", "  "),
       "sep=;\n" + replaced(clean, ",", ";"),
       "Digits, 5\" scans; 2024\n\n" + clean,
       "My digits,,,,\n" + rows,
       "\"A title\nof two lines\"\nRows,4\nYear,2024\n" + clean,
       "what,top,top,bottom,bottom\n" + clean,
       "LABEL,1x1,1x2,2x1,2x2\n" + rows,
       "Class,a,b,c,d\n" + rows,
       "Ziffer,p1,p2,p3,p4\n" + rows,
       "label,0,1,2,3\n" + rows,
       "V1,V2,V3,V4,V5\n" + rows,
       "# label,a,b,c,d\n" + rows,
       replaced(clean, "\n1,", "\n1.0,"),
       replaced(clean, "255", "2.55E+02"),
       header + "1,0,0.2,.4,1\n0,0.0039,0,0.8,0\n2,0.6,1.0,0,0\n1,0,0,2e-1,0\n",
       replaced(header, ",", ";") + "1;0;0,2;0,4;1\n0;0,004;0;0,8;0\n2;0,6;1;0;0\n1;0;0;0,2;0\n",
       "0,51,102,255,1\n1,0,204,0,0\n153,255,0,0,2\n0,0,51,0,1\n"s,
       "p3,p2,Target,p1,p0\n255,102,1,51,0\n0,204,0,0,1\n0,0,2,255,153\n0,51,1,0,0\n"s,
       ",p0,p1,p2,p3,label,note\n0,0,51,102,255,1,\"a, \"\"b\"\"\nc\"\n1,1,0,204,0,0,\n2,153,255,0,0,2,x\n3,0,0,51,0,1,x\n"s}) {
    CAPTURE(text);
    CHECK(is_read(text));
  }
}

TEST_CASE_FIXTURE(Table, "a line end or a letter may lie across two reads") {
  for (size_t title = (64 << 10) - 4; title < (64 << 10) + 2; ++title) {
    CHECK(is_refused(std::string(title, 't') + replaced("\n" + clean + "0,1\n", "\n", "\r\n"),
                     {"line 7"}));
  }
  std::string utf16 = "\xFF\xFE" + repeated("\x3D\xD8\x00\xDE"s, 20'000);
  for (const char c : "\n" + clean) utf16 += {c, '\0'};
  CHECK(is_read(utf16));
}

TEST_CASE_FIXTURE(Table, "the size comes from the header, the square or the option") {
  const std::string six = "0,1,2,3,4,5,66\n1,9,8,7,6,5,44\n";
  CHECK(trained_shape("y,1x1,1x2,1x3,2x1,2x2,2x3\n" + six + six) == Shape{2, 1, 2, 3});
  CHECK(trained_shape(six + six, {.image_size = {3, 2}, .label_column = "1"}) == Shape{2, 1, 3, 2});
  CHECK(trained_shape(clean) == Shape{3, 1, 2, 2});
  CHECK(is_refused(six, {"t.csv, line 1", "6 pixels", "--image-size"}));
  CHECK(is_refused(clean, {"4 pixels", "2x3 has 6"}, {.image_size = {2, 3}}));
}

TEST_CASE_FIXTURE(Table, "a data frame's numbers for its columns are no image") {
  const std::string wide = "1" + repeated(",0", 15) + ",200\n0" + repeated(",7", 16) + "\n";
  std::string numbers = "0";
  for (int i = 1; i <= 16; ++i) numbers += fmt::format(",{}", i);
  CHECK(read(numbers + "\n" + wide, {}, {1, 4, 4}).test.size() == 2);
  CHECK(says(read(numbers + "\n" + wide, {}, {1, 4, 4}).notes, "taken as the header"));
  CHECK(read(repeated(numbers + "\n", 2) + wide, {}, {1, 4, 4}).test.size() == 4);
}

TEST_CASE_FIXTURE(Table, "the labels' column is found from all rows, or asked for") {
  const std::string sorted = repeated("0,5,6,207,0\n", 150) + repeated("0,5,6,207,1\n", 150);
  CHECK(sum(cast(read(sorted).test.labels, DType::Float32)).item() == 150);
  CHECK(says(read(sorted).notes, "the last column"));
  const std::string open = "0,5,6,7,1\n1,5,6,7,0\n";
  CHECK(is_refused(open, {"t.csv, line 1", "--label-column first"}));
  CHECK(read(open, {.label_column = "first"}).test.labels.to_vector<int64_t>() ==
        std::vector<int64_t>{0, 1});
  CHECK(read(open, {.label_column = "last"}).test.labels.to_vector<int64_t>() ==
        std::vector<int64_t>{1, 0});
  const std::string two =
      "class,Digit,p0,p1,p2,p3\n0," + replaced(rows.substr(0, rows.size() - 1), "\n", "\n0,");
  CHECK(is_refused(two, {"line 1", "\"class\", \"Digit\"", "--label-column"}));
  CHECK(is_read(two, {.label_column = "digit"}));
  CHECK(is_read(two, {.label_column = "2"}));
  CHECK(is_refused(clean, {"none of its 5 columns is \"kind\""}, {.label_column = "kind"}));
}

TEST_CASE_FIXTURE(Table, "the training table's column of labels holds for test tables") {
  // On its own, the last column would pass for the labels.
  const auto test = put(scratch / "d/test.csv", "0,9,9,200,1\n0,9,9,200,2\n");
  const Tensor images = tensor<uint8_t>({9, 9, 200, 1, 9, 9, 200, 2}, {2, 4});
  put(scratch / "d/train.csv", rows);
  for (const char* given : {"", "first", "1"}) {
    const datasets::Dataset data = datasets::read(scratch / "d", {.label_column = given});
    CHECK(holds(data.test, images, cycle(2, 1)));
    const Evaluated again = evaluated({test}, {1, 2, 2}, 3, data.metadata);
    CHECK(holds(again.test, images, cycle(2, 1)));
    CHECK(says(again.notes, "the first column, as in training"));
    CHECK(identical(
        evaluated({test, {}, {.label_column = "last"}}, {1, 2, 2}, 3, data.metadata).test.labels,
        tensor<int64_t>({1, 2})));
  }
}

TEST_CASE_FIXTURE(Table, "a corner that varies is not taken for the labels of one class") {
  for (const char* text :
       {"0,9,9,200,0\n0,9,9,200,77\n", "2,9,9,200,0\n2,9,9,200,1\n", "0,1,0,1,0\n0,0,1,1,1\n"})
    CHECK(is_refused(text, {"--label-column first"}));
}

TEST_CASE_FIXTURE(Table, "a column of row numbers is neither labels nor pixels") {
  const std::string indexed = "0,1,0,51,102,255\n1,0,1,0,204,0\n2,2,153,255,0,0\n3,1,0,0,51,0\n";
  for (const std::string names : {",a,b,c,d,e\n", "\"\",V1,V2,V3,V4,V5\n", "id,a,b,c,d,e\n", ""}) {
    CAPTURE(names);
    CHECK(is_read(names + indexed, {.label_column = "first"}));
  }
  CHECK(is_read("a,b,c,d,e,id\n0,51,102,255,1,0\n1,0,204,0,0,1\n153,255,0,0,2,2\n0,0,51,0,1,3\n",
                {.label_column = "last"}));
  CHECK(is_read(indexed));
  CHECK(is_read(indexed, {.label_column = "2"}));
  CHECK(says(read(indexed).notes, "left out column 1"));
  CHECK(is_refused("7,0,0,0,0,9\n" + indexed, {"line 1", "if that is an index"}));
}

TEST_CASE_FIXTURE(Table, "a test table of another name is paired, or said to be left out") {
  for (const char* name : {"mnist_train_small.csv", "train (1).csv"}) {
    const auto train = put(scratch / "d" / name, clean);
    put(scratch / "d/mnist_test.csv", header + "2,0,0,0,9\n");
    for (const auto& path : {train, scratch / "d"}) {
      const datasets::Dataset data = datasets::read(path);
      CHECK(holds(data.train, pixels, labels));
      CHECK(identical(data.test.labels, tensor<int64_t>({2})));
      CHECK(says(data.notes, "mnist_test.csv is named unlike"));
    }
    put(scratch / "d/other_test.csv", clean);
    for (const auto& path : {train, scratch / "d"}) {
      const datasets::Dataset data = datasets::read(path);
      CHECK(data.train.size() == 3);
      CHECK(says(data.notes, "mnist_test.csv, "));
      CHECK(says(data.notes, "other_test.csv; the files of one dataset"));
    }
    remove_all(scratch / "d");
  }
}

TEST_CASE_FIXTURE(Table, "names of classes survive the metadata") {
  const std::string text =
      header + repeated("\"Bär, \"\"groß\"\"\",0,0,0,9\n y ,0,0,0,9\nY,0,0,0,9\n", 2);
  const datasets::Dataset data = datasets::read(put(scratch / "t.csv", text));
  const std::vector<std::string> classes = {"Bär, \"groß\"", "Y", "y"};
  CHECK(data.classes == classes);
  CHECK(datasets::class_names(data.metadata, 3) == classes);
  CHECK(data.train.labels.to_vector<int64_t>() == std::vector<int64_t>{0, 2, 1});
}

TEST_CASE_FIXTURE(Table, "a name is the same with its accents joined or apart") {
  const std::string text =
      header + "caf\u00E9,0,0,0,9\ncafe\u0301,0,0,0,9\n\u03A9,0,0,0,9\n\u03C9,0,0,0,9\n";
  CHECK(datasets::read(put(scratch / "t.csv", text)).classes ==
        std::vector<std::string>{"caf\u00E9", "\u03A9", "\u03C9"});
  CHECK(is_refused(text + "CAF\u00C9,0,0,0,9\n", {"line 6", "is nearly"}));
}

TEST_CASE_FIXTURE(Table, "the value of white can be given, and the model remembers it") {
  const auto path = put(scratch / "t.csv", header + repeated("0,0,4,16,1\n1,0,4,16,1\n", 2));
  const datasets::Dataset data = datasets::read(path, {.pixel_max = 16});
  const Tensor scaled = tensor<uint8_t>({0, 64, 255, 16, 0, 64, 255, 16}, {2, 4});
  CHECK(holds(data.test, scaled, cycle(2, 2)));
  CHECK(holds(evaluated({path}, {1, 2, 2}, 2, data.metadata).test, scaled, cycle(2, 2)));
  CHECK(is_refused(clean, {"line 2", "51 is above the --pixel-max of 16"}, {.pixel_max = 16}));
}

TEST_CASE_FIXTURE(Table, "a test table beside the training table is used if it has labels") {
  const auto train = put(scratch / "d/train.csv", clean);
  put(scratch / "d/sample_submission.csv", "ImageId,Label\n1,0\n");
  put(scratch / "d/test.csv", "pixel0,pixel1,pixel2,pixel3\n0,0,0,9\n");
  CHECK(says(datasets::read(scratch / "d").notes, "test.csv, line 1: it has no column of labels"));
  CHECK(datasets::read(scratch / "d").train.size() == 3);
  put(scratch / "d/test.csv", header + "2,0,0,0,9\n");
  for (const auto& path : {train, scratch / "d"}) {
    CHECK(holds(datasets::read(path).train, pixels, labels));
    CHECK(holds(datasets::read(path).test, tensor<uint8_t>({0, 0, 0, 9}, {1, 4}),
                tensor<int64_t>({2})));
  }
}

TEST_CASE_FIXTURE(Table, "a bad row is named by file, line and cause") {
  for (const auto& [row, cause] : std::vector<std::pair<std::string, std::string>>{
           {"1,0,0,0", "4 cells, but line 1 has 5"},
           {"1,0,0,0,0,0", "6 cells"},
           {"1,0,,0,0", "column 3 (\"pixel1\") is missing"},
           {"1,0,NaN,0,0", "\"NaN\", which is no number"},
           {"1,0,\x1b[2J,0,0", "\" [2J\""},
           {"1,0,-3,0,0", "negative"},
           {"1,0,256,0,0", "above 255"},
           {",0,0,0,0", "label is missing"},
           {"1.5,0,0,0,0", "no whole number"},
           {"#N/A,0,0,0,0", "names no class"},
           {"Total,9,9,9,9", "names no class"},
           {"one,0,0,0,0", "only one that is no number"},
           {"B\xE4r,0,0,0,0", "UTF-8"},
           {"\"a\nb\",0,0,0,0", "line break"},
           {"\"1,0,0,0,0", "never closed"},
           {"1,0\0"s, "zero byte"}}) {
    const std::string shown = row;
    CAPTURE(shown);
    CHECK(is_refused(clean + row + "\n", {"t.csv, line 6: ", cause}));
  }
  CHECK(is_refused("1,0\n" + rows, {"line 2", "line 1 has 2"}));
  CHECK(is_refused(header + "cat,0,0,0,9\nCat.,0,0,0,9\n", {"line 2", "line 3", "is nearly"}));
  CHECK(is_refused(header + "0,0.5,0.5,0.5,0\n1,0,7,0,0\n", {"line 3", "7 is above 1"}));
  CHECK(is_refused("label,p0,p1,p3,p4\n" + rows, {"line 1", "\"p1\" and \"p3\""}));
  CHECK(is_refused("", {"t.csv", "empty"}));
  CHECK(is_refused(header, {"t.csv", "no row of numbers"}));
  CHECK(is_refused(gzipped(clean).substr(0, 40), {"t.csv", "truncated"}));
}

TEST_CASE_FIXTURE(Table, "a table past a limit is refused") {
  CHECK(is_refused(clean + "1" + std::string(2'000'000, ','), {"line 6", "limit of 2000000"}));
  CHECK(is_refused(header + std::string(201, 'a') + ",0,0,0,0", {"line 2", "limit is 200"}));
  // gzip members may follow one another.
  const std::string megabyte = gzipped(std::string(1 << 20, '0'));
  CHECK(is_refused(gzipped(clean) + repeated(megabyte, 65), {"line 6", "limit of 64 MiB"}));
  // The last four bytes claim 4 GiB.
  CHECK(is_refused(repeated(megabyte, 1025) + "\xFF\xFF\xFF\xFF", {"t.csv", "unpack", "1 GiB"}));
}

}  // namespace
}  // namespace stepgrad::testing
