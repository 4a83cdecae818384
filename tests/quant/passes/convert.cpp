#include "quant/fixtures.hpp"

using namespace stepgrad;
using namespace stepgrad::quant;
using namespace stepgrad::testing;

namespace {

nn::Sequential calibrated_mlp(const Config& config) {
  nn::Sequential model = small_mlp();
  prepare(model, config);
  calibrate_on(model, randn({16, 6}));
  return model;
}

}  // namespace

TEST_CASE("the linear quanter, dequanter and pair are built from a grid") {
  const Grid grid{kUInt4, per_channel(1), tensor<float>({0.5, 2}), tensor<float>({3, 0})};
  const Tensor x = tensor<float>({-9, 3, 0.75, 99}, {2, 2});
  const Tensor codes = tensor<uint8_t>({0, 2, 5, 15}, {2, 2});
  const Tensor values = tensor<float>({-1.5, 4, 1, 30}, {2, 2});
  LinearQuanterDequanter pair(grid);
  CHECK(identical(LinearQuanter(grid)(x), codes));
  CHECK(identical(LinearDequanter(grid)(codes), values));
  grid.scales.copy_from(ones({2}));
  CHECK(identical(pair(x), values));
  CHECK(pair.grid().zero_points.dtype() == DType::UInt8);
  CHECK(pair.parameters().empty());
}

TEST_CASE("they are built from a quanter, and do not follow it afterwards") {
  const auto quanter = lsq_plus_act({.bits = 3, .offset = Offset::Real})({});
  CHECK(fails([&] { LinearQuanter{*quanter}; }, {"seen no data"}));
  const Tensor x = randn({40});
  const Tensor y = (*quanter)(x);
  LinearQuanter to_codes(*quanter);
  LinearDequanter to_values(*quanter);
  LinearQuanterDequanter pair(*quanter);
  (*quanter)(x * 10);
  CHECK(identical(to_values(to_codes(x)), y));
  CHECK(identical(pair(x), y));
}

TEST_CASE("they refuse unsound grids and codes") {
  CHECK(fails([] { LinearQuanter(Grid{}); }, {"no scales"}));
  CHECK(fails([] { LinearQuanter(Grid{kInt4, {}, scalar(0)}); }, {"not positive"}));
  CHECK(fails([] { LinearQuanter(Grid{kInt4, {}, ones({2})}); }, {"[2]"}));
  CHECK(fails([] { LinearQuanter(Grid{kInt4, {}, scalar(1), scalar(8)}); }, {"zero point 8"}));
  LinearDequanter dequanter(Grid{kInt4, {}, scalar(1)});
  CHECK(fails([&] { dequanter(tensor<int8_t>({8})); }, {"-8 to 7"}));
  CHECK(fails([&] { dequanter(ones({1})); }, {"int8", "float32"}));
}

TEST_CASE("remain_weight keeps the floats and gives the same outputs") {
  nn::Sequential kept = calibrated_mlp(presets::lsq_plus(3, 5));
  nn::Sequential coded = calibrated_mlp(presets::lsq_plus(3, 5));
  const Tensor floats = clone(kept.state_dict().at("0.weight"));
  convert(kept, {.remain_weight = true});
  convert(coded);
  const Tensor x = randn({4, 6});
  CHECK(identical(kept.state_dict().at("0.weight"), floats));
  CHECK(identical(kept(x), coded(x)));

  const Scratch folder;
  save(kept, folder / "model");
  nn::Sequential loaded = small_mlp(1);
  prepare(loaded, presets::lsq_plus(3, 5));
  load(loaded, folder / "model");
  CHECK(identical(loaded.state_dict(), kept.state_dict()));
}

TEST_CASE("the passes come in one order") {
  const Scratch folder;
  nn::Sequential model = small_mlp();
  CHECK(fails([&] { convert(model); }, {"prepare it first"}));
  prepare(model, presets::calibrated_int8());
  CHECK(fails([&] { convert(model); }, {"0.input_quanter", "seen no data"}));
  CHECK(fails([&] { save(model, folder / "model"); }, {"convert it first"}));
  calibrate_on(model, randn({4, 6}));
  optim::SGD sgd(model.parameters(), {.lr = 0.1});
  convert(model);
  CHECK(!model.training());
  const Snapshot before(model);
  CHECK(fails([&] { convert(model); }, {"\"0\"", "already converted"}));
  CHECK(fails([&] { prepare(model, presets::lsq_plus(4, 4)); }, {"\"0\"", "already converted"}));
  CHECK(fails([&] { sgd.step(); }, {"converted"}));
  CHECK(before.unchanged());
}

