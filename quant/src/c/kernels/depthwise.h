/* A depthwise convolution, one channel at a time, so that its result may take its input's place.
 *
 * The rows under the kernel are kept unpacked. A word holds the code at its position and up to two
 * more from above it. Times as many weights in reverse order, its top bits are the sum of their
 * products; it is proved that this fits, and that what lies below does not reach it. */
#pragma once

#include "requantize.h"

typedef struct {
  image input;
  sliding rows, columns;
  uint32_t channels, copies; /* The input's channels, and the results from each. */
  uint32_t zero, highest;    /* The input's codes for 0 and for the most. */
  uint32_t together;         /* The taps in a word: 1, 2 or 3. */
  uint32_t ring, width;      /* The rows that are kept, a power of two, and the words of each. */
  uint32_t bits;
  const uint8_t* weights;      /* Each is its level + 2^(bits - 1); a spare byte follows them. */
  const int16_t* weight_zeros; /* By channel, or null: the level that stands for 0. */
  uint32_t output_slot;
  const requantizer* requantize;
} depthwise;

INLINE uint32_t lane_bits(const depthwise* d) { return d->together == 3 ? 11 : 16; }
INLINE uint32_t top_lane(const depthwise* d) { return lane_bits(d) * (d->together - 1); }
INLINE uint32_t bands(const depthwise* d) { return (d->rows.taps - 1) / d->together + 1; }

typedef struct {
  uint32_t start;  /* Keeps the top lane from going below 0, and what is below from borrowing. */
  uint32_t excess; /* Of the top lane over the true sum. */
} lane_offsets;

/* A word for each column of each band of `together` rows. The first band may be short. */
INLINE lane_offsets unpack_weights(const depthwise* d, uint32_t channel, word* to) {
  const int32_t zero = (1 << (d->bits - 1)) + (d->weight_zeros ? d->weight_zeros[channel] : 0);
  const uint32_t top = top_lane(d), missing = bands(d) * d->together - d->rows.taps;
  uint32_t bit = channel * d->rows.taps * d->columns.taps * d->bits, total = 0, negative = 0;
  for (uint32_t i = 0; i < bands(d) * d->columns.taps; ++i) to[i] = 0;
  for (uint32_t i = missing; i < missing + d->rows.taps; ++i) {
    word* band = to + i / d->together * d->columns.taps;
    const uint32_t shift = top - i % d->together * lane_bits(d);
    for (uint32_t j = 0; j < d->columns.taps; ++j, bit += d->bits) {
      const uint8_t* at = d->weights + bit / 8;
      const uint32_t bytes = 8 % d->bits == 0 ? at[0] : at[0] | (uint32_t)at[1] << 8;
      const int32_t weight = (int32_t)(bytes >> bit % 8 & mask_of(d->bits)) - zero;
      band[j] += (uint32_t)weight << shift;
      total += (uint32_t)weight;
      if (weight < 0) negative -= (uint32_t)weight;
    }
  }
  const lane_offsets offsets = {(d->highest * negative << top) + ((1u << top) >> 1),
                                d->highest * negative + d->zero * total};
  return offsets;
}

/* The words of a row, which counts from the top of the padding. */
INLINE word* row_in(const depthwise* d, word* ring, uint32_t row) {
  return ring + row % d->ring * d->width;
}

/* Puts a row's codes on top of the words of the row before it. The padding at the sides stays. */
INLINE void unpack_row(const depthwise* d, const uint8_t* in, uint32_t channel, uint32_t row,
                       word* ring) {
  const image* from = &d->input;
  const uint32_t top = top_lane(d), y = row - (uint32_t)d->rows.padding;
  const uint32_t before = smaller((uint32_t)d->columns.padding, d->width);
  const uint32_t count = smaller(d->columns.inputs, d->width - before);
  const uint32_t first = from->first + channel * from->channel_pitch,
                 at = first + y * from->row_pitch;
  const word* above = row_in(d, ring, row - 1) + before;
  word* to = row_in(d, ring, row) + before;
  if (y >= d->rows.inputs) {
    for (uint32_t x = 0; x < count; ++x)
      to[x] = (top ? above[x] >> lane_bits(d) : 0) | d->zero << top;
  } else if ((from->row_pitch | from->column_pitch) * from->slot % 8 == 0) {
    /* The channel has the same bits of every pixel's byte. */
    const uint8_t* bytes = in + first / (8 / from->slot) + y * (from->row_pitch * from->slot / 8);
    const uint32_t lift = (32 + first * from->slot % 8 - top) % 32;
    BY_EIGHTS_FOR (uint32_t x = 0; x < count; ++x) {
      const uint32_t code = rotated(bytes[x * (from->column_pitch * from->slot / 8)], lift) &
                            mask_of(from->slot) << top;
      to[x] = (top ? above[x] >> lane_bits(d) : 0) | code;
    }
  } else {
    for (uint32_t x = 0; x < count; ++x)
      to[x] = (top ? above[x] >> lane_bits(d) : 0) |
              get(in, from->slot, at + x * from->column_pitch) << top;
  }
}

