// `stepgrad quantize`: its phases in order.
#include "cli/quantize/quantize.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include <stepgrad/stepgrad.hpp>

#include "cli/given_model.hpp"
#include "cli/inspect.hpp"
#include "cli/quantize/byte_budget.hpp"
#include "cli/quantize/calibration.hpp"
#include "cli/quantize/distillation.hpp"
#include "cli/quantize/held_out.hpp"
#include "cli/quantize/pace.hpp"
#include "cli/quantize/results.hpp"
#include "cli/quantize/training_plan.hpp"
#include "data/for_model/shapes.hpp"
#include "data/keys.hpp"
#include "train/divergence.hpp"
#include "train/output_folder.hpp"
#include "train/progress.hpp"
#include "train/report_text.hpp"

using namespace stepgrad;
using datasets::Targets;

namespace commands {
namespace {

constexpr int64_t kCalibrationBatches = 16;
constexpr int64_t kLeastCalibrationSamples = 128;
// The test after each epoch takes so many samples, or as many as the epoch did.
constexpr int64_t kCurveSamples = 1000;

// All that every rank has before the long work starts. Making one finds what is wrong with the
// model, the data or the flags.
struct Job {
  Job(GivenModel given, const QuantizeOptions& flags)
      : options(flags),
        interface(given.interface()),
        net(std::move(given).into_layer()),
        widths(*net, flags.widths, flags.layer_bits),
        data(datasets::read_for(interface, flags.request)),
        // Real targets are for the outputs as they are, softmax and all.
        dropped_softmax(!has(Targets::Reals) && net->drop_final_softmax()),
        task(has(Targets::Classes) ? Task::Classes
             : has(Targets::Reals) ? Task::Values
                                   : task_of(interface, dropped_softmax)),
        float_model(freeze_graph(*net)),
        batch_size(fitting_batch_size(*net)),
        rate_bits(bits_for_rate(flags, widths, float_model)),
        plan(training_plan(flags, float_model, data, batch_size, rate_bits)) {
    if (flags.max_bytes > 0) expect_reachable(flags.max_bytes, float_model, widths);
  }

  bool has(Targets kind) const { return data.train.targets == kind || data.test.targets == kind; }

  SampleStream training_samples() const { return {data, data.train, batch_size, plan.seed}; }
  SampleStream calibration_samples() const {
    return training_samples().first(
        std::max(kCalibrationBatches * batch_size, kLeastCalibrationSamples));
  }
  Objectives objectives() const {
    return distillation(float_model, task, data,
                        training_samples().first(kLeastCalibrationSamples));
  }

  const QuantizeOptions& options;
  datasets::Consumer interface;
  std::shared_ptr<quant::GraphLayer> net;
  WidthTable widths;
  datasets::ModelData data;
  bool dropped_softmax;
  Task task;
  quant::Model float_model;
  int64_t batch_size;  // Of all passes but training's, so that --batch-size changes no start.
  int rate_bits;       // From before --max-bytes narrows the table, and so the same on all ranks.
  train::Options plan;
};

// All ranks call this, and start from rank 0's quanters.
train::History train_together(Job& job, const train::Objective& objective,
                              const HeldOut& held_out) {
  job.widths.broadcast();
  if (distributed::rank() > 0) place_blank_quanters(*job.net, job.widths);
  nn::make_data_parallel(*job.net);
  freeze_fitted_grids(*job.net);
  job.plan.after_update = settling_of_codes(*job.net);
  set_paces(*job.net, job.widths, job.rate_bits, job.plan);
  // BatchNorm's statistics stay frozen, as they rest on far more samples than a batch has.
  job.net->train();
  train::History history = train::fit(*job.net, held_out.rest(), objective, job.plan);
  job.net->eval();
  return history;
}

// The part of rank 0, which measures, calibrates, speaks and writes.
class Run {
 public:
  Run(std::string model_path, Job& job)
      : model_path_(std::move(model_path)),
        job_(job),
        folder_(job.plan.out),
        test_samples_(job.data, job.data.test, job.batch_size, 0),
        bench_(job.float_model, test_samples_, job.task != Task::Values) {
    if (job.options.trains()) train::expect_resumable(job.plan);
  }

