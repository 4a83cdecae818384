/* A convolution or linear layer. For four pixels at a time it unpacks the codes under the kernel,
 * multiplies them by four channels at a time, and writes those channels' codes. Results are
 * channels-last, and may overwrite the part of the input that is no longer needed. */
#pragma once

#include "gather.h"
#include "multiply.h"
#include "requantize.h"

/* With the bias, an even channel's sum over these steps is from 0 to 4095. */
typedef struct {
  uint16_t steps, bias;
} lane_chunk;

typedef struct {
  patch_shape patch;
  uint32_t groups, outputs;    /* The output channels of one group. */
  uint32_t highest;            /* The input's highest code. */
  uint32_t pools;              /* Whether the four pixels are a window of max pooling. */
  uint32_t bits, slot;         /* Of a weight in flash, and as it is multiplied. */
  const lane_chunk* chunks;    /* For multiply_in_lanes; null if the sums do not suit it. */
  const uint32_t* weights;     /* A weight is its level + 2^(bits - 1). */
  const int16_t* weight_zeros; /* By channel, or null: the level that stands for 0. */
  const int32_t* offsets;      /* By channel, or null: what the input's zero adds to a sum. */
  uint32_t output_slot;        /* With 32 it writes the bare sums, channel after channel. */
  const requantizer* requantize;
} product;

INLINE int is_in_lanes(const product* p) { return WITH_DSP && p->chunks; }

/* The codes of so many steps still add up within the halves of a word. */
#define MOST_CHUNK 128

/* Without lanes, the steps whose products with nibbles do. */
INLINE uint32_t chunk_of(const product* p) {
  if (p->slot == 8) return MOST_CHUNK;
  return smaller(MOST_CHUNK, 0xFFFF / (2 * p->highest * mask_of(p->bits)) / 4 * 4);
}

/* The offset of the weights adds the same multiple of a patch's total to every channel's sum. This
 * finds the totals, and the start of the sums, which takes that back beforehand. */
INLINE void start_sums(const product* p, patches* all, word* seeds, uint32_t* totals) {
  const uint32_t pixels = p->patch.pixels, offset = 1u << (p->bits - 1);
  UNROLLED_FOR (uint32_t i = 0; i < pixels; ++i) totals[i] = 0;
  const word* x = all->codes;
  const lane_chunk* chunk = p->chunks;
  uint32_t biases = 0;
  do {
    const word* end =
        is_in_lanes(p) ? x + (*seeds++ = chunk->steps * pixels) : end_of_chunk(all, x);
    uint32_t halves[4] = {0, 0, 0, 0};
    do {
      UNROLLED_FOR (uint32_t s = 0; s < steps_per_turn(p->slot); ++s, x += pixels) {
        UNROLLED_FOR (uint32_t i = 0; i < pixels; ++i) halves[i] += x[i];
        UNROLLED_FOR (uint32_t i = 0; i < pixels; ++i) KEEP(halves[i]);
      }
    } while (x != end);
    UNROLLED_FOR (uint32_t i = 0; i < pixels; ++i) {
      const uint32_t total = (halves[i] & 0xFFFF) + (halves[i] >> 16);
      if (is_in_lanes(p)) *seeds++ = chunk->bias - offset * total;
      totals[i] += total;
    }
    if (is_in_lanes(p)) biases += chunk++->bias;
  } while (x != all->end);

  for (uint32_t i = 0; i < pixels; ++i) {
    uint32_t* start = all->start.at[i];
    const uint32_t plain = 0 - offset * totals[i];
    start[0] = start[2] = is_in_lanes(p) ? 0 - biases : plain;
    start[1] = start[3] = is_in_lanes(p) ? plain + 8 * totals[i] : plain;
  }
}

/* Weights narrower than their slots: `bits` words in flash hold `slot` words' worth. The first
 * `bits` of those lie as they are, and the others are spread, bit by bit, over the unused bits. */
INLINE const uint32_t* widen(const product* p, const uint32_t* from, uint32_t steps, word* to) {
  const uint32_t ones = 0xFFFFFFFFu / mask_of(p->slot);
  for (const word* end = to + steps / 4 * p->slot; to != end; to += p->slot, from += p->bits) {
    uint32_t spread[3] = {0, 0, 0};
    UNROLLED_FOR (uint32_t i = 0; i < p->bits; ++i) {
      const uint32_t v = from[i];
      to[i] = v & ones * mask_of(p->bits);
      UNROLLED_FOR (uint32_t j = 0; j < p->slot - p->bits; ++j)
        spread[j] |= v >> (p->bits + j - i) & ones << i;
    }
    UNROLLED_FOR (uint32_t j = 0; j < p->slot - p->bits; ++j) to[p->bits + j] = spread[j];
  }
  return from;
}

/* Such weights are widened and multiplied chunk by chunk, which keeps their buffer small. */
INLINE void multiply_narrow(const product* p, patches* part, const uint32_t* weights,
                            word* widened) {
  const uint32_t pixels = p->patch.pixels;
  for (const word* end = part->end; part->codes != end; part->codes = part->end) {
    part->end = end;
    part->end = is_in_lanes(p) ? part->codes + *part->seeds : end_of_chunk(part, part->codes);
    weights = widen(p, weights, (uint32_t)(part->end - part->codes) / pixels, widened);
    multiply_shared(part, widened, &part->start, pixels, p->slot, is_in_lanes(p));
    if (is_in_lanes(p)) part->seeds += 1 + pixels;
  }
}

