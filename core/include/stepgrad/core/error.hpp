#pragma once

#include <stdexcept>

namespace stepgrad {

/// What the library throws; the message names the operation, the layer it ran in and the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace stepgrad
