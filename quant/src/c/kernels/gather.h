/* Unpacks the codes under a product's kernel, for one pixel, into the patch that multiply.h reads.
 */
#pragma once

#include "base.h"

typedef struct {
  image input;
  sliding rows, columns;
  uint32_t inputs;   /* The channels of one group. */
  uint32_t zero;     /* The code of the padding. */
  uint32_t by_words; /* Whether a pixel's inputs are whole, aligned words. */
  uint32_t pixels;   /* The patches whose words take turns: 4 or 1. */
  uint32_t steps;    /* The words of each; those behind its taps are 0. */
} patch_shape;

INLINE uint32_t taps_of(const patch_shape* p) { return p->rows.taps * p->columns.taps * p->inputs; }

/* The input position under a tap; it is `inputs` or more if there is none. */
INLINE uint32_t position_of(const sliding* s, uint32_t output, uint32_t tap) {
  const uint32_t at = output * s->stride + tap * s->dilation - (uint32_t)s->padding;
  return at % s->spacing == 0 ? at / s->spacing : s->inputs;
}

INLINE int has_all_taps(const sliding* s, uint32_t output) {
  const uint32_t reach = (s->taps - 1) * s->dilation + 1;
  if (s->spacing > 1 || reach > s->inputs) return 0;
  const int never_pads = s->padding == 0 && (s->outputs - 1) * s->stride + reach <= s->inputs;
  return never_pads || position_of(s, output, 0) <= s->inputs - reach;
}

INLINE uint32_t element_at(const patch_shape* p, uint32_t row, uint32_t column, uint32_t channel) {
  const image* from = &p->input;
  return from->first + row * from->row_pitch + column * from->column_pitch +
         channel * from->channel_pitch;
}

/* A word of codes becomes steps by masks alone: its halves stay together, so the first tap pairs
 * with the middle one. The weights are stored in the same order. */
INLINE word* unpack_words(const patch_shape* p, const uint8_t* in, uint32_t at, uint32_t count,
                          word* to) {
  const uint32_t slot = p->input.slot, steps = 16 / slot;
  const uint8_t* from = in + at / (8 / slot);
  const uint8_t* end = from + count / (8 / slot);
  uint32_t mask = mask_of(slot) * 0x10001u;
  KEEP(mask);
  for (; from != end; to += steps * p->pixels, from += 4) {
    const uint32_t v = load_word(from);
    UNROLLED_FOR (uint32_t s = 0; s < steps; ++s) to[s * p->pixels] = v >> s * slot & mask;
  }
  return to;
}

INLINE void gather_words(const patch_shape* p, const uint8_t* in, uint32_t channel, uint32_t y,
                         uint32_t x, word* to) {
  /* Away from the edges, a row of the kernel may be one run of words. */
  const int is_run =
      p->columns.dilation * p->input.column_pitch == p->inputs && has_all_taps(&p->columns, x);
  const uint32_t count = is_run ? p->columns.taps * p->inputs : p->inputs;
  for (uint32_t i = 0; i < p->rows.taps; ++i) {
    const uint32_t row = position_of(&p->rows, y, i);
    for (uint32_t j = 0; j < p->columns.taps; j += is_run ? p->columns.taps : 1) {
      const uint32_t column = position_of(&p->columns, x, j);
      if (row < p->rows.inputs && column < p->columns.inputs) {
        to = unpack_words(p, in, element_at(p, row, column, channel), count, to);
      } else {
        for (uint32_t k = 0; k < count / 2; ++k, to += p->pixels) *to = p->zero * 0x10001u;
      }
    }
  }
}

/* For a short patch of bytes without padding, as in a first layer, every distance is a constant. */
INLINE void gather_bytes(const patch_shape* p, const uint8_t* corner, word* to) {
  const uint32_t row = p->columns.taps * p->inputs;
  UNROLLED_FOR (uint32_t s = 0; s < (taps_of(p) + 1) / 2; ++s) {
    uint32_t codes = 0;
    UNROLLED_FOR (uint32_t half = 0; half < 2; ++half) {
      const uint32_t tap = 2 * s + half;
      const uint32_t at = element_at(p, tap / row * p->rows.dilation,
                                     tap % row / p->inputs * p->columns.dilation, tap % p->inputs);
      if (tap < taps_of(p)) codes |= (uint32_t)corner[at - p->input.first] << 16 * half;
    }
    to[s * p->pixels] = codes;
  }
}

INLINE void gather_any(const patch_shape* p, const uint8_t* in, uint32_t channel, uint32_t y,
                       uint32_t x, word* to) {
  uint32_t tap = 0;
  for (uint32_t i = 0; i < p->rows.taps; ++i) {
    const uint32_t row = position_of(&p->rows, y, i);
    for (uint32_t j = 0; j < p->columns.taps; ++j) {
      const uint32_t column = position_of(&p->columns, x, j);
      const int inside = row < p->rows.inputs && column < p->columns.inputs;
      for (uint32_t c = 0; c < p->inputs; ++c) {
        const uint32_t code =
            inside ? get(in, p->input.slot, element_at(p, row, column, channel + c)) : p->zero;
        word* step = to + tap / 2 * p->pixels;
        *step = tap++ % 2 ? *step | code << 16 : code;
      }
    }
  }
}

INLINE void gather(const patch_shape* p, const uint8_t* in, uint32_t group, uint32_t y, uint32_t x,
                   word* to) {
  const uint32_t channel = group * p->inputs;
  for (uint32_t s = (taps_of(p) + 1) / 2; s < p->steps; ++s) to[s * p->pixels] = 0;
  if (p->by_words) {
    gather_words(p, in, channel, y, x, to);
  } else if (p->input.slot == 8 && p->steps <= 32 && has_all_taps(&p->rows, y) &&
             has_all_taps(&p->columns, x)) {
    gather_bytes(
        p, in + element_at(p, position_of(&p->rows, y, 0), position_of(&p->columns, x, 0), channel),
        to);
  } else {
    gather_any(p, in, channel, y, x, to);
  }
}
