// The page from numbers that are made up; tests/interop/test_report.py has the programs write it.
#include <cmath>

#include "tools/users_files.hpp"
#include "train/report_page.hpp"
#include "train/report_text.hpp"

namespace stepgrad::testing {
namespace {

bool has(const std::string& page, const std::string& part) {
  return page.find(part) != std::string::npos;
}

train::History history_of(const std::vector<float>& losses) {
  train::History history;
  history.loss = losses;
  history.accuracy.assign(losses.size(), NAN);
  return history;
}

}  // namespace

TEST_CASE("markup, controls and bytes that are not UTF-8 show as text") {
  CHECK(train::escaped("<a b='c'>&\"") == "&#60;a b=&#39;c&#39;&#62;&#38;&#34;");
  CHECK(train::escaped("Z\xC3\xBCrich \xF0\x9F\x90\xB1") == "Z\xC3\xBCrich \xF0\x9F\x90\xB1");
  CHECK(train::escaped(std::string("a\0\n\x1B\x7F", 5)) == R"(a\x00\x0a\x1b\x7f)");
  CHECK(train::escaped("\xFC\xC3<\xED\xA0\x80") == R"(\xfc\xc3&#60;\xed\xa0\x80)");
  const std::string right_to_left_override = {'\xE2', '\x80', '\xAE'};
  CHECK(train::escaped("\xC2\x9B" + right_to_left_override) == R"(\xc2\x9b\xe2\x80\xae)");
}

TEST_CASE("a command's words are quoted only where a shell would change them") {
  CHECK(train::shell_line({"./run", "--bits", "a.b=8/8"}) == "./run --bits a.b=8/8");
  CHECK(train::shell_line({"", "a b", "*", "$x", "it's"}) == R"('' 'a b' '*' '$x' 'it'\''s')");
  CHECK(train::shell_line({"a\n'\\\xFF"}) == R"($'a\x0a\'\\\xff')");
}

TEST_CASE("every text of the user's is escaped on the page") {
  const std::string text = "<x>\xFF";
  const train::Summary summary{.title = text,
                               .results = {{text, text}},
                               .sample_noun = text,
                               .command = {text},
                               .comparison = {{text, text, text}},
                               .test_curve = {text, {1, 2}},
                               .answers = {{text, "b"}, {0, 1}, {0, 0}},
                               .costs = {.layers = {{text, 1, {4, 1}}}},
                               .advice = {text, text, text},
                               .kernels = {{text, text, true}}};
  const quant::Report report{{{.layer = text, .slot = text, .histogram = {1}}}, {{text, text}}};
  const std::string page = report_page(summary, history_of({1, 2}), report);
  CHECK(has(page, R"(&#60;x&#62;\xff)"));
  CHECK(!has(page, "<x>"));
  CHECK(!has(page, "\xFF"));
}

TEST_CASE("charts leave out what is not finite, and scale to any size") {
  for (const float size : {0.0F, 1e-30F, 1.0F, 1e30F}) {
    const train::Summary summary{"", {}, "",
                                 {}, {}, {"RMSE", {NAN, size, size, INFINITY}, {}, size}};
    const std::string page = report_page(summary, history_of({size, NAN, size}), {});
    CHECK(has(page, "aria-label=\"test RMSE\""));
    CHECK(has(page, "class=\"level\""));
    CHECK(!has(page, "nan"));
    CHECK(!has(page, "inf"));
  }
  CHECK(!has(train::report_page({"untrained"}, {}, {}), "Training"));
}

TEST_CASE("many classes get their commonest confusions in place of a matrix") {
  train::Summary summary{"many"};
  for (int i = 0; i < 100; ++i) summary.answers.classes.push_back("c" + std::to_string(i));
  summary.answers.expected = {7, 7, 7, 8, 8, 9, 5, 5};
  summary.answers.given = {3, 3, 3, 8, 8, 1, 6, 6};
  const std::string page = report_page(summary, {}, {});
  CHECK(!has(page, "Confusion matrix"));
  CHECK(has(page, "c7<td class=name>c3<td class=number>3\n<tr><td class=name>c5<td class=name>c6"));
  CHECK(!has(page, "c8"));
  CHECK(!has(page, "c9"));
}

}  // namespace stepgrad::testing
