/* The inner loops of a product: four channels' weights times the patches of four pixels, or of one.
 *
 * A patch is the codes under the kernel. A step is two of its taps, in the halves of a word, and
 * the pixels' words take turns. Weights are unsigned, in slots of 4 or 8 bits, so a step of four
 * channels is one word of them or two. A turn of a loop takes four words. */
#pragma once

#include "base.h"

#if defined(WITH_EXTENSIONS) && defined(__ARM_FEATURE_SIMD32) && defined(__thumb2__)
#define WITH_DSP 1
#else
#define WITH_DSP 0
#endif

/* These keep a compiler from reordering an unrolled loop, for which the registers are too few. */
#if defined(WITH_EXTENSIONS) && defined(__arm__)
#define IN_ORDER __asm__ volatile("" ::: "memory")
#define KEEP(v) __asm__ volatile("" : "+r"(v))
#else
#define IN_ORDER (void)0
#define KEEP(v) (void)0
#endif

typedef struct {
  uint32_t at[4][4]; /* By channel and pixel. */
} tile;

typedef struct {
  const word* codes;
  const word* end;
  uint32_t chunk;    /* The steps after which sums that share a register are taken out of it. */
  const word* seeds; /* For lanes: what each pixel's registers start from, chunk by chunk. */
} patches;

INLINE uint32_t steps_per_turn(uint32_t slot) { return 16 / slot; }

INLINE const word* end_of_chunk(const patches* all, const word* x, uint32_t pixels) {
  return x + smaller(all->chunk * pixels, (uint32_t)(all->end - x));
}

/* How far a word of weights is rotated to bring a channel's two taps to the foot of its halves. */
INLINE uint32_t rotation_of(uint32_t slot, uint32_t channel) {
  return slot == 4 ? channel % 2 * 12 + channel / 2 * 8 : channel % 2 * 8;
}

#if WITH_DSP

/* Adds one step of each pixel to two rows of sums. SMLAD is two products of signed halves. */
INLINE void add_step(uint32_t (*sums)[4], const word* x, uint32_t pixels, uint32_t first,
                     uint32_t second) {
  UNROLLED for (uint32_t p = 0; p < pixels; ++p) {
    const uint32_t codes = x[p];
    __asm__ volatile("smlad %0, %1, %2, %0" : "+r"(sums[0][p]) : "r"(codes), "r"(first));
    __asm__ volatile("smlad %0, %1, %2, %0" : "+r"(sums[1][p]) : "r"(codes), "r"(second));
    IN_ORDER;
  }
}

/* Two products an instruction, for two channels at a time. */
INLINE void multiply_two(const patches* all, const word* w, uint32_t (*out)[4], uint32_t pixels,
                         uint32_t slot, uint32_t channel) {
  const word* x = all->codes;
  const word* volatile end = all->end;
  uint32_t(*volatile rows)[4] = out;
  uint32_t sums[2][4];
  UNROLLED for (uint32_t i = 0; i < 2 * pixels; ++i) sums[i / pixels][i % pixels] =
      out[i / pixels][i % pixels];
  do {
    UNROLLED for (uint32_t s = 0; s < steps_per_turn(slot); ++s) {
      const uint32_t v = w[s * slot / 4], mask = mask_of(slot) * 0x10001u;
      uint32_t first = rotated(v, rotation_of(slot, channel)) & mask;
      uint32_t second = rotated(v, rotation_of(slot, channel + 1)) & mask;
      if (slot == 8) __asm__("uxtb16 %0, %1, ror 8" : "=r"(second) : "r"(v));
      add_step(sums, x + s * pixels, pixels, first, second);
    }
    x += steps_per_turn(slot) * pixels;
    w += 4;
    KEEP(x);
    KEEP(w);
  } while (x != end);
  out = rows;
  UNROLLED for (uint32_t i = 0; i < 2 * pixels; ++i) out[i / pixels][i % pixels] =
      sums[i / pixels][i % pixels];
}

INLINE void multiply(const patches* all, const word* w, tile* out, uint32_t pixels, uint32_t slot) {
  if (slot == 4) {
    multiply_two(all, w, out->at, pixels, slot, 0);
    multiply_two(all, w, out->at + 2, pixels, slot, 2);
  } else {
    for (volatile uint32_t half = 0; half < 2; half = half + 1)
      multiply_two(all, w + half, out->at + 2 * half, pixels, slot, 0);
  }
}

/* Four products an instruction. A half holds an even channel's weight in its lowest four bits and
 * the next one's, less 8, in its highest, so a register gets both sums, 12 bits apart. The lower
 * one may borrow and carry on the way; with its seed it is proved to end within its 12 bits. */
