#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

TEST_CASE("merge and under add and remove a prefix") {
  const StateDict part{{{"w", ones({2})}}, {{"note", "text"}}};
  StateDict whole;
  whole.merge("a", part);
  whole.merge("ab", {{{"other", ones({1})}}});
  CHECK(whole.at("a.w").is(part.at("w")));
  CHECK(identical(whole.under("a"), part));
  CHECK(fails([&] { whole.at("w"); }, {"\"w\""}));
}

TEST_CASE("an empty prefix stands for the whole, in under as in merge") {
  const StateDict part{{{"w", ones({2})}}, {{"note", "text"}}};
  StateDict whole;
  whole.merge("", part);
  CHECK(identical(whole.under(""), part));
}

TEST_CASE("copy_state lists every fault and copies nothing") {
  const StateDict into{
      {{"fine", zeros({2})}, {"absent", zeros({1})}, {"wide", zeros({2})}, {"codes", zeros({1})}}};
  const StateDict before = copy_of(into);
  const StateDict from{{{"fine", ones({2})},
                        {"extra", ones({1})},
                        {"wide", ones({3})},
                        {"codes", ones({1}, DType::Int8)}}};
  CHECK(fails([&] { copy_state(from, into); },
              {"missing: absent", "unexpected: extra", "wide (float32 [3]", "codes (int8"}));
  CHECK(identical(into, before));
}

TEST_CASE("copy_state loads 16-bit and 64-bit floats as float32") {
  for (const DType dtype : {DType::Float16, DType::BFloat16, DType::Float64}) {
    const Tensor target = zeros({2});
    copy_state({{{"w", full({2}, 1.5, dtype)}}}, {{{"w", target}}});
    CHECK(identical(target, full({2}, 1.5)));
  }
}

TEST_CASE("copy_state can swap two tensors") {
  const Tensor a = zeros({1});
  const Tensor b = ones({1});
  copy_state({{{"a", b}, {"b", a}}}, {{{"a", a}, {"b", b}}});
  CHECK(a.item() == 1);
  CHECK(b.item() == 0);
}

TEST_CASE("a clone and its origin change apart, and tied names stay tied") {
  const Tensor weight = ones({2}).set_requires_grad();
  const StateDict state{{{"a", weight}, {"b", weight}, {"count", ones({}, DType::Int64)}},
                        {{"note", "text"}}};
  const auto open = state.at("count").write<int64_t>();
  const StateDict before = copy_of(state);
  const StateDict copy = state.clone();
  weight.write<float>()[0] = 7;
  open[0] = 7;
  CHECK(identical(copy, before));
  CHECK(copy.at("a").is(copy.at("b")));
  CHECK(!copy.at("a").requires_grad());
  copy.at("a").write<float>()[1] = 9;
  CHECK(identical(weight, tensor({7, 1})));
}

}  // namespace
}  // namespace stepgrad::testing