INLINE uint32_t out_width(const product* p) { return p->patch.columns.outputs >> p->pools; }
INLINE uint32_t out_pixels(const product* p) {
  return (p->patch.rows.outputs >> p->pools) * out_width(p);
}
/* The results that come of the pixels of one pass. */
INLINE uint32_t results_of(const product* p) { return p->pools ? 1 : p->patch.pixels; }
/* Numbers by channel are padded to four in each group. */
INLINE uint32_t padded_outputs(const product* p) { return (p->outputs + 3) / 4 * 4; }

INLINE uint32_t true_sum(const product* p, uint32_t sum, uint32_t total, uint32_t entry) {
  if (p->offsets) sum -= (uint32_t)p->offsets[entry];
  return p->weight_zeros ? sum - (uint32_t)p->weight_zeros[entry] * total : sum;
}

/* Gives each result the codes of four channels, side by side. */
INLINE void requantize_tile(const product* p, const tile* sums, const uint32_t* totals,
                            uint32_t entry, uint32_t* codes) {
  UNROLLED_FOR (uint32_t i = 0; i < results_of(p); ++i) codes[i] = 0;
  for (uint32_t c = 4; c-- > 0;) {
    const line l = p->requantize->lines[entry + c];
    uint32_t sum[4] = {0, 0, 0, 0};
    UNROLLED_FOR (uint32_t i = 0; i < p->patch.pixels; ++i)
      sum[i] = true_sum(p, sums->at[i][c], totals[i], entry + c);
    if (p->pools) {
      /* Where the line falls, the least sum has the greatest code. */
      int32_t best = (int32_t)sum[0];
      if (l.slope < 0) {
        UNROLLED_FOR (uint32_t i = 1; i < 4; ++i)
          best = (int32_t)sum[i] < best ? (int32_t)sum[i] : best;
      } else {
        UNROLLED_FOR (uint32_t i = 1; i < 4; ++i)
          best = (int32_t)sum[i] > best ? (int32_t)sum[i] : best;
      }
      sum[0] = (uint32_t)best;
    }
    UNROLLED_FOR (uint32_t i = 0; i < results_of(p); ++i)
      codes[i] = codes[i] << p->output_slot | product_code(p->requantize, entry + c, l, sum[i]);
  }
}

/* Writes the channels from `c` on of a group, for the results from `pixel` on. */
INLINE void write_tile(const product* p, const tile* sums, const uint32_t* totals, uint32_t group,
                       uint32_t c, uint32_t pixel, uint8_t* out) {
  const uint32_t entry = group * padded_outputs(p) + c, channel = group * p->outputs + c;
  const uint32_t count = p->outputs % 4 == 0 ? 4 : smaller(4, p->outputs - c);
  const uint32_t left = out_pixels(p) % results_of(p) == 0 ? 4 : out_pixels(p) - pixel;
  if (p->output_slot == 32) {
    for (uint32_t k = 0; k < count; ++k) {
      for (uint32_t i = 0; i < smaller(p->patch.pixels, left); ++i) {
        put(out, 32, (channel + k) * out_pixels(p) + pixel + i,
            true_sum(p, sums->at[i][k], totals[i], entry + k));
      }
    }
    return;
  }
  uint32_t codes[4];
  requantize_tile(p, sums, totals, entry, codes);
  const uint32_t slot = p->output_slot, pitch = p->groups * p->outputs,
                 first = pixel * pitch + channel;
  UNROLLED_FOR (uint32_t i = 0; i < results_of(p); ++i) {
    if (i >= left) break;
    if (p->outputs % 4 == 0) {
      put_four(out + first / (8 / slot), slot, i * pitch, codes[i]);
    } else {
      for (uint32_t k = 0; k < count; ++k)
        put(out, slot, first + i * pitch + k, codes[i] >> k * slot & mask_of(slot));
    }
  }
}

/* The scratch holds the patches, the widened weights if there are any, and the seeds. */
INLINE void run_product(const product* p, const uint8_t* in, uint8_t* out, word* scratch) {
  word* widened = scratch + p->patch.steps * p->patch.pixels;
  word* seeds =
      widened + (p->bits < p->slot ? smaller(p->patch.steps, MOST_CHUNK) / 4 * p->slot : 0);
  patches all;
  all.codes = scratch;
  all.end = widened;
  all.chunk = chunk_of(p) * p->patch.pixels;
  all.seeds = seeds;
  for (uint32_t pixel = 0; pixel < out_pixels(p); pixel += results_of(p)) {
    const uint32_t* weights = p->weights;
    for (uint32_t group = 0; group < p->groups; ++group) {
      for (uint32_t i = 0; i < p->patch.pixels; ++i) {
        const uint32_t at = p->pools ? pixel : smaller(pixel + i, out_pixels(p) - 1);
        const uint32_t y = at / out_width(p), x = at % out_width(p);
        gather(&p->patch, in, group, p->pools ? 2 * y + i / 2 : y, p->pools ? 2 * x + i % 2 : x,
               scratch + i);
      }
      uint32_t totals[4];
      start_sums(p, &all, seeds, totals);
      for (uint32_t c = 0; c < p->outputs; c += 4, weights += p->patch.steps * p->bits / 4) {
        patches result; /* Its start becomes the sums. */
        if (p->bits < p->slot) {
          result = all;
          multiply_narrow(p, &result, weights, widened);
        } else {
          multiply_shared(&all, weights, &result.start, p->patch.pixels, p->slot, is_in_lanes(p));
        }
        write_tile(p, &result.start, totals, group, c, pixel, out);
      }
    }
  }
}
