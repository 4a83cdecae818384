#include <stepgrad/nn/sequential.hpp>

#include "core/fail.hpp"

namespace stepgrad::nn {

Child Sequential::operator[](size_t index) const {
  if (index >= size()) detail::fail("Sequential", "there is no layer {} among {}", index, size());
  return named_children()[index].second;
}

Tensors Sequential::forward_many(const Tensors& inputs) {
  Tensors values = inputs;
  for (size_t i = 0; i < size(); ++i) values = (*this)[i](values);
  return values;
}

}  // namespace stepgrad::nn
