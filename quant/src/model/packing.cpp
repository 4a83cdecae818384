#include "model/packing.hpp"

#include "core/packed_size.hpp"
#include "core/tensor_impl.hpp"

namespace stepgrad::quant {

Tensor pack(const Tensor& codes, int bits) {
  Tensor packed = detail::empty({detail::packed_size(codes.numel(), bits)}, DType::UInt8);
  auto* out = detail::mutable_data<uint8_t>(packed);
  unsigned pending = 0;
  int held = 0;
  for (const std::byte code : codes.read_bytes()) {
    pending |= (static_cast<unsigned>(code) & ((1U << bits) - 1)) << held;
    for (held += bits; held >= 8; held -= 8, pending >>= 8) *out++ = static_cast<uint8_t>(pending);
  }
  if (held > 0) *out = static_cast<uint8_t>(pending);
  return packed;
}

Tensor unpack(const Tensor& packed, Format format, const Shape& shape) {
  Tensor codes = detail::empty(shape, format.dtype());
  const auto* in = detail::data<uint8_t>(packed);
  const unsigned sign = format.encoding == Encoding::Unsigned ? 0 : 1U << (format.bits - 1);
  unsigned pending = 0;
  int held = 0;
  for (uint8_t& code : std::span(detail::mutable_data<uint8_t>(codes), codes.numel())) {
    for (; held < format.bits; held += 8) pending |= static_cast<unsigned>(*in++) << held;
    code = static_cast<uint8_t>(((pending & ((1U << format.bits) - 1)) ^ sign) - sign);
    pending >>= format.bits;
    held -= format.bits;
  }
  return codes;
}

}  // namespace stepgrad::quant