  void tell_what_was_read() const {
    for (const std::string& note : job_.data.notes) fmt::print(stderr, "{}\n", note);
    if (job_.dropped_softmax)
      fmt::print(stderr, "The final softmax is left out, and comes back in model.onnx.\n");
    const train::Options& given = job_.options.training;
    const bool idle_flags = given.batch_size > 0 || given.lr > 0 || given.resume ||
                            !given.augmentation.kinds.empty() || !given.rounded_gradients;
    if (idle_flags && !job_.options.trains()) {
      fmt::print(stderr,
                 "Without --epochs nothing is trained, so --batch-size, --lr, --augment, "
                 "--no-rounded-gradients and --resume have no effect.\n");
    }
  }

  void measure_float_model() {
    const distributed::Alone alone;
    fmt::print(stderr, "Measuring the float model on {} test samples.\n", bench_.size());
    const Comparison result = bench_.measure_float();
    if (result.fit.is_logit()) fmt::print(stderr, "{}\n", kLogitNote);
    if (job_.data.test.targets != Targets::None)
      fmt::print(stderr, "in float: {}\n", train::score_text(result.measure(), result.score()));
    warn_if_float_model_guesses(result);
  }

  void fit_model() {
    const distributed::Alone alone;
    quant::GraphLayer& net = *job_.net;
    const SampleStream samples = job_.calibration_samples();
    fmt::print(stderr, "Calibrating on {} training samples.\n", samples.size());
    if (job_.options.max_bytes > 0) choose_widths(samples);
    calibrate(net, job_.widths, samples);
    const StateDict unfitted = net.state_dict().clone();
    fmt::print(stderr, "Fitting the weights.\n");
    std::map<std::string, double> errors_left;
    for (const quant::FittedLayer& fitted : quant::fit_weights(net, feeding(net, samples)))
      errors_left[fitted.layer] = fitted.error_ratio;
    const StateDict fitted = net.state_dict().clone();
    // Only the unfitted model is the float one when its quanters are off.
    net.load_state_dict(unfitted);
    measure_costs(errors_left);
    net.load_state_dict(fitted);
  }

  void train_model() {
    HeldOut held_out(job_.training_samples(), job_.float_model, job_.task != Task::Values);
    const Objectives objectives = job_.objectives();
    const int64_t samples = held_out.rest()->size();
    const auto test = [this, samples](nn::Layer& net) {
      const distributed::Alone alone;
      return bench_.compare([&](const Tensors& inputs) { return net(inputs); },
                            std::max(samples, kCurveSamples));
    };
    const auto judge = [&] { return held_out.measure(*job_.net, objectives.judging); };
    fmt::print(stderr, "Measuring the fitted model.\n");
    const Comparison start = test(*job_.net);
    fmt::print(stderr, "before training: {}\n", train::score_text(start.measure(), start.score()));
    const StateDict fitted = job_.net->state_dict().clone();
    const HeldOut::Result before = judge();
    job_.plan.test = {start.measure(), [test](nn::Layer& net) { return test(net).score(); }};
    fmt::print(stderr, "Training on {} samples in batches of {} at a rate of {:g}, with {}.\n",
               samples, job_.plan.batch_size, job_.plan.lr, train::workers());
    results_.history = train_together(job_, objectives.training, held_out);
    folder_.note_checkpoint();
    const HeldOut::Result after = train::unless_diverged(results_.history.steps(), judge);
    fmt::print(stderr, "{}\n", change_text(before, after));
    results_.training_undone = !is_better(after, before);
    if (results_.training_undone) {
      job_.net->load_state_dict(fitted);
      fmt::print(stderr,
                 "Warning: training left the model worse than its start, or no better, so the "
                 "start is saved. More samples, --augment or another --lr may help.\n");
    }
    results_.test_curve = {
        .measure = start.measure(),
        .scores = results_.history.test_scores,
        .start = start.score(),
        .in_float = start.fit.accuracy() ? start.float_fit.accuracy() : start.float_fit.rmse()};
  }

