/* float32 arithmetic on the bits of finite numbers, in integers, rounding to nearest and ties to
 * even. It gives the engine's results on any core and under any compiler flags. */
#pragma once

#include "base.h"

#define FLOAT_SIGN 0x80000000u

/* A number is significand * 2^exponent. */
typedef struct {
  uint32_t significand;
  int32_t exponent;
} float_parts;

/* Shifts right, and keeps in the lowest bit whether anything was lost. */
INLINE uint32_t shifted_sticky(uint32_t v, uint32_t by) {
  return by > 31 ? v != 0 : v >> by | (v >> by << by != v);
}

/* Unless it is 0, the significand has 24 bits. */
APART float_parts float_split(uint32_t x) {
  float_parts parts = {x & 0x7FFFFFu, (int32_t)(x >> 23 & 255)};
  if (parts.exponent > 0) parts.significand |= 0x800000u;
  parts.exponent += parts.exponent > 0 ? -150 : -149;
  for (; parts.significand != 0 && parts.significand < 0x800000u; parts.significand <<= 1)
    --parts.exponent;
  return parts;
}

APART uint32_t float_rounded(uint32_t sign, uint32_t significand, int32_t exponent) {
  if (significand == 0) return sign;
  for (; significand < FLOAT_SIGN; significand <<= 1) --exponent;
  /* The leading bit will add 1 to this, as will a carry out of the rounding. */
  int32_t field = exponent + 157;
  if (field >= 254) return sign | 0x7F800000u;
  if (field < 0) {
    significand = shifted_sticky(significand, (uint32_t)-field);
    field = 0;
  }
  const uint32_t kept = significand >> 8;
  return sign | (((uint32_t)field << 23) + kept + ((significand & 255) + (kept & 1) > 128));
}

APART uint32_t float_of(int32_t n) {
  return float_rounded((uint32_t)n & FLOAT_SIGN, n < 0 ? 0 - (uint32_t)n : (uint32_t)n, 0);
}

APART uint32_t float_add(uint32_t a, uint32_t b) {
  const uint32_t large = a << 1 >= b << 1 ? a : b;
  const float_parts x = float_split(large), y = float_split(large ^ a ^ b);
  if (y.significand == 0) return x.significand == 0 ? a & b : large;
  const uint32_t part = shifted_sticky(y.significand << 6, (uint32_t)(x.exponent - y.exponent));
  const uint32_t total = (x.significand << 6) + ((a ^ b) & FLOAT_SIGN ? 0 - part : part);
  return total == 0 ? 0 : float_rounded(large & FLOAT_SIGN, total, x.exponent - 6);
}

APART uint32_t float_multiply(uint32_t a, uint32_t b) {
  const float_parts x = float_split(a), y = float_split(b);
  const uint64_t product = (uint64_t)x.significand * y.significand;
  return float_rounded((a ^ b) & FLOAT_SIGN, (uint32_t)(product >> 16) | ((product & 0xFFFF) != 0),
                       x.exponent + y.exponent + 16);
}

/* b is not 0. */
APART uint32_t float_divide(uint32_t a, uint32_t b) {
  const float_parts x = float_split(a), y = float_split(b);
  uint32_t rest = x.significand, quotient = 0;
  for (uint32_t bit = 1u << 28; bit > 1; bit >>= 1, rest <<= 1) {
    if (rest >= y.significand) {
      rest -= y.significand;
      quotient |= bit;
    }
  }
  return float_rounded((a ^ b) & FLOAT_SIGN, quotient | (rest != 0), x.exponent - y.exponent - 28);
}

/* An integer that compares as the float does. */
INLINE int32_t float_rank(uint32_t x) {
  return x & FLOAT_SIGN ? -(int32_t)(x ^ FLOAT_SIGN) : (int32_t)x;
}

/* These two differ in the sign of a zero. */
INLINE uint32_t float_relu(uint32_t x, uint32_t low) {
  return float_rank(x) <= float_rank(low) ? low : x;
}

INLINE uint32_t float_at_least(uint32_t x, uint32_t low) {
  return float_rank(x) < float_rank(low) ? low : x;
}

INLINE uint32_t float_at_most(uint32_t x, uint32_t high) {
  return float_rank(x) > float_rank(high) ? high : x;
}

/* The nearest integer; beyond 1024, and for infinity, one that is as far outside any format. */
APART int32_t float_nearest(uint32_t x) {
  const uint32_t shifter = 0x4B400000u; /* 1.5 * 2^23, where floats are 1 apart. */
  if (x << 1 > 0x44800000u << 1) return x & FLOAT_SIGN ? -1024 : 1024;
  return (int32_t)float_add(x, shifter) - (int32_t)shifter;
}
