#include "distributed/ranks.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;
using namespace stepgrad::quant;
using distributed::size;

namespace {

enum class Kind : uint8_t { Gathered, SplitOutput, WholeInput, SplitInput };
constexpr Kind kKinds[] = {Kind::Gathered, Kind::SplitOutput, Kind::WholeInput, Kind::SplitInput};

nn::AnyLayer divided(const nn::Linear& whole, Kind kind) {
  if (kind == Kind::Gathered || kind == Kind::SplitOutput)
    return nn::ColumnParallelLinear(whole, {.gather_output = kind == Kind::Gathered});
  return nn::RowParallelLinear(whole, {.input_is_parallel = kind == Kind::SplitInput});
}

// Ranks that all see the same values each add them to a histogram, which leaves its shape alone.
StateDict without_input_counts(StateDict state) {
  state.tensors.erase("0.input_quanter.counts");
  return state;
}

// Two passes of [2, 3, inputs] to 7 outputs, which divide among neither 2 nor 3 ranks.
void compare(Kind kind, int64_t inputs, const std::optional<Config>& config, bool bias = true) {
  INFO("kind ", static_cast<int>(kind), ", inputs ", inputs);
  manual_seed(4);
  nn::Sequential single(nn::Linear(inputs, 7, {.bias = bias}));
  nn::Sequential net(divided(single[0].as<nn::Linear>(), kind));
  if (config) {
    prepare(net, *config);
    alone([&] { prepare(single, *config); });
  }
  const auto input_of = [&](const Tensor& x) { return kind == Kind::SplitInput ? own(x, -1) : x; };
  const auto output_of = [&](const Tensor& y) {
    return kind == Kind::SplitOutput ? own(y, -1) : y;
  };
  for (int pass = 1; pass <= 2; ++pass) {
    const Tensor whole = leaf(randn({2, 3, inputs}) * pass);
    const Tensor x = leaf(input_of(whole));
    const Tensor upstream = randn({2, 3, 7});
    const Tensor expected = alone([&] { return single(whole); });
    alone([&] { backward(expected, upstream); });
    const Tensor y = net(x);
    backward(y, output_of(upstream));
    CHECK(matches(y, output_of(expected)));
    CHECK(matches(x.grad(), input_of(whole.grad())));
    CHECK(same_gradients(net, single));
    CHECK(
        matches(without_input_counts(net.state_dict()), without_input_counts(single.state_dict())));
  }
}

// 5 -> 24 -> 7 with the hidden values divided, or the same of ordinary layers.
nn::Sequential mlp(bool parallel, const Granularity& weights) {
  manual_seed(5);
  nn::Sequential net;
  if (parallel) {
    net.add(nn::ColumnParallelLinear(5, 24, {.gather_output = false}));
    net.add(nn::ReLU());
    net.add(nn::RowParallelLinear(24, 7, {.input_is_parallel = true}));
  } else {
    net.add(nn::Linear(5, 24));
    net.add(nn::ReLU());
    net.add(nn::Linear(24, 7));
  }
  prepare(net, {.activation = lsq_plus_act(),
                .weight = lsq_plus_weight({.bits = 4, .granularity = weights})});
  return net;
}

struct Run {
  Run(bool parallel, const Granularity& weights) : net(mlp(parallel, weights)) {}
  void find_gradients(uint64_t seed) {
    Generator random(seed);
    sgd.zero_grad();
    const Tensor y = net(random.normal({6, 5}));
    backward(y, random.normal({6, 7}));
  }
  void step(uint64_t seed) {
    find_gradients(seed);
    sgd.step();
  }
  Checkpoint checkpoint() { return Checkpoint({{"model", net}, {"sgd", sgd}}); }

  nn::Sequential net;
  optim::SGD sgd{net.parameters(), {.lr = 0.01, .momentum = 0.9}};
};

std::vector<Granularity> granularities() { return {per_tensor(), per_channel(), per_group(4)}; }

}  // namespace

TEST_CASE("parallel linears match Linear in values and gradients") {
  for (const Kind kind : kKinds) {
    for (const bool bias : {true, false}) compare(kind, 11, std::nullopt, bias);
  }
}

TEST_CASE("their quanted forms match QuantedLinear") {
  using Make = QuanterFactory (*)(const Spec&);
  const std::vector<Make> makers = {
      [](const Spec& spec) { return lsq(spec); }, [](const Spec& spec) { return abs_max(spec); },
      [](const Spec& spec) { return moving_average_abs_max(spec); },
      [](const Spec& spec) {
        return quantizing(percentile_observer(spec, {90, {.bins = 64}}));
      },
      [](const Spec& spec) { return quantizing(mse_observer(spec, {.bins = 64})); }};
  const Format int4{Encoding::Signed, 4};
  const Format uint4{Encoding::Unsigned, 4};
  const std::vector<std::pair<Spec, Spec>> specs = {
      {{uint4, per_tensor(), Offset::ZeroPoint}, {int4, per_tensor()}},
      {{uint4, per_tensor(), Offset::Real}, {int4, per_channel()}},
      {{int4, per_channel()}, {uint4, per_channel(1), Offset::ZeroPoint}},
      {{int4, per_tensor()}, {int4, per_group(4)}}};
  for (size_t maker = 0; maker < makers.size(); ++maker) {
    for (const auto& [input, weight] : specs) {
      const Granularity steps = weight.granularity;
      INFO("quanter ", maker, ", weights ", to_string(steps));
      const Config config{.activation = makers[maker](input), .weight = makers[maker](weight)};
      for (const Kind kind : kKinds) {
        const bool splits_groups = steps.sharing == Sharing::Group && kind >= Kind::WholeInput;
        compare(kind, splits_groups ? 24 : 11, config);
      }
    }
  }
}

