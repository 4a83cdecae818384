/* The inner loops for cores with SMLAD. What a loop needs only at its end is volatile, which leaves
 * the registers to the sums. */
#pragma once

#include "patches.h"

#if WITH_DSP

/* Adds the next step of each pixel to its two sums. SMLAD is two products of signed halves. */
INLINE const word* add_step(uint32_t (*sums)[2], const word* x, uint32_t pixels, uint32_t first,
                            uint32_t second) {
  UNROLLED_FOR (uint32_t p = 0; p < pixels; ++p) {
    const uint32_t codes = *x++;
    KEEP(x);
    __asm__ volatile("smlad %0, %1, %2, %0" : "+r"(sums[p][0]) : "r"(codes), "r"(first));
    __asm__ volatile("smlad %0, %1, %2, %0" : "+r"(sums[p][1]) : "r"(codes), "r"(second));
    IN_ORDER;
  }
  return x;
}

/* Two products an instruction, for the two channels from `channel` on. */
INLINE void multiply_two(const patches* all, const word* w, tile* to, uint32_t pixels,
                         uint32_t slot, uint32_t channel) {
  const word* x = all->codes;
  const word* volatile end = all->end;
  tile* volatile out = to;
  uint32_t sums[4][2];
  UNROLLED_FOR (uint32_t i = 0; i < 2 * pixels; ++i)
    sums[i / 2][i % 2] = all->start.at[i / 2][channel + i % 2];
  do {
    UNROLLED_FOR (uint32_t s = 0; s < steps_per_turn(slot); ++s) {
      const uint32_t v = w[s * slot / 4 + (slot == 8 ? channel / 2 : 0)],
                     mask = mask_of(slot) * 0x10001u;
      uint32_t second = rotated(v, rotation_of(slot, channel + 1)) & mask;
      if (slot == 8) __asm__("uxtb16 %0, %1, ror #8" : "=r"(second) : "r"(v));
      x = add_step(sums, x, pixels, rotated(v, rotation_of(slot, channel)) & mask, second);
    }
    w += 4;
    KEEP(w);
  } while (x != end);
  to = out;
  UNROLLED_FOR (uint32_t i = 0; i < 2 * pixels; ++i)
    to->at[i / 2][channel + i % 2] = sums[i / 2][i % 2];
}

INLINE void multiply(const patches* given, const word* weights, tile* to, uint32_t pixels,
                     uint32_t slot) {
  const patches* volatile all = given;
  const word* volatile w = weights;
  tile* volatile out = to;
  multiply_two(given, weights, to, pixels, slot, 0);
  multiply_two(all, w, out, pixels, slot, 2);
}

/* Four products an instruction. A half holds an even channel's weight in its lowest four bits and
 * the next one's, less 8, in its highest, so a register gets both sums, 12 bits apart. The lower
 * one may borrow and carry on the way; with its seed it is proved to end within its 12 bits. */
INLINE void multiply_in_lanes(const patches* given, const word* w, tile* to, uint32_t pixels) {
  const word* volatile last = given->end;
  const tile* volatile so_far = &given->start;
  tile* volatile out = to;
  const word* volatile seeds = given->seeds;
  const word* x = given->codes;
  do {
    const word* seed = seeds;
    const word* volatile end = x + *seed++;
    uint32_t sums[4][2], mask = 0xF00FF00Fu;
    UNROLLED_FOR (uint32_t p = 0; p < pixels; ++p) sums[p][0] = sums[p][1] = *seed++;
    seeds = seed;
    KEEP(mask);
    do {
      UNROLLED_FOR (uint32_t s = 0; s < 4; ++s) {
        const uint32_t v = *w++ ^ 0x80808080u;
        KEEP(w);
        x = add_step(sums, x, pixels, v & mask, rotated(v, 8) & mask);
      }
    } while (x != end);
    const tile* from = so_far;
    so_far = to = out;
    UNROLLED_FOR (uint32_t i = 0; i < 2 * pixels; ++i) {
      const uint32_t p = i / 2, c = i % 2 * 2, lanes = sums[p][i % 2];
      const uint32_t even = from->at[p][c], odd = from->at[p][c + 1];
      to->at[p][c] = even + (lanes & 0xFFF);
      to->at[p][c + 1] = odd + (uint32_t)((int32_t)lanes >> 12);
      IN_ORDER;
    }
  } while (x != last);
}

#endif
