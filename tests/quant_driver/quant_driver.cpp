// Runs a quanter on the tensors of one safetensors file and writes the results to another, for the
// comparisons with other tools in tests/interop/.
//
// Metadata: "job", "format", and for steps per channel or group "axis" and "group_size".
//   quantize    x, scales, [zero_points] -> codes, as uint8 bytes
//   dequantize  codes as uint8 bytes, scales, [zero_points] -> y
//   lsq         x, upstream, step, [offset] -> y, dx, dstep, [doffset]; "weight" marks x as one
//   the others  a stack of batches x -> each one's output y and scales, and the last one's dx
#include <fmt/format.h>

#include <stepgrad/stepgrad.hpp>

using namespace stepgrad;

namespace {

Tensor optional_tensor(const StateDict& in, const std::string& name) {
  return in.tensors.contains(name) ? in.at(name) : Tensor();
}

quant::Spec spec_of(const StateDict& in) {
  quant::Spec spec{parse_format(in.metadata.at("format"))};
  if (in.metadata.contains("axis")) {
    const int axis = std::stoi(in.metadata.at("axis"));
    spec.granularity = in.metadata.contains("group_size")
                           ? per_group(std::stoll(in.metadata.at("group_size")), axis)
                           : per_channel(axis);
  }
  if (in.tensors.contains("offset")) spec.offset = quant::Offset::Real;
  return spec;
}

quant::Site site_of(const StateDict& in, const Shape& values) {
  return in.metadata.contains("weight") ? quant::Site{.weight_shape = values} : quant::Site();
}

Grid grid_of(const StateDict& in) {
  const quant::Spec spec = spec_of(in);
  return {spec.format, spec.granularity, in.at("scales"), optional_tensor(in, "zero_points")};
}

Tensor retyped(const Tensor& x, DType dtype) {
  return from_bytes(x.read_bytes(), x.shape(), dtype);
}

StateDict run_lsq(const StateDict& in) {
  const Tensor x = in.at("x").set_requires_grad();
  quant::LsqQuanter quanter(spec_of(in), site_of(in, x.shape()), {.batch_init = 1});
  quanter(x);
  quanter.step.copy_from(in.at("step"));
  if (quanter.offset.defined()) quanter.offset.copy_from(in.at("offset"));
  const Tensor y = quanter(x);
  backward(y, in.at("upstream"));
  StateDict out{{{"y", y}, {"dx", x.grad()}, {"dstep", quanter.step.grad()}}};
  if (quanter.offset.defined()) out.tensors["doffset"] = quanter.offset.grad();
  return out;
}

StateDict run_batches(const StateDict& in, const quant::QuanterFactory& factory) {
  const Tensor& stack = in.at("x");
  const auto quanter = factory(site_of(in, Shape(stack.shape().begin() + 1, stack.shape().end())));
  Tensors outputs;
  Tensors scales;
  Tensor x;
  for (int64_t i = 0; i < stack.size(0); ++i) {
    x = clone(squeeze(slice(stack, 0, i, i + 1), 0)).set_requires_grad();
    const Tensor y = (*quanter)(x);
    backward(sum(y * in.at("upstream")));
    outputs.push_back(unsqueeze(detach(y), 0));
    scales.push_back(unsqueeze(quanter->grid().scales, 0));
  }
  return {{{"y", concat(outputs)}, {"scales", concat(scales)}, {"dx", x.grad()}}};
}

StateDict run(const StateDict& in) {
  const std::string& job = in.metadata.at("job");
  const quant::Spec spec = spec_of(in);
  if (job == "quantize")
    return {{{"codes", retyped(quant::LinearQuanter(grid_of(in))(in.at("x")), DType::UInt8)}}};
  if (job == "dequantize")
    return {
        {{"y", quant::LinearDequanter(grid_of(in))(retyped(in.at("codes"), spec.format.dtype()))}}};
  if (job == "lsq") return run_lsq(in);
  if (job == "abs_max") return run_batches(in, quant::abs_max(spec));
  if (job == "abs_max_observer") return run_batches(in, quant::abs_max_observer(spec));
  if (job == "moving_average_abs_max") return run_batches(in, quant::moving_average_abs_max(spec));
  throw Error("there is no job \"" + job + "\"");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    fmt::print(stderr, "usage: quant_driver INPUT.safetensors OUTPUT.safetensors\n");
    return 2;
  }
  try {
    save_safetensors(run(load_safetensors(argv[1])), argv[2]);
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}
