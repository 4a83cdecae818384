#include "data/share.hpp"

#include <map>

namespace datasets {

std::vector<int64_t> share_of(std::span<const int64_t> classes, Share wanted) {
  std::map<int64_t, int64_t> seen;
  std::vector<int64_t> chosen;
  for (int64_t i = 0; i < std::ssize(classes); ++i) {
    const Share own = seen[classes[i]]++ % 10 == 1 ? Share::HeldOut : Share::Training;
    if (own == wanted) chosen.push_back(i);
  }
  return chosen;
}

}  // namespace datasets
