// The passes that change only the quanters' state.
#include <algorithm>
#include <set>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>
#include <stepgrad/autograd/tape.hpp>
#include <stepgrad/quant/lsq.hpp>
#include <stepgrad/quant/passes.hpp>

#include "core/fail.hpp"
#include "core/tensor_impl.hpp"
#include "passes/edit.hpp"
#include "passes/places.hpp"
#include "quanters/ranges.hpp"

namespace stepgrad::quant {
namespace {

// Finds out whether a model was shown nothing but zeros. A dead layer within it is no fault.
class AllZerosCheck {
 public:
  void model_takes(const Tensors& inputs) {
    inputs_ = inputs;
    for (const Tensor& x : inputs) {
      if (!any_signal_ && x.defined() && x.numel() > 0)
        any_signal_ = max(cast(x != 0, DType::Float32)).item() > 0;
    }
  }

  // A program may also call the model's parts, and then the first quanter stands for its input.
  void quanter_takes(const Quanter& quanter, const Tensor& x) {
    const auto is_x = [&](const Tensor& input) {
      return input.defined() && detail::impl(input).storage == detail::impl(x).storage;
    };
    if (inputs_.empty() ? !any_call_ : std::ranges::any_of(inputs_, is_x))
      readers_.insert(&quanter);
    any_call_ = true;
  }

  void expect_signal() const {
    if (!any_call_) return;
    const Tensor own = full({}, any_signal_ || inputs_.empty() ? 1 : 0);
    const auto has_no_range = [](const Quanter* quanter) { return is_empty(quanter->grid()); };
    if (distributed::all_reduce(own).item() > 0 && std::ranges::none_of(readers_, has_no_range))
      return;
    detail::fail("calibrate",
                 "the model's input was all zeros, which shows no range; calibrate on samples of "
                 "the data that it will see");
  }

 private:
  Tensors inputs_;
  std::set<const Quanter*> readers_;  // Those that read an input as it is.
  bool any_signal_ = false;
  bool any_call_ = false;
};

}  // namespace

void calibrate(nn::Layer& model, const std::function<void()>& run) {
  const std::vector<Quanter*> quanters = quanters_of(model, "calibrate");
  AllZerosCheck watch;
  Edit temporary;
  temporary.train(model, false);
  temporary.add_pre_hook(model,
                         [&](nn::Layer&, const Tensors& inputs) { watch.model_takes(inputs); });
  Edit states;
  for (Quanter* quanter : quanters) {
    quanter->train();
    states.keep_state(*quanter);
    auto* learned = dynamic_cast<LsqQuanter*>(quanter);
    if (learned != nullptr) {
      learned->calibrating_ = learned->calibration_begins_ = true;
      temporary.on_undo(
          [learned] { learned->calibrating_ = learned->calibration_begins_ = false; });
    }
    // An observer that has a range keeps it through zeros.
    if (!quanter->site().weight_shape && quanter->enabled() && !quanter->frozen() &&
        (learned != nullptr || !quanter->calibrated())) {
      temporary.add_pre_hook(*quanter, [&watch, quanter](nn::Layer&, const Tensors& inputs) {
        watch.quanter_takes(*quanter, inputs.at(0));
      });
    }
  }
  const NoGrad unrecorded;
  run();
  watch.expect_signal();
  states.commit();
}

void freeze_quanters(nn::Layer& model, bool frozen) {
  for (Quanter* quanter : quanters_of(model, "freeze_quanters")) quanter->freeze(frozen);
}

void enable_quanters(nn::Layer& model, bool enabled) {
  for (Quanter* quanter : quanters_of(model, "enable_quanters")) quanter->enable(enabled);
}

}  // namespace stepgrad::quant
