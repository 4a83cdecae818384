/* The only float arithmetic, for turning inputs into codes. Everything passes through volatiles, so
 * no compiler can fuse two operations, keep more precision, or multiply by a reciprocal. */
#pragma once

#include "soft_float.h"

INLINE float as_float(uint32_t bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  const volatile float kept = x;
  return kept;
}

INLINE float stored(float x) {
  const volatile float kept = x;
  return kept;
}

INLINE float input_add(float x, uint32_t by) { return stored(x + as_float(by)); }
INLINE float input_multiply(float x, uint32_t by) { return stored(x * as_float(by)); }
INLINE float input_divide(float x, uint32_t by) { return stored(x / as_float(by)); }
INLINE float input_at_least(float x, uint32_t low) { return x < as_float(low) ? as_float(low) : x; }
INLINE float input_relu(float x, uint32_t low) { return input_at_least(x, low); }
INLINE float input_at_most(float x, uint32_t high) {
  return x > as_float(high) ? as_float(high) : x;
}

/* `low` and `high` are levels. A NaN, which the engine refuses, gets the lowest. */
INLINE uint8_t input_code(float x, uint32_t step, int32_t low, int32_t high, int32_t zero) {
  const float shifter = 12582912.0f; /* 1.5 * 2^23, where floats are 1 apart: adding it rounds. */
  const float steps = input_divide(x, step);
  uint32_t bits;
  memcpy(&bits, &steps, sizeof bits);
  if (bits << 1 > 0xFF000000u) return (uint8_t)(low + zero);
  const float bounded = steps > (float)low ? steps < (float)high ? steps : (float)high : (float)low;
  return (uint8_t)((int32_t)stored(bounded + shifter) - (int32_t)shifter + zero);
}

/* The same on integers, from the bits of a finite float. */
INLINE uint8_t emulated_code(uint32_t x, uint32_t step, int32_t low, int32_t high, int32_t zero) {
  const int32_t level = float_nearest(float_divide(x, step));
  return (uint8_t)((level < low ? low : level > high ? high : level) + zero);
}
