#pragma once

#include "import/builder.hpp"

namespace stepgrad::quant::importing {

/// The same function in the ops that one would write by hand, which are the ones that fuse.
Network simplified(const Network& network);

}  // namespace stepgrad::quant::importing
