/* A convolution or linear layer. For four pixels at a time it unpacks the codes under the kernel,
 * multiplies them by four channels at a time, and writes those channels' codes. Results are
 * channels-last, and may overwrite the part of the input that is no longer needed. */
#pragma once

#include "multiply.h"
#include "requantize.h"

typedef struct {
  image input;
  sliding rows, columns;
  uint32_t groups, inputs, outputs; /* The channels of one group. */
  uint32_t zero, highest;           /* The input's codes for 0 and for the most. */
  uint32_t by_words;                /* Whether a pixel's inputs are whole, aligned words. */
  uint32_t pixels, pools;           /* 4 or 1 at a time; whether they are a window of max pooling. */
  uint32_t steps;
  uint32_t bits, slot;            /* Of a weight in flash, and as it is multiplied. */
  uint32_t lane_chunk, lane_bias; /* For multiply_in_lanes; no chunk if the sums do not suit it. */
  const uint32_t* weights;        /* A weight is its level + 2^(bits - 1). */
  const int16_t* weight_zeros;    /* By channel, or null: the level that stands for 0. */
  const int32_t* offsets;         /* By channel, or null: what the input's zero adds to a sum. */
  uint32_t output_slot;           /* With 32 it writes the bare sums, channel after channel. */
  const requantizer* requantize;
} product;

/* The input position under a tap; it is `inputs` or more if there is none. */
INLINE uint32_t position_of(const sliding* s, uint32_t output, uint32_t tap) {
  const uint32_t at = output * s->stride + tap * s->dilation - (uint32_t)s->padding;
  return at % s->spacing == 0 ? at / s->spacing : s->inputs;
}

/* A word of codes becomes steps by masks alone: its halves stay together, so the first tap pairs
 * with the middle one. The weights are stored in the same order. */
INLINE word* unpack_words(const product* p, const uint8_t* from, int inside, word* to) {
  const uint32_t slot = p->input.slot, steps = 16 / slot;
  const word* end = to + p->inputs / 2 * p->pixels;
  if (!inside) {
    for (; to != end; to += p->pixels) *to = p->zero * 0x10001u;
    return to;
  }
  for (; to != end; to += steps * p->pixels, from += 4) {
    const uint32_t v = load_word(from);
    UNROLLED for (uint32_t s = 0; s < steps; ++s) to[s * p->pixels] =
        v >> s * slot & mask_of(slot) * 0x10001u;
  }
  return to;
}

INLINE void gather(const product* p, const uint8_t* in, uint32_t group, uint32_t y, uint32_t x,
                   word* patch) {
  const image* from = &p->input;
  const word* end = patch + p->steps * p->pixels;
  uint32_t waiting = 0; /* A step's first tap, marked by a bit above it. */
  for (uint32_t i = 0; i < p->rows.taps; ++i) {
    const uint32_t row = position_of(&p->rows, y, i);
    for (uint32_t j = 0; j < p->columns.taps; ++j) {
      const uint32_t column = position_of(&p->columns, x, j);
      const int inside = row < p->rows.inputs && column < p->columns.inputs;
      const uint32_t at = from->first + row * from->row_pitch + column * from->column_pitch +
                          group * p->inputs * from->channel_pitch;
      if (p->by_words) {
        patch = unpack_words(p, inside ? in + at / (8 / from->slot) : in, inside, patch);
        continue;
      }
      for (uint32_t c = 0; c < p->inputs; ++c) {
        const uint32_t code = inside ? get(in, from->slot, at + c * from->channel_pitch) : p->zero;
        if (waiting) {
          *patch = (waiting & 0xFFFF) | code << 16;
          patch += p->pixels;
        }
        waiting = waiting ? 0 : code | 0x10000;
      }
    }
  }
  for (; patch != end; patch += p->pixels, waiting = 0) *patch = waiting & 0xFFFF;
}

