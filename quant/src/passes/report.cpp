#include <stepgrad/quant/report.hpp>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include <stepgrad/autograd/quantize.hpp>
#include <stepgrad/autograd/tape.hpp>
#include <stepgrad/quant/converted.hpp>

#include "core/dtype_table.hpp"
#include "core/packed_size.hpp"
#include "core/text_table.hpp"
#include "nn/layer_access.hpp"
#include "passes/edit.hpp"
#include "passes/places.hpp"
#include "quanters/statistics.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

struct Powers {
  void add(const Tensor& truth, const Tensor& approximation) {
    const Tensor error = truth - approximation;
    signal += sum(truth * truth).item();
    noise += sum(error * error).item();
  }
  double decibels() const { return noise == 0 ? INFINITY : 10 * std::log10(signal / noise); }

  double signal = 0;
  double noise = 0;
};

// Stands in for a quanter: quantizes as its converted form would, and measures.
class Probe : public nn::Layer {
 public:
  Probe(const Place& place, const Quanter& quanter, bool counts_bytes)
      : grid_(LinearQuanterDequanter(quanter).grid()),
        row_{place.owner_path, place.name, place.weight.defined(), grid_.format,
             grid_.granularity} {
    row_.step = mean(grid_.scales).item();
    if (!counts_bytes) return;
    for (const Tensor& part : {grid_.scales, grid_.zero_points, grid_.offsets}) {
      if (part.defined()) row_.bytes += part.numel() * static_cast<int64_t>(size_of(part.dtype()));
    }
    if (row_.weight) row_.bytes += packed_size(place.weight.numel(), grid_.format.bits);
  }

  QuanterReport finish() {
    std::map<double, int64_t> by_value;
    for (size_t byte = 0; byte < counts_.size(); ++byte) {
      const auto code = static_cast<std::byte>(byte);
      const double value = row_of(grid_.format.dtype()).load(&code);
      if (value >= grid_.format.lowest() && value <= grid_.format.highest())
        by_value[value] += counts_[byte];
    }
    for (const auto& entry : by_value) row_.histogram.push_back(entry.second);
    if (row_.values > 0) {
      row_.clipped /= static_cast<double>(row_.values);
      row_.snr_db = powers_.decibels();
    }
    return row_;
  }

  bool quantizes = false;

 protected:
  Tensor forward(const Tensor& x) override {
    if (!quantizes) return x;
    const Grid grid = kernels::settle("report", grid_, x.shape());
    const kernels::Lattices lattices(grid);
    for_each_run(x, grid.granularity, [&](int64_t step, std::span<const float> run) {
      const kernels::Lattice lattice = lattices[step];
      row_.clipped += static_cast<double>(std::ranges::count_if(run, [&](float value) {
        const float v = (value - lattice.offset) / lattice.step;
        return v < lattice.lowest_level - 0.5F || v > lattice.highest_level + 0.5F;
      }));
    });
    const Tensor codes = quantize(x, grid_);
    for (const std::byte code : codes.read_bytes()) ++counts_[static_cast<size_t>(code)];
    Tensor y = dequantize(codes, grid_);
    powers_.add(x, y);
    row_.values += x.numel();
    return y;
  }

 private:
  Grid grid_;
  QuanterReport row_;
  Powers powers_;
  std::vector<int64_t> counts_ = std::vector<int64_t>(256);
};

// A layer's outputs in the float run, against which those of the quantized run are measured.
struct Outputs {
  Tensors in_float;
  size_t compared = 0;
  Powers powers;
};

std::vector<FloatLayerReport> float_layers(nn::Layer& model, const std::vector<Place>& quantized) {
  std::set<const nn::Layer*> with_codes;
  for (const Place& place : quantized) {
    if (place.weight.defined()) with_codes.insert(place.owner);
  }
  std::vector<FloatLayerReport> rows;
  for (const auto& [path, layer] : model.named_layers()) {
    int64_t bytes = 0;
    for (const auto& entry : LayerAccess::own_parameters(*layer)) {
      bytes += entry.second.numel() * static_cast<int64_t>(size_of(entry.second.dtype()));
    }
    if (bytes > 0 && !with_codes.contains(layer)) rows.push_back({path, layer->type_name(), bytes});
  }
  return rows;
}

}  // namespace

Report report(nn::Layer& model, const Tensors& inputs) {
  const NoGrad unrecorded;
  std::vector<Place> places = places_of(model);
  if (std::ranges::none_of(places, [](const Place& place) { return place.holds<Quanter>(); }))
    fail_unprepared(model, "report");
  Edit temporary;
  temporary.train(model, false);
  std::vector<Place> quantized;
  std::map<const nn::Layer*, Outputs> outputs;
  std::set<std::pair<const Quanter*, const TensorImpl*>> stored;
  bool quantizing = false;
  for (const Place& place : places) {
    const auto* quanter = place.holds<Quanter>();
    if (quanter == nullptr) continue;
    const auto scope = naming(place.path());
    // A tied weight or a shared grid is stored once, and counts in the first row that has it.
    const bool first =
        stored.emplace(quanter, place.weight.defined() ? &impl(place.weight) : nullptr).second;
    temporary.replace(place.child, quanter->enabled()
                                       ? std::make_shared<Probe>(place, *quanter, first)
                                       : nullptr);
    if (!place.child) continue;
    quantized.push_back(place);
    if (outputs.contains(place.owner)) continue;
    temporary.add_hook(*place.owner, [&quantizing, &seen = outputs[place.owner]](
                                         nn::Layer&, const Tensors&, Tensors& results) {
      for (const Tensor& result : results) {
        if (result.dtype() != DType::Float32) continue;
        if (!quantizing) seen.in_float.push_back(snapshot(result));
        if (quantizing && seen.compared < seen.in_float.size())
          seen.powers.add(seen.in_float[seen.compared++], result);
      }
    });
  }

  model(inputs);
  quantizing = true;
  for (const Place& place : quantized) place.holds<Probe>()->quantizes = true;
  model(inputs);

  Report result{{}, float_layers(model, quantized)};
  for (const Place& place : quantized) {
    result.quanters.push_back(place.holds<Probe>()->finish());
    if (const Outputs& seen = outputs[place.owner]; seen.compared > 0)
      result.quanters.back().layer_snr_db = seen.powers.decibels();
  }
  return result;
}

Report report(nn::Layer& model, const Tensor& input) { return report(model, Tensors{input}); }

std::string to_string(const Report& report) {
  TextRows rows = {{"quanter", "format", "step", "clipped", "SNR dB", "layer dB", "bytes"}};
  for (const QuanterReport& row : report.quanters) {
    const bool ran = row.values > 0;
    rows.push_back({dotted(row.layer, row.slot),
                    to_string(row.format) + " " + to_string(row.granularity),
                    fmt::format("{:.3g}", row.step),
                    ran ? fmt::format("{:.2f}%", 100 * row.clipped) : "never ran",
                    ran ? fmt::format("{:.1f}", row.snr_db) : "",
                    ran ? fmt::format("{:.1f}", row.layer_snr_db) : "", std::to_string(row.bytes)});
  }
  using enum Align;
  std::string text = text_table(rows, {Left, Left, Right, Right, Right, Right, Right});
  for (const FloatLayerReport& row : report.float_layers) {
    text += fmt::format("in float: {} ({}, {} bytes)\n", row.layer.empty() ? "(model)" : row.layer,
                        row.type, row.bytes);
  }
  return text;
}

}  // namespace stepgrad::quant
