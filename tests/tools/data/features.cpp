// Tables of features for a given model.
#include <algorithm>

#include "tools/data/for_model.hpp"

namespace stepgrad::testing {
namespace {

using datasets::Consumer;
using datasets::ModelData;

struct Features {
  ModelData read(const Consumer& model, const std::string& text,
                 const std::string& column = "") const {
    return datasets::read_test_for(
        model, {.data = put(scratch / "t.csv", text), .options = {.label_column = column}});
  }
  Verdict refuses(const Consumer& model, const std::string& text,
                  const std::vector<std::string>& parts) const {
    return fails([&] { read(model, text); }, parts);
  }
  // Each row from a pattern in which {0} is its number, {1} to {3} its features, {4} its label and
  // {5} that label's name.
  static std::string rows(const std::string& pattern) {
    const char* cells[][3] = {
        {"0.1", "-2", "300"}, {"1.5", "0.25", "7"}, {"-1e-3", "4", "8.5"}, {"2", "1", "0"}};
    const char* names[] = {"cat", "ant", "dog", "cat"};
    const int labels[] = {1, 0, 2, 1};
    std::string text;
    for (int i = 0; i < 4; ++i) {
      text += fmt::format(fmt::runtime(pattern), i, cells[i][0], cells[i][1], cells[i][2],
                          labels[i], names[i]) +
              '\n';
    }
    return text;
  }

