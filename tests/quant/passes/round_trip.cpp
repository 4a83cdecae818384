// Trained, converted and reloaded models agree, for every combination of choices.
#include "quant/fixtures.hpp"

using namespace stepgrad;
using namespace stepgrad::quant;
using namespace stepgrad::testing;

namespace {

struct Subject {
  std::string name;
  Shape input;
  std::function<nn::AnyLayer()> make;
};

std::vector<Subject> subjects() {
  const Shape image{2, 6, 5, 4};
  std::vector<Subject> list = {
      {"linear", {3, 7}, [] { return nn::Linear(7, 5); }},
      {"linear on sequences", {2, 3, 7}, [] { return nn::Linear(7, 5, {.bias = false}); }},
      {"conv1d", {2, 5, 9}, [] { return nn::Conv1d(5, 3, 3, {.stride = 2, .padding = 1}); }},
      {"strided", image,
       [] { return nn::Conv2d(6, 4, 2, {.stride = 2, .padding = Padding::same()}); }},
      {"dilated groups", image,
       [] { return nn::Conv2d(6, 4, 3, {.padding = 2, .dilation = 2, .groups = 2}); }},
      {"depthwise", image, [] { return nn::Conv2d(6, 6, 3, {.padding = 1, .groups = 6}); }},
      {"transposed", image,
       [] {
         return nn::ConvTranspose2d(6, 3, 3, {.stride = 2, .padding = 1, .output_padding = 1});
       }},
      {"transposed groups", image, [] { return nn::ConvTranspose2d(6, 4, 2, {.groups = 2}); }},
      {"transposed depthwise", image,
       [] { return nn::ConvTranspose2d(6, 6, 2, {.stride = 2, .groups = 6}); }}};
  for (const PaddingMode mode :
       {PaddingMode::Zeros, PaddingMode::Reflect, PaddingMode::Replicate, PaddingMode::Circular}) {
    list.push_back({"padding mode " + std::to_string(static_cast<int>(mode)), image,
                    [mode] { return nn::Conv2d(6, 3, 3, {.padding = 1, .padding_mode = mode}); }});
  }
  return list;
}

constexpr int kMethods = 6;

QuanterFactory method(int64_t index, const Spec& spec) {
  switch (index) {
    case 0: return lsq(spec, {.batch_init = 2});
    case 1: return abs_max(spec);
    case 2: return moving_average_abs_max(spec);
    case 3: return quantizing(min_max_observer(spec));
    case 4: return percentile_observer(spec, {99, {.bins = 128}});
    default: return mse_observer(spec, {.bins = 64});
  }
}

Spec drawn_spec(Generator& random, Encoding encoding, const Granularity& granularity,
                Offset offset) {
  Spec spec{{encoding}, granularity, offset};
  if (spec.format.is_integer()) spec.format.bits = 2 + static_cast<int>(random.below(7));
  if (!spec.format.is_integer() && offset == Offset::ZeroPoint) spec.offset = Offset::None;
  return spec;
}

void check_round_trip(const Subject& subject, const Config& config,
                      const std::filesystem::path& file) {
  nn::Sequential model(subject.make());
  const nn::Product::Operation operation = model[0].as<nn::Product>().operation();
  prepare(model, config);
  optim::AdamW adamw(model.parameters(), {.lr = 0.01});
  train_steps(model, adamw, randn(subject.input) + 0.5, 3);
  model.eval();

  const Tensor x = randn(subject.input) * 1.5;
  const nn::Child first = model[0];
  const auto& layer = first.as<QuantedProduct>();
  const Quanter& input = quanter_at(model, "0.input_quanter");
  const Quanter& weight = quanter_at(model, "0.weight_quanter");
  const std::string summary = nn::summary(model);
  INFO(summary);
  const Tensor expected =
      operation(on_grid(x, input.grid()), on_grid(layer.weight, weight.grid()), layer.bias);
  const Tensor trained = model(x);
  const DType codes = weight.spec().format.dtype();
  // The histogram observers pass values through here, as in post-training quantization.
  const auto observes = [](const Quanter& quanter) {
    return quanter.state_dict().tensors.contains("counts");
  };
  const bool simulated = !observes(input) && !observes(weight);

  convert(model);
  const Tensor converted = model(x);
  CHECK(layer.weight.dtype() == codes);
  CHECK(close(converted, expected, 1e-4));
  if (simulated) CHECK(identical(converted, trained));

  save(model, file);
  nn::Sequential loaded(subject.make());
  prepare(loaded, config);
  load(loaded, file);
  CHECK(identical(loaded(x), converted));
}

}  // namespace

// The weight's choices are all tried; the widths and the activation's choices are drawn, without
// the slow MSE search.
TEST_CASE("every format, granularity, offset, range method and layer makes the round trip") {
  const Scratch folder;
  const std::vector<Subject> layers = subjects();
  Generator random(1);
  manual_seed(1);
  for (int encoding = 0; encoding < 5; ++encoding) {
    for (const Granularity& granularity :
         {per_tensor(), per_channel(), per_channel(-1), per_group(4)}) {
      for (const Subject& subject : layers) {
        for (const Offset offset : {Offset::None, Offset::ZeroPoint, Offset::Real}) {
          for (int range_method = 0; range_method < kMethods; ++range_method) {
            const Spec weight =
                drawn_spec(random, static_cast<Encoding>(encoding), granularity, offset);
            const auto input_encoding = static_cast<Encoding>(random.below(5));
            const Granularity input_granularity =
                random.below(4) == 0 ? per_channel() : per_tensor();
            const auto input_offset = static_cast<Offset>(random.below(3));
            const Spec input = drawn_spec(random, input_encoding, input_granularity, input_offset);
            INFO(subject.name);
            check_round_trip(
                subject, {method(random.below(kMethods - 1), input), method(range_method, weight)},
                folder / "model");
          }
        }
      }
    }
  }
}
