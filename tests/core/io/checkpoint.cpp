#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

struct Part : Stateful {
  explicit Part(Tensor initial) : values(std::move(initial)) {}
  StateDict state_dict() const override { return {{{"values", values}}}; }
  void load_state_dict(const StateDict& state) override { copy_state(state, state_dict()); }

  Tensor values;
};

struct SavedRun {
  SavedRun() {
    Part first(ones({2}));
    Part second(full({3}, 2));
    Checkpoint({{"first", first}, {"second", second}}, {{"bits", "4"}}).save(path);
  }
  void load(const std::map<std::string, std::string>& settings = {{"bits", "4"}}) {
    Checkpoint({{"first", a}, {"second", b}}, settings).load(path);
  }

  Scratch scratch;
  std::filesystem::path path = scratch / "run.safetensors";
  Part a{zeros({2})};
  Part b{zeros({3})};
};

TEST_CASE_FIXTURE(SavedRun, "a checkpoint restores all its parts") {
  load();
  CHECK(identical(a.values, ones({2})));
  CHECK(identical(b.values, full({3}, 2)));
}

TEST_CASE_FIXTURE(SavedRun, "a checkpoint with other settings is refused") {
  const std::map<std::string, std::string> settings = {{"bits", "2"}, {"seed", "1"}};
  CHECK(fails([&] { load(settings); },
              {"run.safetensors", "bits was 4 and is now 2", "seed was unset"}));
  CHECK(identical(a.values, zeros({2})));
}

TEST_CASE_FIXTURE(SavedRun, "a part that does not fit undoes those before it") {
  b.values = zeros({4});
  CHECK(fails([&] { load(); }, {"part \"second\"", "[3]", "[4]"}));
  CHECK(identical(a.values, zeros({2})));
}

TEST_CASE_FIXTURE(SavedRun, "a checkpoint must have exactly the parts asked for") {
  Checkpoint fewer({{"first", a}}, {{"bits", "4"}});
  CHECK(fails([&] { fewer.load(path); }, {"unexpected part \"second\""}));
  Generator random;
  Checkpoint more({{"first", a}, {"second", b}, {"random", random}}, {{"bits", "4"}});
  CHECK(fails([&] { more.load(path); }, {"part \"random\"", "missing"}));
  CHECK(identical(b.values, zeros({3})));
}

TEST_CASE_FIXTURE(SavedRun, "files of another version or kind are refused") {
  StateDict file = load_safetensors(path);
  file.metadata.at("stepgrad_checkpoint") = "2";
  save_safetensors(file, path);
  CHECK(fails([&] { load(); }, {"version 2"}));
  save_safetensors(a.state_dict(), path);
  CHECK(fails([&] { load(); }, {"not a stepgrad checkpoint"}));
}

TEST_CASE("the names of a checkpoint's parts cannot collide") {
  Generator random;
  for (const std::string name : {"", "settings", "a.b", "taken"}) {
    CHECK(fails([&] { Checkpoint({{"taken", random}, {name, random}}); }, {'"' + name + '"'}));
  }
}

}  // namespace
}  // namespace stepgrad::testing
