/* An elementwise function of two buffers of codes, such as a residual sum or a gate. The first lies
 * like the result, which may take its place; the second may repeat. */
#pragma once

#include "requantize.h"

typedef struct {
  uint32_t slot, bits;
  int32_t zero;
  int32_t weight; /* In a sum, its step on the scale of the line. */
  uint32_t step;  /* As a float; negative if it is subtracted. */
} operand;

typedef struct {
  uint32_t count;
  operand first, second;
  cycle repeats;
  uint32_t multiplies;
  const uint8_t* table; /* By both codes; without one, they are added or multiplied. */
  uint32_t output_slot;
  const requantizer* requantize; /* With neither, both codes are left to the decoding. */
} join;

APART int32_t exact_join_code(const join* j, int32_t a, int32_t b) {
  const uint32_t x = float_multiply(float_of(a), j->first.step);
  const uint32_t y = float_multiply(float_of(b), j->second.step);
  return code_of_float(j->requantize, j->multiplies ? float_multiply(x, y) : float_add(x, y));
}

/* `weights` are those of the operands, in registers: a compiler would spell out a constant's
 * multiplication in shifts. */
INLINE uint32_t joined(const join* j, const uint32_t* weights, uint32_t first, uint32_t second) {
  if (j->table)
    return j->table[(first & mask_of(j->first.bits)) << j->second.bits |
                    (second & mask_of(j->second.bits))];
  const requantizer* r = j->requantize;
  if (!r) return first << 8 | second;
  const int32_t a = (int32_t)first - j->first.zero, b = (int32_t)second - j->second.zero;
  const uint32_t zeros = (uint32_t)j->first.zero * (uint32_t)j->first.weight +
                         (uint32_t)j->second.zero * (uint32_t)j->second.weight;
  const uint32_t sum =
      j->multiplies ? (uint32_t)(a * b) : first * weights[0] + second * weights[1] - zeros;
  const int32_t estimate = along(r, r->lines[0], sum);
  return finished(r, is_in_doubt(r, estimate) ? exact_join_code(j, a, b) : estimate >> r->shift);
}

INLINE void run_join(const join* j, const uint8_t* first, const uint8_t* second, uint8_t* out) {
  uint32_t weights[2] = {(uint32_t)j->first.weight, (uint32_t)j->second.weight};
  KEEP(weights[0]);
  KEEP(weights[1]);
  /* Four elements at a time are whole bytes in every buffer. */
  if (j->repeats.run == 1 && j->repeats.count % 4 == 0 && j->output_slot < 32) {
    for (uint32_t left = j->count; left > 0; left -= j->repeats.count) {
      const uint8_t* end = second + j->repeats.count / 4 * (j->second.slot / 2);
      for (const uint8_t* other = second; other != end; other += j->second.slot / 2) {
        uint32_t codes = 0;
        UNROLLED_FOR (uint32_t k = 0; k < 4; ++k)
          codes |= joined(j, weights, get(first, j->first.slot, k), get(other, j->second.slot, k))
                   << k * j->output_slot;
        put_four(out, j->output_slot, 0, codes);
        first += j->first.slot / 2;
        out += j->output_slot / 2;
      }
    }
    return;
  }
  for (uint32_t i = 0, turn = 0; i < j->count; turn = turn + 1 < j->repeats.count ? turn + 1 : 0) {
    const uint32_t code = get(second, j->second.slot, turn);
    for (const uint32_t end = i + j->repeats.run; i < end; ++i)
      put(out, j->output_slot, i, joined(j, weights, get(first, j->first.slot, i), code));
  }
}