  train::Summary save_and_measure() {
    const distributed::Alone alone;
    quant::Report report;
    const auto converted = [&] {
      test_samples_.first(1).for_each(
          [&](const Tensors& inputs, const Tensor&) { report = quant::report(*job_.net, inputs); });
      quant::convert(*job_.net);
      return freeze_graph(*job_.net);
    };
    const int64_t steps = results_.history.steps();
    quant::Model model = steps > 0 ? train::unless_diverged(steps, converted) : converted();
    for (const auto& [key, text] : job_.data.metadata) model.metadata[key] = text;
    record(job_.task, model.metadata);
    if (job_.dropped_softmax) model.metadata[datasets::keys::kFinalSoftmax] = "removed";
    const quant::Model saved = folder_.write_model(model);

    fmt::print(stderr, "Measuring the saved model.\n");
    results_.test =
        bench_.compare([&](const Tensors& inputs) { return saved(inputs); }, bench_.size());
    results_.kernels = saved.kernels();
    results_.float_weight_bytes = Totals(job_.float_model.kernels()).weight_bytes;
    results_.model_bytes = folder_.model_bytes();
    results_.model_path = folder_.model_path();
    results_.class_count = datasets::class_count(job_.interface.outputs);
    results_.class_names = job_.data.classes;
    train::Summary summary = results_.summary(model_path_, job_.options);
    folder_.write_report(train::report_page(summary, results_.history, report), results_.metrics());
    return summary;
  }

 private:
  void choose_widths(const SampleStream& samples) {
    fmt::print(stderr, "Measuring each layer at each width.\n");
    std::vector<std::string> words;
    for (const LayerBits& flag :
         narrow_to(job_.options.max_bytes, job_.float_model, job_.widths, samples))
      words.insert(words.end(), {"--layer-bits", flag_text(flag)});
    results_.chosen_flags = train::shell_line(words);
    results_.narrowed = job_.widths.narrowed();
  }

  void measure_costs(const std::map<std::string, double>& errors_left) {
    fmt::print(stderr, "Measuring what each layer costs.\n");
    const bool plain_logits = job_.task != Task::Values && job_.interface.outputs.size() == 1 &&
                              job_.interface.outputs[0].shape.size() == 2;
    results_.costs = train::measure_costs(*job_.net, train::Baseline::FloatModel,
                                          {job_.data.test.samples, plain_logits,
                                           [&](const Tensor& x) { return job_.data.arguments(x); }},
                                          errors_left);
  }

  std::string model_path_;
  Job& job_;
  train::OutputFolder folder_;
  SampleStream test_samples_;
  TestBench bench_;
  Results results_;
};

void lead(const std::string& model, const QuantizeOptions& options) {
  Job job(GivenModel(model), options);
  Run run(model, job);
  distributed::barrier();
  run.tell_what_was_read();
  run.measure_float_model();
  run.fit_model();
  if (options.trains()) run.train_model();
  print_results(run.save_and_measure());
}

// The other ranks only help to train. They start once rank 0 has found nothing wrong, so that an
// error which all would meet is told once.
void follow(const std::string& model, const QuantizeOptions& options) {
  distributed::barrier();
  if (!options.trains()) return;
  Job job(GivenModel(model), options);
  const HeldOut held_out(job.training_samples(), job.float_model, job.task != Task::Values);
  train_together(job, job.objectives().training, held_out);
}

}  // namespace

void quantize(const std::string& model, const QuantizeOptions& options) {
  distributed::init();
  set_num_threads(options.threads);
  manual_seed(options.training.seed);
  if (distributed::rank() == 0) return lead(model, options);
  follow(model, options);
}

}  // namespace commands
