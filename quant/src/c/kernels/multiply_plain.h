/* The inner loops for all cores without SMLAD, one channel at a time. */
#pragma once

#include "patches.h"

#if !WITH_DSP

/* With the halves of the weights swapped, one multiplication leaves the sum of both products in its
 * upper half. A chunk is so short that neither half overflows. */
INLINE void add_nibbles(uint32_t* sums, const word* x, const word* end, const word* w,
                        uint32_t pixels, uint32_t rotation) {
  do {
    UNROLLED_FOR (uint32_t s = 0; s < 4; ++s) {
      const uint32_t weights = rotated(*w++, rotation) & 0x000F000Fu;
      UNROLLED_FOR (uint32_t p = 0; p < pixels; ++p) {
        sums[p] += *x++ * weights;
        KEEP(sums[p]);
      }
      IN_ORDER;
    }
  } while (x != end);
}

INLINE void add_bytes(uint32_t* sums, const word* x, const word* end, const word* w,
                      uint32_t pixels, uint32_t channel) {
  for (; x != end; x += pixels, w += 2) {
    const uint32_t weights = w[channel / 2] >> rotation_of(8, channel);
    UNROLLED_FOR (uint32_t p = 0; p < pixels; ++p)
      sums[p] += (x[p] & 0xFFFF) * (weights & 255) + (x[p] >> 16) * (weights >> 16 & 255);
  }
}

#ifdef THUMB_1

/* The same two loops for four pixels. They fit the eight registers that these cores can multiply in
 * only if the sums stay in the others, which can just be added to, and compilers do not find that.
 */
#define ADD_PRODUCT(sum, code) "muls " code ", r0, " code "\n\tadd " sum ", " code "\n\t"
#define TWO_PIXELS(first, second) \
  "ldmia %[x]!, {r1, r2}\n\t" ADD_PRODUCT(first, "r1") ADD_PRODUCT(second, "r2")
#define NIBBLE_STEP                                                                          \
  "ldmia %[w]!, {r0}\n\trors r0, %[rotation]\n\tands r0, %[mask]\n\t" TWO_PIXELS("r8", "r9") \
      TWO_PIXELS("r10", "r11")
#define PIXEL(sum, at) "ldrh r1, [%[x], #" at "]\n\t" ADD_PRODUCT(sum, "r1")
#define BYTE_TAP(weight, at)                                                                    \
  "ldrb r0, [%[w], #" weight "]\n\t" PIXEL("r8", at) PIXEL("r9", at "+4") PIXEL("r10", at "+8") \
      PIXEL("r11", at "+12")

INLINE void add_for_four(uint32_t* sums, const word* x, const word* to, const word* w,
                         uint32_t slot, uint32_t channel, uint32_t rotation) {
  register uint32_t a __asm__("r8") = 0, b __asm__("r9") = 0, c __asm__("r10") = 0,
                      d __asm__("r11") = 0;
  register const word* end __asm__("r12") = to;
  if (slot == 4) {
    __asm__(".syntax unified\n1:\t" NIBBLE_STEP NIBBLE_STEP NIBBLE_STEP NIBBLE_STEP
            "cmp %[x], r12\n\tbne 1b"
            : [x] "+&l"(x), [w] "+&l"(w), "+r"(a), "+r"(b), "+r"(c), "+r"(d)
            : [rotation] "l"(rotation), [mask] "l"(0x000F000Fu), "r"(end)
            : "r0", "r1", "r2", "cc", "memory");
  } else {
    const uint8_t* bytes = (const uint8_t*)w + channel / 2 * 4 + channel % 2;
    __asm__(".syntax unified\n1:\t" BYTE_TAP("0", "0") BYTE_TAP("2", "2") BYTE_TAP("8", "16")
                BYTE_TAP("10", "18") "adds %[w], #16\n\tadds %[x], #32\n\tcmp %[x], r12\n\tbne 1b"
            : [x] "+&l"(x), [w] "+&l"(bytes), "+r"(a), "+r"(b), "+r"(c), "+r"(d)
            : "r"(end)
            : "r0", "r1", "cc", "memory");
  }
  sums[0] = a;
  sums[1] = b;
  sums[2] = c;
  sums[3] = d;
}

#endif

INLINE void add_channel(uint32_t* sums, const word* x, const word* end, const word* w,
                        uint32_t pixels, uint32_t slot, uint32_t channel) {
  const uint32_t rotation = rotation_of(4, channel) ^ 16;
#ifdef THUMB_1
  if (pixels == 4) {
    add_for_four(sums, x, end, w, slot, channel, rotation);
    return;
  }
#endif
  if (slot == 4) {
    add_nibbles(sums, x, end, w, pixels, rotation);
  } else {
    add_bytes(sums, x, end, w, pixels, channel);
  }
}

INLINE void multiply(const patches* all, const word* w, tile* to, uint32_t pixels, uint32_t slot) {
  const tile* from = &all->start;
  for (const word* x = all->codes; x != all->end; from = to) {
    const word* end = slot == 4 ? end_of_chunk(all, x) : all->end;
    for (uint32_t c = 0; c < 4; ++c) {
      uint32_t sums[4] = {0, 0, 0, 0};
      add_channel(sums, x, end, w, pixels, slot, c);
      UNROLLED_FOR (uint32_t p = 0; p < pixels; ++p)
        to->at[p][c] = from->at[p][c] + (slot == 4 ? sums[p] >> 16 : sums[p]);
    }
    w += (uint32_t)(end - x) / pixels;
    x = end;
  }
}

#endif
