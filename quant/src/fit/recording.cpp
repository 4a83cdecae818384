#include "fit/recording.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <thread>

#include <stepgrad/autograd/tape.hpp>

#include "autograd/product_op.hpp"
#include "autograd/recorder.hpp"
#include "passes/edit.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

int64_t bytes_of(const Recording::Value& value) {
  return value.type.numel() * int64_t{sizeof(float)};
}

int64_t bytes_needed(const Recording& recording, const RecordingLimit& limit) {
  constexpr int64_t kBookkeeping = 512;  // For each value.
  int64_t held = kBookkeeping * std::ssize(recording.values);
  std::vector<int64_t> growth(recording.size() + 1);  // Of the live values, before each call.
  for (const Recording::Value& value : recording.values) {
    if (!value.varies) continue;
    if (value.given.defined()) {
      held += bytes_of(value);
    } else if (value.is_output) {
      growth[value.maker + 1] += bytes_of(value);
    } else if (!value.readers.empty()) {
      growth[value.maker + 1] += bytes_of(value);
      growth[value.readers.back() + 1] -= bytes_of(value);
    }
  }
  int64_t live = 0;
  int64_t most = 0;
  for (int index = 0; index <= recording.size() && limit.is_pause != nullptr; ++index) {
    live += growth[index];
    if (index == recording.size() || limit.is_pause(recording.calls[index]))
      most = std::max(most, live);
  }
  return held + limit.replays * most;
}

// The recordings that fit a limit. The multiples of the golden ratio rank them, since those below
// any bound are spread evenly.
class Kept {
 public:
  explicit Kept(const RecordingLimit& limit) : limit_(limit) {}

  void add(Recording recording) {
    const int64_t number = count_++;
    const int64_t bytes = bytes_needed(recording, limit_);
    const double rank = std::fmod(static_cast<double>(number) * std::numbers::phi, 1);
    by_rank_.emplace(rank, Entry{number, bytes, std::move(recording)});
    for (bytes_ += bytes; bytes_ > limit_.bytes && by_rank_.size() > 1;) {
      const auto last = std::prev(by_rank_.end());
      bytes_ -= last->second.bytes;
      by_rank_.erase(last);
    }
  }

  std::vector<Recording> in_order() && {
    std::map<int64_t, Recording*> by_number;
    for (auto& entry : by_rank_) by_number[entry.second.number] = &entry.second.recording;
    std::vector<Recording> list;
    list.reserve(by_number.size());
    for (const auto& entry : by_number) list.push_back(std::move(*entry.second));
    return list;
  }

 private:
  struct Entry {
    int64_t number;
    int64_t bytes;
    Recording recording;
  };

  RecordingLimit limit_;
  std::multimap<double, Entry> by_rank_;
  int64_t count_ = 0;
  int64_t bytes_ = 0;
};

// A recording lasts from the outermost call of any of the model's layers to its end.
class Listener final : public Recorder {
 public:
  Listener(const nn::Layer& model, Kept& kept) : kept_(kept) {
    for (const auto& entry : model.state_dict().tensors)
      state_.emplace(key_of(entry.second), entry.second);
  }

  void layer_begins() {
    if (is_listening()) ++depth_;
  }

  void layer_ends(const Tensors& outputs) {
    if (!is_listening() || --depth_ > 0) return;
    bool any_sample = false;
    for (const Tensor& y : outputs) {
      if (!y.defined()) continue;
      const int id = id_of(y);
      open_.values[id].is_output = true;
      any_sample = any_sample || y.numel() > 0;
    }
    if (any_sample) kept_.add(std::move(open_));
    open_ = {};
    ids_.clear();
    reserved_.clear();
  }

  Tensor quanter_passes(Quanter& quanter, const Tensor& x) {
    if (!is_listening()) return x;
    return add({nullptr, &quanter, current_path(), {id_of(x)}}, x);
  }

  Tensor record(const std::shared_ptr<const Op>& op, const Tensors& inputs,
                const std::function<Tensor()>& compute) override {
    const RecorderScope paused(nullptr);
    if (depth_ == 0) return compute();
    Recording::Call call{op, nullptr, current_path(), {}};
    for (const Tensor& x : inputs) call.inputs.push_back(x.defined() ? id_of(x) : kAbsent);
    return add(std::move(call), compute());
  }

