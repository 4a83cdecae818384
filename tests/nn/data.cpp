#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

using Numbers = std::vector<float>;

nn::Loader counting(int64_t samples, const nn::LoaderOptions& options) {
  return {nn::TensorDataset(arange(samples), arange(samples) * 2), options};
}

Numbers one_loop(nn::Loader& loader) {
  Tensors seen;
  for (const auto& [x, y] : loader) seen.push_back(x);
  return concat(seen).to_vector();
}

// Sample i is [i, i], but for one that has the wrong size.
struct Pairs : nn::Dataset {
  int64_t size() const override { return 4; }
  nn::Example get(int64_t index) const override {
    return {full({index == 3 ? 1 : 2}, static_cast<double>(index)), {}};
  }
};

TEST_CASE("a user's dataset is stacked into batches") {
  const nn::Example batch = Pairs().batch(Shape{2, 0});
  CHECK(identical(batch.input, tensor<float>({2, 2, 0, 0}, {2, 2})));
  CHECK_FALSE(batch.target.defined());
  CHECK(fails([] { Pairs().batch(Shape{1, 3}); }, {"sample 3 is float32 [1]", "[2]"}));
}

TEST_CASE("a TensorDataset keeps bytes and hands out floats") {
  const Tensor pixels = tensor<uint8_t>({0, 51, 255, 102}, {2, 2});
  const nn::TensorDataset data(pixels, tensor<int64_t>({7, 9}), {.divisor = 255});
  CHECK(identical(data.get(1).input, tensor<float>({1, 0.4F})));
  CHECK(identical(data.get(1).target, full({}, 9, DType::Int64)));
  CHECK(identical(nn::TensorDataset(pixels, {}).batch(Shape{0, 1}).input, pixels));
  CHECK(fails([&] { data.get(2); }, {"no sample 2 among 2"}));
  CHECK(fails([&] { return nn::TensorDataset(pixels, zeros({3})); }, {"[2, 2]", "[3]"}));
}

TEST_CASE("a loader hands out a last short batch unless told to drop it") {
  nn::Loader all = counting(5, {.batch_size = 2});
  CHECK(all.size() == 3);
  CHECK(one_loop(all) == Numbers{0, 1, 2, 3, 4});
  CHECK(all.epoch() == 1);
  nn::Loader whole = counting(5, {.batch_size = 2, .drop_last = true});
  CHECK(one_loop(whole) == Numbers{0, 1, 2, 3});
  nn::Loader single = counting(2, {.batch_size = 9});
  CHECK(one_loop(single) == Numbers{0, 1});
  CHECK(fails([] { counting(5, {.batch_size = 0}); }, {"batch size 0"}));
  CHECK(fails([] { counting(5, {.batch_size = 6, .drop_last = true}); }, {"no batch of 6"}));
}

TEST_CASE("shuffling keeps pairs together and follows the seed and the epoch") {
  nn::Loader loader = counting(50, {.batch_size = 8, .shuffle = true, .seed = 1});
  nn::Loader same = counting(50, {.batch_size = 8, .shuffle = true, .seed = 1});
  nn::Loader other = counting(50, {.batch_size = 8, .shuffle = true, .seed = 2});
  const Numbers first = one_loop(loader);
  CHECK(std::ranges::is_permutation(first, arange(50).to_vector()));
  CHECK(first == one_loop(same));
  CHECK(first != one_loop(other));
  CHECK(first != one_loop(loader));
  for (const auto& [x, y] : loader) CHECK(identical(y, x * 2));
}

TEST_CASE("after a break, the next loop is the whole next epoch") {
  nn::Loader broken = counting(9, {.batch_size = 2, .shuffle = true});
  for ([[maybe_unused]] const nn::Example& batch : broken) {
    if (broken.position() == 2) break;
  }
  nn::Loader unbroken = counting(9, {.batch_size = 2, .shuffle = true});
  one_loop(unbroken);
  CHECK(one_loop(broken) == one_loop(unbroken));
}

