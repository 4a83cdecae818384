/* Max and average pooling over any windows. Results are channels-last. */
#pragma once

#include "requantize.h"

/* The positions from `begin` to before `end`. Windows of one `kind` have the same divisor. */
typedef struct {
  uint32_t begin, end, kind;
} span;

/* Those along one axis. Window `regular` is listed, but not the `repeats` that follow it at
 * `stride`. */
typedef struct {
  uint32_t count, step, kinds;
  uint32_t regular, repeats, stride;
  const span* spans;
} windows;

INLINE span window_at(const windows* all, uint32_t i) {
  const uint32_t repeat = i < all->regular ? 0 : smaller(i - all->regular, all->repeats);
  span window = all->spans[i - repeat];
  if (i - repeat == all->regular) {
    window.begin += repeat * all->stride;
    window.end += repeat * all->stride;
  }
  return window;
}

typedef struct {
  image input;
  windows rows, columns;
  uint32_t channels;
  uint32_t averages, zero;
  const uint8_t*
      falls; /* Null, or by channel: whether the least sum is wanted, not the greatest. */
  uint32_t output_slot;          /* With 32 it writes a bare sum or total. */
  const requantizer* requantize; /* Of an average; its channels are the kinds of windows. */
} pooling;

/* An average's floats are its divisor and its input's step. */
APART int32_t exact_average_code(const requantizer* r, uint32_t kind, uint32_t total) {
  const uint32_t* floats = r->floats + 2 * kind;
  return code_of_float(
      r, float_multiply(float_divide(float_of((int32_t)total), floats[0]), floats[1]));
}

INLINE uint32_t average_code(const requantizer* r, uint32_t kind, uint32_t total) {
  const int32_t estimate = along(r, r->lines[kind], total);
  return finished(
      r, is_in_doubt(r, estimate) ? exact_average_code(r, kind, total) : estimate >> r->shift);
}

/* The greatest code of a window, or the total of its levels. */
INLINE uint32_t pooled(const pooling* p, const uint8_t* in, span row, span column,
                       uint32_t channel) {
  const image* from = &p->input;
  /* With these bits flipped, what is wanted is the greatest unsigned number. */
  const uint32_t flip =
      (from->slot == 32 ? 0x80000000u : 0) ^ (p->falls && p->falls[channel] ? 0xFFFFFFFFu : 0);
  uint32_t result = 0;
  for (uint32_t y = row.begin; y < row.end; y += p->rows.step) {
    const uint32_t first = from->first + channel * from->channel_pitch + y * from->row_pitch;
    for (uint32_t x = column.begin; x < column.end; x += p->columns.step) {
      const uint32_t code = get(in, from->slot, first + x * from->column_pitch);
      if (p->averages) {
        result += code - p->zero;
      } else if ((code ^ flip) > result) {
        result = code ^ flip;
      }
    }
  }
  return result ^ flip;
}

INLINE void run_pooling(const pooling* p, const uint8_t* in, uint8_t* out) {
  uint32_t at = 0;
  for (uint32_t y = 0; y < p->rows.count; ++y) {
    for (uint32_t x = 0; x < p->columns.count; ++x) {
      const span row = window_at(&p->rows, y), column = window_at(&p->columns, x);
      for (uint32_t c = 0; c < p->channels; ++c) {
        uint32_t result = pooled(p, in, row, column, c);
        if (p->requantize)
          result = average_code(p->requantize, row.kind * p->columns.kinds + column.kind, result);
        put(out, p->output_slot, at++, result);
      }
    }
  }
}
