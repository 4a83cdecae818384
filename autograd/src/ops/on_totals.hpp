#pragma once

#include "autograd/coded.hpp"
#include "autograd/op.hpp"

namespace stepgrad::detail {

/// The twin of an average that adds up codes as integers when it gets them, and divides once. A sum
/// of floats depends on the order of its terms, so no integer code could reproduce it.
template <class Average>
class OnTotals final : public Op {
 public:
  template <class Variant>
  OnTotals(std::string_view name, Variant variant) : Op(name), ordinary_(variant) {}
  void fields(Fields& field) override { ordinary_.fields(field); }

  ValueType infer(const Types& in) const override { return ordinary_.infer(in); }
  Traits traits(const Types& in) const override {
    Traits all = ordinary_.traits(in);
    all.on_totals = in[0].has_plain_codes();
    all.averages_images = all.on_totals && ordinary_.averages_images(in);
    return all;
  }
  std::optional<kernels::Windows> windows(const Shape& in) const override {
    return ordinary_.windows(in);
  }
  std::vector<int> reduced_axes(const Shape& in) const override {
    return ordinary_.reduced_axes(in);
  }

  Tensor forward(Context& context, const Tensors& in) const override {
    const auto coded = Coded::of(in[0]);
    if (!coded || !coded->kind().suits_products()) return ordinary_.forward(context, in);
    return ordinary_.average_codes(context, kernels::Lattices(coded->grid)[0], coded->codes);
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    return ordinary_.backward(context, grad);
  }

 private:
  Average ordinary_;
};

}  // namespace stepgrad::detail