TEST_CASE("a state from any batch resumes with the batches and draws that followed it") {
  const nn::Transform noise = [](const Tensor& x, Generator& random) {
    return x + random.uniform(x.shape());
  };
  const nn::LoaderOptions options{.batch_size = 2, .shuffle = true, .transforms = {noise}};
  nn::Loader loader = counting(5, options);
  std::vector<StateDict> states;
  Tensors batches;
  while (loader.epoch() < 3) {
    for (const auto& [x, y] : loader) {
      batches.push_back(x);
      states.push_back(loader.state_dict());
    }
  }
  REQUIRE(batches.size() == 9);
  for (int done = 1; done < 9; ++done) {
    nn::Loader resumed = counting(5, options);
    resumed.load_state_dict(states[done - 1]);
    Tensors rest;
    while (resumed.epoch() < 3) rest.push_back(tensor(one_loop(resumed)));
    CHECK(identical(concat(rest), concat(Tensors(batches.begin() + done, batches.end()))));
  }
}

TEST_CASE("a loader refuses the state of another, and a place outside the epoch") {
  nn::Loader loader = counting(5, {.batch_size = 2});
  CHECK(fails([&] { loader.load_state_dict(counting(5, {.batch_size = 3}).state_dict()); },
              {"batches of 3", "batches of 2"}));
  CHECK(fails(
      [&] {
        loader.load_state_dict({{{"place", tensor<int64_t>({1, 3})}}});
      },
      {"batch 3"}));
  CHECK(loader.epoch() == 0);
}

// All that a transform makes of 300 copies of the image [[1, 2], [3, 4]] in one batch.
std::set<Numbers> outcomes(const nn::Transform& transform) {
  Generator random;
  const Tensor image = tensor<float>({1, 2, 3, 4}, {2, 2});
  const Tensor changed = transform(ones({300, 2, 1, 1}) * image, random);
  CHECK(identical(slice(changed, 1, 0, 1), slice(changed, 1, 1, 2)));
  std::set<Numbers> found;
  for (int n = 0; n < 300; ++n) found.insert(slice(slice(changed, 1, 1), 0, n, n + 1).to_vector());
  return found;
}

TEST_CASE("transforms draw for each image, alike for its channels") {
  using Set = std::set<Numbers>;
  CHECK(outcomes(nn::random_horizontal_flip()) == Set{{1, 2, 3, 4}, {2, 1, 4, 3}});
  CHECK(outcomes(nn::random_horizontal_flip(0)) == Set{{1, 2, 3, 4}});
  CHECK(outcomes(nn::random_vertical_flip(1)) == Set{{3, 4, 1, 2}});
  CHECK(outcomes(nn::random_shift({0, 1})) == Set{{0, 1, 0, 3}, {1, 2, 3, 4}, {2, 0, 4, 0}});
  CHECK(outcomes(nn::random_shift(1)).size() == 9);
  CHECK(outcomes(nn::random_crop(1)) == Set{{1}, {2}, {3}, {4}});
  CHECK(outcomes(nn::random_crop({3, 2}, {1, 0})) == Set{{0, 0, 1, 2, 3, 4}, {1, 2, 3, 4, 0, 0}});
}

// Bilinear sampling is exact on the planes y and x, so two channels of them, seen around the centre
// of each result, give the map that was drawn: {dy/dy, dy/dx, dx/dy, dx/dx, y, x} of the source.
std::vector<std::array<float, 6>> drawn_maps(const nn::RandomAffineOptions& most) {
  const Tensor places = arange(21) - 10;
  const Tensor planes = concat({reshape(places, {1, 1, 21, 1}) * ones({1, 1, 1, 21}),
                                reshape(places, {1, 1, 1, 21}) * ones({1, 1, 21, 1})},
                               1);
  Generator random(5);
  const Numbers all = nn::random_affine(most)(planes * ones({400, 1, 1, 1}), random).to_vector();
  std::vector<std::array<float, 6>> maps;
  for (size_t first = 0; first < all.size(); first += size_t{2} * 441) {
    const float* y = &all[first + 220];
    const float* x = y + 441;
    maps.push_back({y[21] - *y, y[1] - *y, x[21] - *x, x[1] - *x, *y, *x});
  }
  return maps;
}

