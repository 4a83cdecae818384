/* What the inner loops of a product multiply: four channels' weights by the patches of four pixels,
 * or of one.
 *
 * A patch is the codes under the kernel. A step is two of its taps, in the halves of a word, and
 * the pixels' words take turns. Weights are unsigned, in slots of 4 or 8 bits, so a step of four
 * channels is one word of them or two. A turn of a loop takes four words. */
#pragma once

#include "base.h"

typedef struct {
  uint32_t at[4][4]; /* By pixel and channel. */
} tile;

typedef struct {
  tile start; /* What the sums start from. */
  const word* codes;
  const word* end;
  /* Sums that share a register are taken out of it after each chunk of the steps. */
  uint32_t chunk;    /* Its words, without lanes. */
  const word* seeds; /* With them, for each chunk: its words, and each pixel's first sum. */
} patches;

INLINE uint32_t steps_per_turn(uint32_t slot) { return 16 / slot; }

INLINE const word* end_of_chunk(const patches* all, const word* x) {
  return (uint32_t)(all->end - x) > all->chunk ? x + all->chunk : all->end;
}

/* How far a word of weights is rotated to bring a channel's two taps to the foot of its halves: by
 * 0, 12, 8 and 20 for nibbles, and by 0 and 8 for the two channels in a word of bytes. */
INLINE uint32_t rotation_of(uint32_t slot, uint32_t channel) {
  return (slot == 4 ? 0x14080C00u : 0x08000800u) >> 8 * channel & 31;
}
