#include "cli/quantize/distillation.hpp"

#include <algorithm>
#include <cmath>

#include <stepgrad/stepgrad.hpp>

#include "cli/spread.hpp"
#include "cli/target_fit.hpp"

using namespace stepgrad;

namespace commands {
namespace {

// Softer shares pass on how the teacher ranks the unlikely classes too.
constexpr double kTemperature = 4;

// The square of the temperature keeps the gradient as large as that of the labels' loss.
Tensor divergence(const Tensor& logits, const Tensor& wanted) {
  const auto softened = [](const Tensor& x) { return log_softmax(flatten(x, 1) / kTemperature); };
  return kl_div(softened(logits), softened(wanted),
                {.reduction = Reduction::BatchMean, .log_target = true}) *
         (kTemperature * kTemperature);
}

// Whether each sample's outputs could be a softmax: one stays in a model if more ops read it.
bool are_shares(const Tensor& output) {
  const Tensor rows = flatten(output, 1);
  const auto all_of = [](const Tensor& x, auto test) {
    return std::ranges::all_of(x.read<float>(), test);
  };
  return all_of(rows, [](float share) { return share >= 0; }) &&
         all_of(sum(rows, 1), [](float total) { return std::abs(total - 1) < 1e-3; });
}

class Distillation {
 public:
  Distillation(quant::Model teacher, Task task, const datasets::ModelData& data,
               const SampleStream& samples)
      : teacher_(std::move(teacher)),
        task_(task),
        data_(&data),
        gives_shares_(task == Task::Classes) {
    TargetFit fit;
    std::vector<Spread> spreads(teacher_.outputs().size());
    samples.for_each([&](const Tensors& inputs, const Tensor& targets) {
      const Tensors outputs = teacher_(inputs);
      fit.add(outputs[0], targets);
      gives_shares_ = gives_shares_ && are_shares(outputs[0]);
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (outputs[i].dtype() == DType::Float32 && outputs[i].rank() > 0)
          spreads[i].add(outputs[i]);
      }
    });
    for (const Spread& spread : spreads)
      variances_.push_back(std::isnormal(spread.variance()) ? spread.variance() : 1);
    gives_logit_ = fit.is_logit();
  }

  train::Score operator()(nn::Layer& net, const nn::Example& batch) const {
    const Tensors inputs = data_->arguments(batch.input);
    const Tensors outputs = with_logits(net(inputs));
    const Tensors wanted = with_logits(teacher_(inputs));
    train::Score score{.loss = zeros({})};
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].dtype() != DType::Float32) continue;
      const bool logits = i == 0 && task_ == Task::Classes;
      score.loss = score.loss + (logits ? divergence(outputs[i], wanted[i])
                                        : mse_loss(outputs[i], wanted[i]) / variances_[i]);
    }
    if (!batch.target.defined()) return score;
    score.loss = score.loss + target_loss(outputs[0], batch.target);
    if (data_->train.targets == datasets::Targets::Classes)
      score.correct = train::count_correct(flatten(outputs[0], 1), batch.target);
    return score;
  }

  train::Score judge(nn::Layer& net, const nn::Example& batch) const {
    if (!batch.target.defined()) return (*this)(net, batch);
    return {target_loss(with_logits(net(data_->arguments(batch.input)))[0], batch.target)};
  }

 private:
  Tensors with_logits(Tensors outputs) const {
    constexpr double kLeastShare = 1e-30;
    if (gives_shares_) outputs[0] = log(relu(outputs[0]) + kLeastShare);
    return outputs;
  }

  Tensor target_loss(const Tensor& output, const Tensor& targets) const {
    if (data_->train.targets == datasets::Targets::Classes)
      return cross_entropy(flatten(output, 1), targets);
    if (gives_logit_) return binary_cross_entropy_with_logits(output, targets);
    return mse_loss(output, targets) / variances_[0];
  }

  quant::Model teacher_;
  Task task_;
  const datasets::ModelData* data_;
  bool gives_shares_;
  // Squared errors are divided by these, so that neither units nor the larger output decide.
  std::vector<double> variances_;
  bool gives_logit_ = false;
};

}  // namespace

Objectives distillation(const quant::Model& teacher, Task task, const datasets::ModelData& data,
                        const SampleStream& samples) {
  const Distillation all(teacher, task, data, samples);
  return {all, [all](nn::Layer& net, const nn::Example& batch) { return all.judge(net, batch); }};
}

}  // namespace commands
