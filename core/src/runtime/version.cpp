#include <stepgrad/core/version.hpp>

namespace stepgrad {

std::string_view version() { return STEPGRAD_VERSION; }

}  // namespace stepgrad
