// Any exception but an Error fails these tests, and so does any finding of a sanitizer.
#include "fuzz/mutation.hpp"
#include "fuzz/targets.hpp"
#include "support/checks.hpp"

namespace stepgrad::fuzz {
namespace {

TEST_CASE("a mutated file is read or gives an Error") {
  constexpr int kMutants = 300;
  set_num_threads(1);
  for (const Target& target : targets()) {
    CAPTURE(target.name);
    const Files seeds = target.seeds();
    for (size_t i = 0; i < seeds.size(); ++i) CHECK_MESSAGE(target.accepts(seeds[i]), "seed ", i);
    int accepted = 0;
    for (int mutant = 0; mutant < kMutants; ++mutant) {
      CAPTURE(mutant);
      Generator random(mutant);
      const std::string& donor = seeds[random.below(std::ssize(seeds))];
      accepted += target.accepts(mutated(seeds[mutant % seeds.size()], donor, random)) ? 1 : 0;
    }
    // The mutants get past the first checks, and are no mere copies.
    CHECK(accepted > kMutants / 30);
    CHECK(accepted < kMutants * 9 / 10);
  }
}

}  // namespace
}  // namespace stepgrad::fuzz
