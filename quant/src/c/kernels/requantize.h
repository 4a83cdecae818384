/* From a sum to a code. The engine does that in float32; here a straight line on integers does,
 *
 *   code = clamp((sum * slope + intercept) >> shift),
 *
 * whose numbers were chosen, and proved, to give the same code for every sum that can occur. Where
 * no line can, it errs only upwards and by less than `guard`. So a result whose fraction is at
 * least that is right, and for the rare others the float arithmetic is carried out after all. */
#pragma once

#include "soft_float.h"

typedef struct {
  int32_t slope, intercept;
} line;

typedef struct {
  uint32_t wide; /* Whether the product is the upper half of (sum << lift) * slope in 64 bits. */
  uint32_t lift, shift, guard;
  int32_t low, high;
  const line* lines; /* By channel. */
  /* For the guard: two floats for each channel, and the grid of the result. */
  const uint32_t* floats;
  uint32_t step;
  int32_t zero;
  const uint8_t* table; /* An activation behind it, or null. */
} requantizer;

INLINE int32_t upper_half(int32_t a, int32_t b) {
#ifdef THUMB_1
  /* These cores have no long multiplication, and the library's is slow. */
  const int32_t a_high = a >> 16, a_low = a & 0xFFFF, b_high = b >> 16, b_low = b & 0xFFFF;
  const int32_t middle = a_high * b_low + (int32_t)((uint32_t)a_low * (uint32_t)b_low >> 16);
  return a_high * b_high + (middle >> 16) + ((a_low * b_high + (middle & 0xFFFF)) >> 16);
#else
  return (int32_t)((int64_t)a * b >> 32);
#endif
}

/* The code before the clamp, with `shift` bits of fraction. */
INLINE int32_t along(const requantizer* r, line l, uint32_t sum) {
  const uint32_t product =
      r->wide ? (uint32_t)upper_half((int32_t)(sum << r->lift), l.slope) : sum * (uint32_t)l.slope;
  return (int32_t)(product + (uint32_t)l.intercept);
}

INLINE int is_in_doubt(const requantizer* r, int32_t estimate) {
  return r->guard > 0 && ((uint32_t)estimate & mask_of(r->shift)) < r->guard;
}

/* The code of a float, before the clamp. */
INLINE int32_t code_of_float(const requantizer* r, uint32_t value) {
  return float_nearest(float_divide(value, r->step)) + r->zero;
}

INLINE uint32_t finished(const requantizer* r, int32_t code) {
  if (code < r->low) code = r->low;
  if (code > r->high) code = r->high;
  return r->table ? r->table[code] : (uint32_t)code;
}

/* A product's floats are its multiplier and its shift. */
APART int32_t exact_product_code(const requantizer* r, uint32_t channel, uint32_t sum) {
  const uint32_t* floats = r->floats + 2 * channel;
  return code_of_float(r, float_add(float_multiply(float_of((int32_t)sum), floats[0]), floats[1]));
}

INLINE uint32_t product_code(const requantizer* r, uint32_t channel, line l, uint32_t sum) {
  const int32_t estimate = along(r, l, sum);
  return finished(
      r, is_in_doubt(r, estimate) ? exact_product_code(r, channel, sum) : estimate >> r->shift);
}
