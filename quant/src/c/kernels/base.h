/* What all kernels share. Codes are unsigned here: they count from their format's lowest. Sums
 * are uint32_t and wrap around; only their final values are read as signed. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Define STEPGRAD_PLAIN_C to do without every extension of C99. The results are the same. */
#if defined(__GNUC__) && !defined(STEPGRAD_PLAIN_C)
#define WITH_EXTENSIONS
#endif

/* A kernel is INLINE and takes a constant description of its layer, so each layer gets a copy with
 * its sizes compiled in. What is APART exists once, and has all registers to itself. */
#if defined(WITH_EXTENSIONS) && defined(__OPTIMIZE__)
#define INLINE static inline __attribute__((always_inline, unused))
#define APART static __attribute__((noinline, unused))
#elif defined(__GNUC__)
#define INLINE static inline __attribute__((unused))
#define APART static __attribute__((unused))
#else
#define INLINE static inline
#define APART static inline
#endif

/* A loop of a few constant turns, and one of any number. Clang unrolls unasked. */
#if defined(WITH_EXTENSIONS) && defined(__OPTIMIZE__) && __GNUC__ >= 8
#define UNROLLED_FOR _Pragma("GCC unroll 32") for
#define BY_EIGHTS_FOR _Pragma("GCC unroll 8") for
#else
#define UNROLLED_FOR for
#define BY_EIGHTS_FOR for
#endif

/* The cores with SMLAD, such as the M4, M7 and M33, and those with only Thumb-1, such as the M0. */
#if defined(WITH_EXTENSIONS) && defined(__ARM_FEATURE_SIMD32) && defined(__thumb2__)
#define WITH_DSP 1
#else
#define WITH_DSP 0
#endif
#if defined(WITH_EXTENSIONS) && defined(__THUMBEL__) && !defined(__thumb2__)
#define THUMB_1
#endif

/* The arena is only ever touched as these and as bytes, whatever type the caller declared. */
#ifdef WITH_EXTENSIONS
typedef uint32_t __attribute__((may_alias)) word;
#else
typedef uint32_t word;
#endif

typedef char int_must_have_32_bits[sizeof(int) >= 4 ? 1 : -1];

INLINE uint32_t smaller(uint32_t a, uint32_t b) { return a < b ? a : b; }
INLINE uint32_t mask_of(uint32_t bits) { return 0xFFFFFFFFu >> (32 - bits); }
INLINE uint32_t rotated(uint32_t v, uint32_t by) { return v >> by | v << ((0 - by) & 31); }

/* Four or two aligned bytes, the first of them lowest. */
#if defined(WITH_EXTENSIONS) && defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
typedef uint16_t __attribute__((may_alias)) half_word;
INLINE uint32_t load_word(const uint8_t* at) { return *(const word*)(const void*)at; }
INLINE void store_word(uint8_t* at, uint32_t v) { *(word*)(void*)at = v; }
INLINE void store_half(uint8_t* at, uint32_t v) { *(half_word*)(void*)at = (uint16_t)v; }
#else
INLINE uint32_t load_word(const uint8_t* at) {
  return at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
}
INLINE void store_half(uint8_t* at, uint32_t v) {
  at[0] = (uint8_t)v;
  at[1] = (uint8_t)(v >> 8);
}
INLINE void store_word(uint8_t* at, uint32_t v) {
  store_half(at, v);
  store_half(at + 2, v >> 16);
}
#endif

/* These keep an Arm compiler from reordering an unrolled loop, for which the registers are too few,
 * and from recomputing a value that it should hold in one. */
#if defined(WITH_EXTENSIONS) && defined(__arm__)
#define IN_ORDER __asm__ volatile("" ::: "memory")
#define KEEP(v) __asm__ volatile("" : "+r"(v))
#else
#define IN_ORDER (void)0
#define KEEP(v) (void)0
#endif

/* Element i of a buffer. Each has a slot of 2, 4 or 8 bits, counted from the lowest bit of the
 * first byte, or a word of its own if it is a sum. */
INLINE uint32_t get(const uint8_t* buffer, uint32_t slot, uint32_t i) {
  if (slot == 32) return ((const word*)(const void*)buffer)[i];
  return (uint32_t)buffer[i / (8 / slot)] >> i * slot % 8 & mask_of(slot);
}

INLINE void put(uint8_t* buffer, uint32_t slot, uint32_t i, uint32_t value) {
  if (slot == 32) {
    ((word*)(void*)buffer)[i] = value;
  } else {
    uint8_t* byte = buffer + i / (8 / slot);
    const uint32_t shift = i * slot % 8;
    *byte = (uint8_t)((*byte & ~(mask_of(slot) << shift)) | value << shift);
  }
}

/* Elements i to i + 3, where i is a multiple of 4, from their slots side by side. */
INLINE void put_four(uint8_t* buffer, uint32_t slot, uint32_t i, uint32_t values) {
  uint8_t* at = buffer + i / 4 * (slot / 2);
  if (slot == 8) store_word(at, values);
  if (slot == 4) store_half(at, values);
  if (slot == 2) *at = (uint8_t)values;
}

/* Which of `count` things belongs to element i, where each serves `run` elements in turn. */
typedef struct {
  uint32_t run, count;
} cycle;

INLINE uint32_t turn_of(cycle c, uint32_t i) { return i / c.run % c.count; }

/* An image in a buffer: where its first element lies, and the distances from there. */
typedef struct {
  uint32_t slot, first, row_pitch, column_pitch, channel_pitch;
} image;

/* How a kernel slides along the rows or the columns. A transposed convolution has `spacing` - 1
 * empty positions between two of its input's. */
typedef struct {
  uint32_t inputs, outputs, taps, stride, dilation, spacing;
  int32_t padding;
} sliding;