  Scratch scratch;
  const Tensor x = tensor<float>({0.1F, -2, 300, 1.5F, 0.25F, 7, -1e-3F, 4, 8.5F, 2, 1, 0}, {4, 3});
  const Tensor y = tensor<int64_t>({1, 0, 2, 1});
  const Consumer classifier = onnx_model({3}, {3});
};

TEST_CASE_FIXTURE(Features, "every way of saving features and labels gives the same samples") {
  const std::string clean = "a,b,c,label\n" + rows("{1},{2},{3},{4}");
  std::string german = "a;b;c;label\n" + rows("{1};{2};{3};{4}");
  std::ranges::replace(german, '.', ',');
  std::string utf16 = "\xFF\xFE";
  for (const char c : rows("{1}\t{2}\t{3}\t{5}\r")) utf16 += {c, '\0'};
  for (const std::string& text : {
           clean,
           german,
           utf16,
           gzipped(clean),
           "\xEF\xBB\xBF" + clean,
           "Measurements of 2024\n\n" + clean + "\n,,,\n",
           rows("{1},{2},{3},{4}"),
           rows("{4} {1}  {2} {3}"),
           rows("{1},{2},{3},{4}.0,,"),
           rows("\"{1}\",\"{2}\",\"{3}\",\"{5}\""),
           rows("{5},{1},{2},{3}"),
           rows("{0},{1},{2},{3},{4}"),
           "a,Class,b,c\n" + rows("{1},{4},{2},{3}"),
           "a,b,c,label\nm,s,kg,\n" + rows("{1},{2},{3},{4}"),
           "x,y,z,activity\n" + rows("{1},{2},{3},{5}"),
           "x,y,z,activity\n" + rows("{1},{2},{3},{4}"),
           "x,y,z,label\n" + rows("{1},{2},{3},{4}"),
           ",a,b,c,kind\n" + rows("{0},{1},{2},{3},{5}"),
           "No.,a,b,c,kind\n" + rows("{0},{1},{2},{3},{4}"),
           "file,a,b,c,kind\n" + rows("{0}.wav,{1},{2},{3},{5}"),
           "f1,f2,kind,f3\n" + rows("{1},{2},{4},{3}"),
           "f1,f2,f3,weight,label\n" + rows("{1},{2},{3},1,{4}"),
           "Timestamp,a,b,c,kind\n" + rows("17{0}00,{1},{2},{3},{4}"),
           "time,a,b,c,label\n" + rows("{0}.5e2,{1},{2},{3},{4}"),
           "time,b,c,kind\n" + rows("{1},{2},{3},{4}"),
           "0,1,2,3\n" + rows("{1},{2},{3},{4}"),
           ",0,1,2,0\n" + rows("{0},{1},{2},{3},{4}"),
           "400,450,500,label\n" + rows("{1},{2},{3},{4}"),
       }) {
    CAPTURE(text);
    CHECK(gives(read(classifier, text).test, x, y));
  }
  CHECK(gives(read(classifier, "a,b,kind,c\n" + rows("{1},{2},{4},{3}"), "KIND").test, x, y));
  CHECK(gives(read(classifier, rows("{1},{4},{2},{3}"), "2").test, x, y));
  CHECK(read(classifier, rows("{1},{2},{3},{5}")).classes ==
        std::vector<std::string>{"ant", "cat", "dog"});
}

TEST_CASE_FIXTURE(Features, "the model's sizes tell features from real targets, or from none") {
  for (const std::string& text :
       {rows("{1},{2},{3}"), "x,y,z\n" + rows("{1},{2},{3}"), rows("{0},{1},{2},{3}"),
        rows("0{0}.02.2024,{1},{2},{3}"), rows("2024-02-0{0},{1},{2},{3}"),
        "time,a,b,c\n" + rows("12:0{0},{1},{2},{3}")}) {
    CAPTURE(text);
    CHECK(gives(read(classifier, text).test, x));
  }
  const auto part = [&](int64_t begin, int64_t end) { return slice(x, 1, begin, end); };
  for (const std::string& text : {"timestamp,a,b,c\n" + rows("17{0}00,{1},{2},{3}"),
                                  "date,a,b,c\n" + rows("2024-02-01,{1},{2},{3}")})
    CHECK(gives(read(onnx_model({3}, {1}), text).test, x));
  CHECK(gives(read(onnx_model({2}, {1}), "a,b,time\n" + rows("{1},{2},{3}")).test, part(0, 2),
              part(2, 3)));
  CHECK(says(read(onnx_model({2}, {1}), "a,b,Gr\xF6\xDF\n" + rows("{1},{2},{3}")).notes,
             "\"Gr%F6%DF\""));
  const ModelData last = read(onnx_model({2}, {1}), "a,b,price\n" + rows("{1},{2},{3}"));
  CHECK(gives(last.test, part(0, 2), part(2, 3)));
  CHECK(says(last.notes, "taken from \"price\""));
  CHECK(
      gives(read(onnx_model({2}, {1}), rows("{1},{2},{3}"), "first").test, part(1, 3), part(0, 1)));
  CHECK(gives(read(onnx_model({1}, {2}), rows("{1},{2},{3}")).test, part(0, 1), part(1, 3)));
  CHECK(gives(read(onnx_model({1}, {2}), "u,v,a\n" + rows("{1},{2},{3}"), "u").test, part(2, 3),
              part(0, 2)));
  CHECK(gives(read(onnx_model({1}, {1}), "y,x\n" + rows("{1},{2}")).test, part(1, 2), part(0, 1)));
  CHECK(gives(read(onnx_model({2}, {2}), "a,b,label\n0.5,True,y\n1.5,FALSE,n\n").test,
              tensor<float>({0.5F, 1, 1.5F, 0}, {2, 2}), tensor<int64_t>({1, 0})));
}

TEST_CASE_FIXTURE(Features, "a table that cannot be read surely is refused with its place") {
  const std::string clean = rows("{1},{2},{3},{4}");
  const std::string header = "a,b,c,label\n";
  CHECK(
      refuses(classifier, header + clean + "1,,3,0\n", {"line 6", "column 2 (\"b\") is missing"}));
  CHECK(refuses(classifier, header + clean + "1,NaN,3,0\n", {"line 6", "\"NaN\""}));
  CHECK(refuses(classifier, header + "NA,NA,NA,0\n" + clean, {"line 2", "\"NA\""}));
  CHECK(refuses(classifier, header + ",,,cat\n" + rows("{1},{2},{3},{5}"), {"line 2", "missing"}));
  CHECK(refuses(classifier, ",,3,0\n" + clean, {"line 1", "missing"}));
  CHECK(refuses(classifier, header + clean + "1,1e39,3,0\n", {"too large for float32"}));
  CHECK(refuses(classifier, header + clean + "1,2\n", {"line 6", "2 cells"}));
  CHECK(refuses(classifier, header + clean + "\"1,234\",2,3,0\n", {"line 6", "thousands"}));
  CHECK(refuses(classifier, "0,5;2;3;0\n1.234;2;3;1\n", {"line 2", "thousands"}));
  CHECK(refuses(classifier, header + clean + "1,2,3,3\n", {"line 6", "0 to 2"}));
  CHECK(refuses(classifier, header + rows("{1},{2},{3},{5}") + "1,2,3,eel\n",
                {"4 classes", "3 outputs"}));
  CHECK(refuses(classifier, "a,b,label\n" + rows("{1},{2},{4}"),
                {"2 columns beside \"label\"", "3 features"}));
  CHECK(refuses(classifier, rows("{1},{2},{3},{1},{4}"), {"5 columns", "3 features"}));
  CHECK(refuses(classifier, "a,b,c,label\n" + rows("{1},{5},{3},{4}"),
                {"\"cat\", which is no number"}));
  for (const std::string cell : {"\"1,28{0}.5\"", "${3}", "{3} kg", "{3}%"})
    CHECK(refuses(classifier, rows("{1},{2}," + cell + ",{4}"), {"column 3", "no number"}));
  CHECK(refuses(classifier, rows("{4},{1},{2},{4}"), {"--label-column first"}));
  CHECK(refuses(classifier, rows("{1},{2},{3},{1}"), {"3 columns of real targets"}));
  CHECK(fails([&] { read(classifier, header + clean, "kind"); },
              {"none of its 4 columns is \"kind\""}));
}

TEST_CASE_FIXTURE(Features, "a table and arrays of the same samples train alike") {
  const Tensor doubles = zeros({900, 80}, DType::Float64);
  const Tensor labels = cycle(900, 3);
  std::string text;
  {
    const auto values = doubles.write<double>();
    for (size_t i = 0; i < values.size(); ++i) {
      // Bytes for longer than one block of the reader, then values that float32 must round.
      values[i] = i < 70'000 ? static_cast<double>(i * 7 % 251) : 1000 / static_cast<double>(i);
      text += fmt::format("{}{}", values[i], i % 80 < 79 ? "," : fmt::format(",{}\n", i / 80 % 3));
    }
  }
  const Consumer model = onnx_model({10, 8}, {3});
  const ModelData table = datasets::read_for(model, {put(scratch / "t.csv", text)});
  const ModelData arrays = datasets::read_for(
      model, {put(scratch / "a.npz", npz({{"x", reshape(doubles, {900, 10, 8})}, {"y", labels}}))});
  CHECK(train_alike(table, arrays));
  CHECK(table.metadata == arrays.metadata);
  CHECK(gives(table.test, all_of(arrays.test).input, all_of(arrays.test).target));
}

TEST_CASE_FIXTURE(Features, "tables of two splits share their classes and their columns") {
  put(scratch / "d/train.csv", "a,b,kind,c\n" + rows("{1},{2},{5},{3}"));
  const auto test = put(scratch / "d/test.csv", "a,b,kind,c\n0.5,2,dog,3\n");
  const Tensor row = tensor<float>({0.5F, 2, 3}, {1, 3});
  CHECK(
      gives(datasets::read_test_for(classifier, {scratch / "d"}).test, row, tensor<int64_t>({2})));
  const Consumer quantized =
      file_model(classifier, datasets::read_for(classifier, {scratch / "d"}).metadata);
  CHECK(gives(datasets::read_test_for(quantized, {test}).test, row, tensor<int64_t>({2})));

  const ModelData run =
      datasets::read_inputs_for(quantized, {put(scratch / "new.csv", "a,b,c,label\n\n0.5,2,3,\n")});
  CHECK(gives(run.test, row));
  CHECK(says(run.test.name_of(0), "new.csv, line 3"));
  put(test, "b,a,kind,c\n0.5,2,dog,3\n");
  CHECK(fails([&] { datasets::read_for(classifier, {scratch / "d"}); },
              {"test.csv", "another order"}));

  // The column that was named once is known from then on.
  const auto named = put(scratch / "named.csv", "a,kind,b,c\n" + rows("{1},{4},{2},{3}"));
  const ModelData data = datasets::read_for(classifier, {named, named, {.label_column = "kind"}});
  CHECK(gives(datasets::read_test_for(file_model(classifier, data.metadata), {named}).test, x, y));
}

}  // namespace
}  // namespace stepgrad::testing