INLINE int is_in_lanes(const product* p) { return WITH_DSP && p->lane_chunk > 0; }

/* The codes of up to 128 steps add up within the halves of a word. */
INLINE uint32_t chunk_of(const product* p) {
  if (is_in_lanes(p)) return p->lane_chunk;
  return smaller(128, p->slot == 4 ? 0xFFFF / (2 * p->highest * mask_of(p->bits)) / 4 * 4 : 128);
}

/* The offset of the weights adds the same multiple of a patch's total to every channel's sum. This
 * finds the totals, and `start`, the sums that take that back beforehand. */
INLINE void offset_sums(const product* p, const patches* all, word* seeds, uint32_t* totals,
                        tile* start) {
  const uint32_t offset = 1u << (p->bits - 1), chunks = (p->steps - 1) / all->chunk + 1;
  UNROLLED for (uint32_t i = 0; i < p->pixels; ++i) totals[i] = 0;
  for (const word* x = all->codes; x != all->end;) {
    uint32_t halves[4] = {0, 0, 0, 0};
    for (const word* end = end_of_chunk(all, x, p->pixels); x != end; x += 2 * p->pixels) {
      UNROLLED for (uint32_t i = 0; i < p->pixels; ++i) halves[i] += x[i] + x[p->pixels + i];
    }
    UNROLLED for (uint32_t i = 0; i < p->pixels; ++i) {
      const uint32_t total = (halves[i] & 0xFFFF) + (halves[i] >> 16);
      if (is_in_lanes(p)) *seeds++ = p->lane_bias - offset * total;
      totals[i] += total;
    }
  }
  for (uint32_t i = 0; i < p->pixels; ++i) {
    const uint32_t plain = 0 - offset * totals[i];
    start->at[0][i] = start->at[2][i] = is_in_lanes(p) ? 0 - chunks * p->lane_bias : plain;
    start->at[1][i] = start->at[3][i] = is_in_lanes(p) ? plain + 8 * totals[i] : plain;
  }
}

/* Weights narrower than their slots: `bits` words in flash hold `slot` words' worth. The first
 * `bits` of those lie as they are, and the others are spread, bit by bit, over the unused bits. */
INLINE void widen(const product* p, const uint32_t* from, word* to) {
  const uint32_t ones = 0xFFFFFFFFu / mask_of(p->slot);
  for (const word* end = to + p->steps / 4 * p->slot; to != end; to += p->slot, from += p->bits) {
    uint32_t spread[3] = {0, 0, 0};
    UNROLLED for (uint32_t i = 0; i < p->bits; ++i) {
      const uint32_t v = from[i];
      to[i] = v & ones * mask_of(p->bits);
      UNROLLED for (uint32_t j = 0; j < p->slot - p->bits; ++j) spread[j] |=
          v >> (p->bits + j - i) & ones << i;
    }
    UNROLLED for (uint32_t j = 0; j < p->slot - p->bits; ++j) to[p->bits + j] = spread[j];
  }
}

INLINE uint32_t out_width(const product* p) { return p->columns.outputs >> p->pools; }
INLINE uint32_t out_pixels(const product* p) { return (p->rows.outputs >> p->pools) * out_width(p); }
/* The results that come of the pixels of one pass. */
INLINE uint32_t results_of(const product* p) { return p->pools ? 1 : p->pixels; }
/* Numbers by channel are padded to four in each group. */
INLINE uint32_t padded_outputs(const product* p) { return (p->outputs + 3) / 4 * 4; }

INLINE uint32_t true_sum(const product* p, uint32_t sum, uint32_t total, uint32_t entry) {
  if (p->offsets) sum -= (uint32_t)p->offsets[entry];
  return p->weight_zeros ? sum - (uint32_t)p->weight_zeros[entry] * total : sum;
}