TEST_CASE("a quanter on a column layer's divided output matches that on Linear's") {
  for (const Kind kind : {Kind::Gathered, Kind::SplitOutput}) {
    Config config = presets::lsq_plus(4, 4);
    config.rules = {{.layers = by_name("0"), .output = lsq_plus_act({.bits = 4})}};
    compare(kind, 11, config);
  }
}

TEST_CASE("what cannot be divided is refused") {
  if (size() == 1) return;
  CHECK(fails([] { nn::ColumnParallelLinear(4, 1); }, {"1 features cannot be divided"}));
  nn::Sequential net(nn::RowParallelLinear(10, 3), nn::Linear(3, 3));
  CHECK(fails([&] { prepare(net, presets::weight_only(4, 4)); }, {"whole groups of 4"}));
  CHECK(fails([&] { prepare(net, {.weight = shared(lsq({}))}); }, {"not divided", "same way"}));
  CHECK(fails([&] { nn::make_data_parallel(net); }, {"0.weight", "same batch"}));
  CHECK(fails([&] { nn::average_gradients(net); }, {"parallel layer"}));
  CHECK(fails([&] { alone([&] { freeze(net, ones({2, 10})); }); }, {"must take part"}));
  CHECK(fails([&] { alone([&] { net(ones({2, 10})); }); }, {"cannot run the layer alone"}));
}

TEST_CASE("clip_grad_norm counts divided and common gradients once each") {
  Run run(true, per_channel());
  Run single(false, per_channel());
  run.find_gradients(0);
  alone([&] { single.find_gradients(0); });
  const double norm = optim::clip_grad_norm(single.net.parameters(), 0.5);
  CHECK(norm > 1);
  CHECK(optim::clip_grad_norm(run.net.parameters(), 0.5) == doctest::Approx(norm).epsilon(1e-5));
  CHECK(same_gradients(run.net, single.net));
}

TEST_CASE("a divided model converts, saves and freezes as one ordinary model") {
  for (const Granularity& weights : granularities()) {
    INFO(to_string(weights));
    Run run(true, weights);
    for (const uint64_t seed : {0, 1}) run.step(seed);
    nn::Sequential single = mlp(false, weights);
    single.load_state_dict(joined(run.net.state_dict(), single.state_dict()));
    convert(run.net);
    convert(single);
    const Tensor x = randn({3, 5});
    const Tensor expected = single(x);
    const Tensor before = run.net(x);
    CHECK(matches(before, expected));

    const SharedFile tensors;
    save(run.net, tensors.path);
    alone([&] {
      nn::Sequential ordinary = mlp(false, weights);
      load(ordinary, tensors.path);
      CHECK(identical(ordinary.state_dict(), single.state_dict()));
    });
    nn::Sequential divided_again = mlp(true, weights);
    load(divided_again, tensors.path);
    CHECK(identical(divided_again.state_dict(), run.net.state_dict()));

    const Scratch scratch;
    freeze(run.net, x).save(scratch / "model");
    const Tensor shipped = alone([&] { return Model::load(scratch / "model")(x); });
    CHECK(identical(shipped, alone([&] { return freeze(single, x)(x); })));
    // Groups run in float, where the engine's slices of the batch may round differently.
    CHECK(matches(shipped, expected));
    if (weights.sharing != Sharing::Group) CHECK(identical(shipped, expected));
    CHECK(identical(run.net(x), before));
  }
}

TEST_CASE("a divided model's checkpoint resumes in one process, and the reverse") {
  for (const Granularity& weights : granularities()) {
    INFO(to_string(weights));
    const SharedFile file;
    Run run(true, weights);
    Run single(false, weights);
    const auto both_go_on_alike = [&](uint64_t seed) {
      const StateDict model = single.net.state_dict();
      const StateDict moments = single.sgd.state_dict();
      CHECK(identical(joined(run.net.state_dict(), model), model));
      CHECK(identical(joined(run.sgd.state_dict(), moments), moments));
      run.step(seed);
      alone([&] { single.step(seed); });
      CHECK(matches(run.net.state_dict(), single.net.state_dict()));
    };
    run.step(0);
    run.checkpoint().save(file.path);
    alone([&] { single.checkpoint().load(file.path); });
    both_go_on_alike(1);

    alone([&] { single.step(2); });
    if (distributed::rank() == 0) alone([&] { single.checkpoint().save(file.path); });
    distributed::barrier();
    run.checkpoint().load(file.path);
    both_go_on_alike(3);
  }
}