INLINE void multiply_in_lanes(const patches* given, const word* w, tile* to, uint32_t pixels) {
  const patches* volatile all = given;
  tile* volatile out = to;
  const word* volatile seeds = given->seeds;
  const word* x = given->codes;
  uint32_t mask = 0xF00FF00Fu;
  KEEP(mask);
  do {
    const word* volatile end = end_of_chunk(all, x, pixels);
    const word* seed = seeds;
    uint32_t sums[2][4];
    UNROLLED for (uint32_t p = 0; p < pixels; ++p) sums[0][p] = sums[1][p] = seed[p];
    seeds = seed + pixels;
    do {
      UNROLLED for (uint32_t s = 0; s < 4; ++s) {
        const uint32_t v = w[s] ^ 0x80808080u;
        add_step(sums, x + s * pixels, pixels, v & mask, rotated(v, 8) & mask);
      }
      x += 4 * pixels;
      w += 4;
      KEEP(x);
      KEEP(w);
    } while (x != end);
    tile* t = out;
    UNROLLED for (uint32_t i = 0; i < 2 * pixels; ++i) {
      const uint32_t pair = i / pixels, p = i % pixels;
      t->at[2 * pair][p] += sums[pair][p] & 0xFFF;
      t->at[2 * pair + 1][p] += (uint32_t)((int32_t)sums[pair][p] >> 12);
      IN_ORDER;
    }
  } while (x != all->end);
}

#else

INLINE uint32_t multiply_add(uint32_t sum, uint32_t code, uint32_t weight) {
#if defined(WITH_EXTENSIONS) && defined(__ARM_ARCH_ISA_THUMB) && __ARM_ARCH_ISA_THUMB == 1
  /* An addition is all that these cores can do with their upper registers, so sums live there. */
  __asm__ volatile(".syntax unified\n\tmuls %1, %2\n\tadd %0, %1"
                   : "+r"(sum), "+l"(code)
                   : "l"(weight)
                   : "cc");
#else
  sum += code * weight;
  KEEP(sum);
#endif
  return sum;
}

/* With slots of 4 bits, the weights' halves are swapped, and one multiplication leaves both
 * products added up in its upper half. A chunk is so short that neither half overflows. */
INLINE void multiply_one(const patches* all, const word* w, uint32_t* out, uint32_t pixels,
                         uint32_t slot, uint32_t channel) {
  const uint32_t rotation = (rotation_of(slot, channel) + (slot == 4 ? 16 : 0)) % 32;
  const word* x = all->codes;
  do {
    const word* end = slot == 4 ? end_of_chunk(all, x, pixels) : all->end;
    uint32_t sums[4] = {0, 0, 0, 0};
    do {
      UNROLLED for (uint32_t s = 0; s < steps_per_turn(slot); ++s) {
        const uint32_t v = slot == 4 ? rotated(w[s], rotation) & 0x000F000Fu : w[2 * s] >> rotation;
        const uint32_t first = v & 255, second = v >> 16 & 255;
        UNROLLED for (uint32_t p = 0; p < pixels; ++p) {
          const uint32_t codes = x[s * pixels + p];
          sums[p] = slot == 4 ? multiply_add(sums[p], codes, v)
                              : multiply_add(multiply_add(sums[p], codes >> 16, second),
                                             codes & 0xFFFF, first);
          IN_ORDER;
        }
      }
      x += steps_per_turn(slot) * pixels;
      w += 4;
      KEEP(x);
      KEEP(w);
    } while (x != end);
    UNROLLED for (uint32_t p = 0; p < pixels; ++p) out[p] += slot == 4 ? sums[p] >> 16 : sums[p];
  } while (x != all->end);
}

INLINE void multiply(const patches* all, const word* w, tile* out, uint32_t pixels, uint32_t slot) {
  for (uint32_t c = 0; c < 4; ++c)
    multiply_one(all, w + (slot == 8 ? c / 2 : 0), out->at[c], pixels, slot, c);
}

#endif

/* The variants that layers share. Each adds to the sums that it finds. */
APART void multiply_4_by_nibbles(const patches* x, const word* w, tile* t) { multiply(x, w, t, 4, 4); }
APART void multiply_1_by_nibbles(const patches* x, const word* w, tile* t) { multiply(x, w, t, 1, 4); }
APART void multiply_4_by_bytes(const patches* x, const word* w, tile* t) { multiply(x, w, t, 4, 8); }
APART void multiply_1_by_bytes(const patches* x, const word* w, tile* t) { multiply(x, w, t, 1, 8); }
#if WITH_DSP
APART void multiply_4_in_lanes(const patches* x, const word* w, tile* t) { multiply_in_lanes(x, w, t, 4); }
APART void multiply_1_in_lanes(const patches* x, const word* w, tile* t) { multiply_in_lanes(x, w, t, 1); }
#endif

INLINE void multiply_shared(const patches* x, const word* w, tile* t, uint32_t pixels, uint32_t slot,
                            int in_lanes) {
#if WITH_DSP
  if (in_lanes) {
    (pixels == 4 ? multiply_4_in_lanes : multiply_1_in_lanes)(x, w, t);
    return;
  }
#endif
  (void)in_lanes;
  if (slot == 4) {
    (pixels == 4 ? multiply_4_by_nibbles : multiply_1_by_nibbles)(x, w, t);
  } else {
    (pixels == 4 ? multiply_4_by_bytes : multiply_1_by_bytes)(x, w, t);
  }
}
