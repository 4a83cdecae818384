/* Copies elements in any order, perhaps through a table: what is left of slices, permutations,
 * padding and concatenation where no kernel could read around them, and activations. */
#pragma once

#include "base.h"

/* One of three nested loops. Its offsets into the source are listed, or else go by the pitch. */
typedef struct {
  uint32_t count;
  int32_t pitch;
  const int32_t* offsets;
} loop;

/* In a list of offsets: no element, but the filling. */
#define NO_ELEMENT (-0x10000000)

typedef struct {
  uint32_t slot, bits;
  int32_t first;
  loop outer, middle, inner;
  uint32_t filling;
  const uint8_t* tables; /* Null, or one after another. */
  cycle table_of;
  /* Results go to runs of `run` elements, `pitch` apart, from `start` on. */
  uint32_t output_slot, start, run, pitch;
} copying;

INLINE int32_t offset_of(const loop* l, uint32_t i) {
  return l->offsets ? l->offsets[i] : (int32_t)i * l->pitch;
}

INLINE void run_copying(const copying* c, const uint8_t* in, uint8_t* out) {
  uint32_t done = 0, to = c->start, left = c->run;
  for (uint32_t i = 0; i < c->outer.count; ++i) {
    for (uint32_t j = 0; j < c->middle.count; ++j) {
      const int32_t first = c->first + offset_of(&c->outer, i) + offset_of(&c->middle, j);
      for (uint32_t k = 0; k < c->inner.count; ++k, ++done) {
        const int32_t at = first + offset_of(&c->inner, k);
        uint32_t value = at < 0 ? c->filling : get(in, c->slot, (uint32_t)at);
        if (c->tables)
          value = c->tables[turn_of(c->table_of, done) << c->bits | (value & mask_of(c->bits))];
        put(out, c->output_slot, to++, value);
        if (c->run != c->pitch && --left == 0) {
          to += c->pitch - c->run;
          left = c->run;
        }
      }
    }
  }
}