TEST_CASE("a convert that fails at the last weight restores the first") {
  nn::Sequential model = calibrated_mlp(presets::lsq_plus(4, 4));
  model.state_dict().at("2.weight").write<float>()[0] = NAN;
  const Snapshot before(model);
  CHECK(fails([&] { convert(model); }, {"2.weight_quanter", "NaN"}));
  CHECK(before.unchanged());
}

TEST_CASE("a float model's file does not load into a prepared model") {
  const Scratch folder;
  nn::Sequential model(nn::Linear(3, 2));
  save(model, folder / "float");
  prepare(model, presets::lsq_plus(4, 4));
  CHECK(fails([&] { load(model, folder / "float"); }, {"float model"}));
  CHECK(model.find("0.weight_quanter").type_name() == "LsqQuanter");
}

TEST_CASE("a failed load leaves the model as it was, and able to train") {
  const Scratch folder;
  nn::Sequential other = calibrated_mlp(presets::lsq_plus(3, 4));
  convert(other);
  save(other, folder / "narrower");
  save_safetensors(other.state_dict(), folder / "plain");
  nn::Sequential shorter(nn::Linear(6, 5));
  prepare(shorter, presets::lsq_plus(4, 4));
  shorter(randn({2, 6}));
  convert(shorter);
  save(shorter, folder / "shorter");
  save(shorter, folder / "cut");
  std::filesystem::resize_file(folder / "cut", std::filesystem::file_size(folder / "cut") - 1);

  nn::Sequential model = calibrated_mlp(presets::lsq_plus(4, 4));
  optim::SGD sgd(model.parameters(), {.lr = 0.1});
  const Snapshot before(model);
  CHECK(fails([&] { load(model, folder / "narrower"); }, {"narrower", "int3", "int4"}));
  CHECK(fails([&] { load(model, folder / "shorter"); }, {"shorter", "2.weight"}));
  CHECK(fails([&] { load(model, folder / "plain"); }, {"not a stepgrad model"}));
  CHECK(fails([&] { load(model, folder / "cut"); }, {"cut"}));
  CHECK(fails([&] { load(model, folder / "absent"); }, {"absent"}));
  CHECK(before.unchanged());
  CHECK_NOTHROW(train_steps(model, sgd, randn({2, 6}), 1));
}

TEST_CASE("codes are packed at their true width, lowest bit first") {
  const Scratch folder;
  for (const Encoding encoding : {Encoding::Signed, Encoding::Narrow, Encoding::Unsigned}) {
    for (int bits = 2; bits <= 8; ++bits) {
      const Format format{encoding, bits};
      INFO(to_string(format));
      // Every code, and one more so that the last byte is not full.
      std::vector<float> codes = {1};
      for (auto code = static_cast<int>(format.lowest());
           code <= static_cast<int>(format.highest()); ++code)
        codes.push_back(static_cast<float>(code));
      std::vector<uint8_t> expected((codes.size() * bits + 7) / 8);
      for (size_t bit = 0; bit < codes.size() * bits; ++bit)
        expected[bit / 8] |= (static_cast<int>(codes[bit / bits]) >> (bit % bits) & 1) << (bit % 8);

      const Shape shape{1, std::ssize(codes)};
      nn::Sequential model{nn::Linear(tensor(codes, shape))};
      nn::Sequential loaded{nn::Linear(zeros(shape))};
      for (nn::Layer* each : {&model, &loaded})
        prepare(*each, {.weight = min_max_observer({format})});
      calibrate_on(model, ones(shape));
      convert(model);
      save(model, folder / "model");
      const Tensor stored = load_safetensors(folder / "model").at("0.weight");
      CHECK(std::ranges::equal(stored.read_bytes(), std::as_bytes(std::span(expected))));
      load(loaded, folder / "model");
      CHECK(identical(loaded.state_dict().at("0.weight"),
                      cast(tensor(codes, shape), format.dtype())));
    }
  }
}
