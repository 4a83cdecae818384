/* The copies of the inner loops that all layers share. */
#pragma once

#include "multiply_dsp.h"
#include "multiply_plain.h"

APART void multiply_4_by_nibbles(const patches* x, const word* w, tile* t) {
  multiply(x, w, t, 4, 4);
}
APART void multiply_1_by_nibbles(const patches* x, const word* w, tile* t) {
  multiply(x, w, t, 1, 4);
}
APART void multiply_4_by_bytes(const patches* x, const word* w, tile* t) {
  multiply(x, w, t, 4, 8);
}
APART void multiply_1_by_bytes(const patches* x, const word* w, tile* t) {
  multiply(x, w, t, 1, 8);
}
#if WITH_DSP
APART void multiply_4_in_lanes(const patches* x, const word* w, tile* t) {
  multiply_in_lanes(x, w, t, 4);
}
APART void multiply_1_in_lanes(const patches* x, const word* w, tile* t) {
  multiply_in_lanes(x, w, t, 1);
}
#endif

INLINE void multiply_shared(const patches* x, const word* w, tile* t, uint32_t pixels,
                            uint32_t slot, int in_lanes) {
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