TEST_CASE("random_affine draws each change over its whole range, and no other") {
  using Map = std::array<float, 6>;
  // `expected` is the map that a value of the change stands for, and `measure` is its inverse.
  const auto check = [](const nn::RandomAffineOptions& most, float low, float high,
                        const std::function<float(const Map&)>& measure,
                        const std::function<Map(float)>& expected) {
    Numbers values;
    float worst = 0;
    for (const Map& map : drawn_maps(most)) {
      values.push_back(measure(map));
      for (size_t i = 0; i < map.size(); ++i)
        worst = std::max(worst, std::abs(map[i] - expected(values.back())[i]));
    }
    CHECK(worst < 1e-4);
    CHECK(std::abs(std::ranges::min(values) - low) < (high - low) / 50);
    CHECK(std::abs(std::ranges::max(values) - high) < (high - low) / 50);
  };
  check(
      {.degrees = 30}, -0.5236F, 0.5236F, [](const Map& m) { return std::asin(m[2]); },
      [](float a) { return Map{std::cos(a), -std::sin(a), std::sin(a), std::cos(a), 0, 0}; });
  check(
      {.scale_change = 0.2F}, 0.8F, 1.2F, [](const Map& m) { return 1 / m[0]; },
      [](float s) { return Map{1 / s, 0, 0, 1 / s, 0, 0}; });
  check(
      {.shear_degrees = 30}, -0.5774F, 0.5774F, [](const Map& m) { return m[2]; },
      [](float t) { return Map{1, 0, t, 1, 0, 0}; });
  check(
      {.shift = {3, 0}}, -3, 3, [](const Map& m) { return m[4]; },
      [](float y) { return Map{1, 0, 0, 1, y, 0}; });
}

TEST_CASE("random_affine fills with zeros and refuses what it cannot do") {
  Generator random;
  const Tensor image = rand({2, 3, 4, 5});
  CHECK(identical(nn::random_affine({})(image, random), image));
  const Tensor moved = nn::random_affine({.shift = {0, 2}})(ones({200, 1, 1, 3}), random);
  CHECK(min(moved).item() == 0);
  CHECK(min(sum(moved, {3})).item() == doctest::Approx(1).epsilon(0.05));
  CHECK(fails([] { nn::random_affine({.scale_change = 1.1F}); }, {"scale_change is 1.1"}));
  CHECK(fails([] { nn::random_affine({.degrees = NAN}); }, {"degrees"}));
  CHECK(fails([] { nn::random_affine({.shear_degrees = 90}); }, {"shear_degrees"}));
  CHECK(fails([&] { nn::random_affine({})(zeros({2, 3}), random); }, {"[2, 3]"}));
}

TEST_CASE("transforms keep the dtype and refuse what they cannot do") {
  Generator random;
  CHECK(identical(nn::random_horizontal_flip(1)(tensor<uint8_t>({1, 2}, {1, 1, 1, 2}), random),
                  tensor<uint8_t>({2, 1}, {1, 1, 1, 2})));
  CHECK(fails([&] { nn::random_shift(1)(zeros({2, 3}), random); }, {"random_shift", "[2, 3]"}));
  CHECK(fails([&] { nn::random_crop(3)(zeros({1, 1, 2, 2}), random); }, {"3 pixels"}));
  CHECK(fails([] { nn::random_shift(-1); }, {"negative"}));
  CHECK(fails([] { nn::random_vertical_flip(2); }, {"probability 2"}));
}

}  // namespace
}  // namespace stepgrad::testing