 private:
  // The ops of other threads pass unseen.
  bool is_listening() const { return std::this_thread::get_id() == thread_; }

  // Returns the result under a key of its own, as a call may hand back its input.
  Tensor add(Recording::Call call, Tensor result) {
    if (ids_.contains(key_of(result))) result = snapshot(result);
    Recording::Value value{.type = result, .maker = open_.size()};
    for (const int input : call.inputs) {
      if (input == kAbsent) continue;
      open_.values[input].readers.push_back(value.maker);
      value.varies = value.varies || open_.values[input].varies;
    }
    call.output = remember(result, std::move(value));
    open_.calls.push_back(std::move(call));
    return result;
  }

  int id_of(const Tensor& x) {
    const ValueKey key = key_of(x);
    if (const auto found = ids_.find(key); found != ids_.end()) return found->second;
    const auto own = state_.find(key);
    const Tensor state = own != state_.end() ? own->second : Tensor();
    const Tensor given = snapshot(x);
    return remember(x, {.type = given, .given = given, .state = state, .varies = !state.defined()});
  }

  int remember(const Tensor& x, Recording::Value value) {
    reserved_.emplace_back(impl(x).storage);
    open_.values.push_back(std::move(value));
    return ids_[key_of(x)] = static_cast<int>(open_.values.size()) - 1;
  }

  Kept& kept_;
  std::map<ValueKey, Tensor> state_;
  std::thread::id thread_ = std::this_thread::get_id();
  int depth_ = 0;
  Recording open_;
  std::map<ValueKey, int> ids_;
  std::vector<std::weak_ptr<Storage>> reserved_;
};

}  // namespace

Types Recording::input_types(int call) const {
  Types types;
  for (const int input : calls[call].inputs)
    types.push_back(input == kAbsent ? ValueType() : values[input].type);
  return types;
}

Tensor Recording::state(int call, int operand) const {
  const int input = calls[call].inputs[operand];
  return input == kAbsent ? Tensor() : values[input].state;
}

bool Recording::is_product(int call) const {
  return dynamic_cast<const ProductOp*>(calls[call].op.get()) != nullptr;
}

ProductSizes Recording::sizes(int call) const {
  const Types types = input_types(call);
  return dynamic_cast<const ProductOp&>(*calls[call].op).sizes(types[0], types[1]);
}

Traits Recording::traits(int call) const {
  return calls[call].op ? calls[call].op->traits(input_types(call)) : Traits();
}

// A conv1d leaves a reshape behind that nothing reads if a BatchNorm1d takes its image instead.
int Recording::only_reader(int value) const {
  std::vector<int> readers = values[value].readers;
  std::erase_if(readers, [&](int call) {
    const Value& result = values[calls[call].output];
    return result.readers.empty() && !result.is_output && traits(call).only_reshapes;
  });
  return readers.size() == 1 && !values[value].is_output ? readers[0] : kAbsent;
}

std::vector<Recording> record(std::string_view pass, nn::Layer& model,
                              const std::function<void()>& run, const RecordingLimit& limit) {
  Kept kept(limit);
  Listener listener(model, kept);
  Edit temporary;
  temporary.train(model, false);
  for (const auto& entry : model.named_layers()) {
    nn::Layer& layer = *entry.second;
    auto* quanter = dynamic_cast<Quanter*>(&layer);
    if (quanter != nullptr && quanter->enabled()) {
      quanter->enable(false);
      temporary.on_undo([quanter] { quanter->enable(); });
      temporary.add_hook(layer, [&listener, quanter](nn::Layer&, const Tensors&, Tensors& outputs) {
        outputs[0] = listener.quanter_passes(*quanter, outputs[0]);
      });
    }
    temporary.add_pre_hook(layer, [&](nn::Layer&, const Tensors&) { listener.layer_begins(); });
    temporary.add_hook(layer, [&](nn::Layer&, const Tensors&, const Tensors& outputs) {
      listener.layer_ends(outputs);
    });
  }
  {
    const NoGrad unrecorded;
    const RecorderScope listening(&listener);
    run();
  }
  std::vector<Recording> recordings = std::move(kept).in_order();
  if (recordings.empty())
    fail(pass, "the model was given no samples; `run` must call it on batches, on this thread");
  return recordings;
}

}  // namespace stepgrad::quant