/* Gives each result the codes of four channels, side by side. */
INLINE void requantize_tile(const product* p, const tile* sums, const uint32_t* totals,
                            uint32_t entry, uint32_t* codes) {
  UNROLLED for (uint32_t i = 0; i < results_of(p); ++i) codes[i] = 0;
  for (uint32_t c = 4; c-- > 0;) {
    const line l = p->requantize->lines[entry + c];
    uint32_t sum[4] = {0, 0, 0, 0};
    UNROLLED for (uint32_t i = 0; i < p->pixels; ++i) sum[i] =
        true_sum(p, sums->at[c][i], totals[i], entry + c);
    if (p->pools) {
      /* Where the line falls, the least sum has the greatest code. */
      const uint32_t flip = l.slope < 0 ? 0xFFFFFFFFu : 0;
      int32_t best = (int32_t)(sum[0] ^ flip);
      UNROLLED for (uint32_t i = 1; i < 4; ++i) {
        if ((int32_t)(sum[i] ^ flip) > best) best = (int32_t)(sum[i] ^ flip);
      }
      sum[0] = (uint32_t)best ^ flip;
    }
    UNROLLED for (uint32_t i = 0; i < results_of(p); ++i) codes[i] =
        codes[i] << p->output_slot | product_code(p->requantize, entry + c, l, sum[i]);
  }
}

INLINE void put_four(const product* p, uint8_t* out, uint32_t at, uint32_t count, uint32_t codes) {
  const uint32_t slot = p->output_slot;
  if (p->outputs % 4 != 0) {
    for (uint32_t c = 0; c < count; ++c) put(out, slot, at + c, codes >> c * slot & mask_of(slot));
  } else if (slot == 8) {
    store_word(out + at, codes);
  } else {
    UNROLLED for (uint32_t i = 0; i < slot / 2; ++i) out[at / (8 / slot) + i] = (uint8_t)(codes >> 8 * i);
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
      for (uint32_t i = 0; i < smaller(p->pixels, left); ++i) {
        put(out, 32, (channel + k) * out_pixels(p) + pixel + i,
            true_sum(p, sums->at[k][i], totals[i], entry + k));
      }
    }
    return;
  }
  uint32_t codes[4];
  requantize_tile(p, sums, totals, entry, codes);
  UNROLLED for (uint32_t i = 0; i < results_of(p); ++i) {
    if (i < left) put_four(p, out, (pixel + i) * p->groups * p->outputs + channel, count, codes[i]);
  }
}

/* The scratch holds the patches, the widened weights if there are any, and the seeds. */
INLINE void run_product(const product* p, const uint8_t* in, uint8_t* out, word* scratch) {
  word* widened = scratch + p->steps * p->pixels;
  word* seeds = widened + (p->bits < p->slot ? p->steps / 4 * p->slot : 0);
  const patches all = {scratch, widened, chunk_of(p), seeds};
  for (uint32_t pixel = 0; pixel < out_pixels(p); pixel += results_of(p)) {
    const uint32_t* weights = p->weights;
    for (uint32_t group = 0; group < p->groups; ++group) {
      for (uint32_t i = 0; i < p->pixels; ++i) {
        const uint32_t at = p->pools ? pixel : smaller(pixel + i, out_pixels(p) - 1);
        const uint32_t y = at / out_width(p), x = at % out_width(p);
        gather(p, in, group, p->pools ? 2 * y + i / 2 : y, p->pools ? 2 * x + i % 2 : x, scratch + i);
      }
      uint32_t totals[4];
      tile start = {{{0}}};
      offset_sums(p, &all, seeds, totals, &start);
      for (uint32_t c = 0; c < p->outputs; c += 4, weights += p->steps * p->bits / 4) {
        tile sums = start;
        if (p->bits < p->slot) widen(p, weights, widened);
        multiply_shared(&all, p->bits < p->slot ? widened : weights, &sums, p->pixels, p->slot,
                        is_in_lanes(p));
        write_tile(p, &sums, totals, group, c, pixel, out);
      }
    }
  }
}