/* What the outputs of one channel share. */
typedef struct {
  uint32_t channel;
  line requantize;
  lane_offsets offsets;
} channel_state;

/* Writes `count` outputs from column `x` on, whose windows end in `row`. */
INLINE void write_outputs(const depthwise* d, channel_state state, word* ring, uint32_t row,
                          uint32_t x, uint32_t count, uint32_t pixel, uint8_t* out) {
  const word* weights = ring + d->ring * d->width;
  uint32_t lanes[7];
  UNROLLED_FOR (uint32_t k = 0; k < count; ++k) lanes[k] = state.offsets.start;
  UNROLLED_FOR (uint32_t i = 0; i < bands(d); ++i, weights += d->columns.taps) {
    const word* codes = row_in(d, ring, row - (bands(d) - 1 - i) * d->together * d->rows.dilation) +
                        x * d->columns.stride;
    UNROLLED_FOR (uint32_t k = 0; k < count; ++k) {
      UNROLLED_FOR (uint32_t j = 0; j < d->columns.taps; ++j) {
        lanes[k] += codes[k * d->columns.stride + j * d->columns.dilation] * weights[j];
        KEEP(lanes[k]);
      }
    }
    IN_ORDER;
  }

  const uint32_t c = state.channel, channels = d->channels * d->copies, slot = d->output_slot;
  uint8_t* bytes = out + (pixel * channels + c) / (8 / slot);
  KEEP(bytes);
  UNROLLED_FOR (uint32_t k = 0; k < count; ++k) {
    KEEP(lanes[k]);
    const uint32_t sum = (lanes[k] >> top_lane(d)) - state.offsets.excess;
    const uint32_t code = product_code(d->requantize, c, state.requantize, sum);
    if (channels * slot % 8 == 0) {
      put(bytes + k * channels * slot / 8, slot, c % (8 / slot), code);
    } else {
      put(out, slot, (pixel + k) * channels + c, code);
    }
    IN_ORDER;
  }
}

INLINE channel_state start_channel(const depthwise* d, uint32_t c, word* weights) {
  channel_state state = {c, d->requantize->lines[c], unpack_weights(d, c, weights)};
  if (!d->requantize->wide && !d->requantize->guard) {
    /* Nothing needs the true sum, so the line takes the excess on. */
    state.requantize.intercept = along(d->requantize, state.requantize, 0 - state.offsets.excess);
    state.offsets.excess = 0;
  }
  return state;
}

/* The scratch holds the ring of rows and one channel's weights. What a channel leaves in the ring
 * is harmless to the next: it meets weights of 0. */
INLINE void run_depthwise(const depthwise* d, const uint8_t* in, uint8_t* out, word* ring) {
  const uint32_t width = d->columns.outputs, last_tap = (d->rows.taps - 1) * d->rows.dilation;
  /* A row is runs of 4 outputs and a last one of up to 7, unless that would take much code. */
  const uint32_t run = bands(d) * d->columns.taps > 25 ? 1 : 4,
                 last_run = smaller(width, run + width % run);
  word* weights = ring + d->ring * d->width;
  for (word* at = ring; at != weights; ++at)
    *at = d->zero * (d->together == 3 ? 0x400801u : d->together == 2 ? 0x10001u : 1);
  for (uint32_t c = 0; c < d->channels * d->copies; ++c) {
    const channel_state state = start_channel(d, c, weights);
    for (uint32_t row = 0, y = 0; y < d->rows.outputs; ++row) {
      unpack_row(d, in, c / d->copies, row, ring);
      if (row != y * d->rows.stride + last_tap) continue;
      uint32_t x = 0;
      for (; x < width - (last_run == run ? 0 : last_run); x += run)
        write_outputs(d, state, ring, row, x, run, y * width + x, out);
      if (last_run != run) write_outputs(d, state, ring, row, x, last_run, y * width + x, out);
      ++y;
    }
  }
}
