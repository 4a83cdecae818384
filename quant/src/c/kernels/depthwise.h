/* A depthwise convolution, one channel at a time, so that its result may take its input's place.
 *
 * The rows under the kernel are kept unpacked. A word of them holds the code at its position and
 * up to two more to its right. Times as many weights in reverse order, its top bits are the sum of
 * their products; it is proved that this fits, and that what lies below does not reach it. */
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
INLINE uint32_t words_per_row(const depthwise* d) { return (d->columns.taps - 1) / d->together + 1; }

typedef struct {
  uint32_t start;  /* Keeps the top lane from going below 0, and what is below from borrowing. */
  uint32_t excess; /* Of the top lane over the true sum. */
} lane_offsets;

APART lane_offsets unpack_weights(const depthwise* d, uint32_t channel, word* to) {
  const int32_t zero = (1 << (d->bits - 1)) + (d->weight_zeros ? d->weight_zeros[channel] : 0);
  const uint32_t lane = lane_bits(d), top = top_lane(d);
  uint32_t bit = channel * d->rows.taps * d->columns.taps * d->bits, total = 0, negative = 0;
  for (uint32_t i = 0; i < d->rows.taps; ++i) {
    for (uint32_t j = 0; j < d->columns.taps; j += d->together, ++to) {
      uint32_t weights = 0, shift = top;
      for (uint32_t k = j; k < smaller(j + d->together, d->columns.taps); ++k, shift -= lane) {
        const uint32_t bytes = d->weights[bit / 8] | (uint32_t)d->weights[bit / 8 + 1] << 8;
        const int32_t weight = (int32_t)(bytes >> bit % 8 & mask_of(d->bits)) - zero;
        bit += d->bits;
        weights += (uint32_t)weight << shift;
        total += (uint32_t)weight;
        if (weight < 0) negative -= (uint32_t)weight;
      }
      *to = weights;
    }
  }
  const lane_offsets offsets = {(d->highest * negative << top) + ((1u << top) >> 1),
                                d->highest * negative + d->zero * total};
  return offsets;
}

/* Unpacks a row, padding included. The first words of it hold too few codes, and are not used. */
INLINE void unpack_row(const depthwise* d, const uint8_t* in, uint32_t channel, uint32_t row,
                       word* to) {
  const image* from = &d->input;
  const uint32_t lane = lane_bits(d), top = top_lane(d);
  const uint32_t before = smaller((uint32_t)d->columns.padding, d->width);
  const word* end = to + d->width;
  uint32_t codes = 0;
  if (row < d->rows.inputs) {
    uint32_t at = from->first + channel * from->channel_pitch + row * from->row_pitch;
    for (uint32_t i = 0; i < before; ++i) *to++ = codes = (top ? codes >> lane : 0) | d->zero << top;
    const uint32_t count = smaller(d->columns.inputs, d->width - before);
    if (from->column_pitch * from->slot % 8 == 0) {
      /* The channel has the same bits of every byte. */
      const uint32_t shift = at * from->slot % 8;
      UNROLLED for (uint32_t i = 0; i < count; ++i) {
        const uint32_t byte = (in + at / (8 / from->slot))[i * (from->column_pitch * from->slot / 8)];
        *to++ = codes = (top ? codes >> lane : 0) | (byte >> shift & mask_of(from->slot)) << top;
      }
    } else {
      for (uint32_t i = 0; i < count; ++i, at += from->column_pitch)
        *to++ = codes = (top ? codes >> lane : 0) | get(in, from->slot, at) << top;
    }
  }
  while (to != end) *to++ = codes = (top ? codes >> lane : 0) | d->zero << top;
}

INLINE uint32_t window_sum(const depthwise* d, const word* ring, const word* weights, uint32_t row,
                           uint32_t column, uint32_t sum) {
  UNROLLED for (uint32_t i = 0; i < d->rows.taps; ++i) {
    const word* codes = ring + (row + i * d->rows.dilation) % d->ring * d->width + d->together - 1;
    UNROLLED for (uint32_t j = 0; j < words_per_row(d); ++j) sum +=
        codes[column + j * d->together * d->columns.dilation] * *weights++;
  }
  return sum;
}

/* The scratch holds the ring of rows and one channel's weights. */
INLINE void run_depthwise(const depthwise* d, const uint8_t* in, uint8_t* out, word* scratch) {
  const uint32_t channels = d->channels * d->copies, slot = d->output_slot;
  const uint32_t reach = (d->rows.taps - 1) * d->rows.dilation + 1;
  word* weights = scratch + d->ring * d->width;
  for (uint32_t c = 0; c < channels; ++c) {
    const lane_offsets offsets = unpack_weights(d, c, weights);
    const line l = d->requantize->lines[c];
    uint32_t unpacked = 0, at = c;
    for (uint32_t y = 0; y < d->rows.outputs; ++y) {
      const uint32_t row = y * d->rows.stride;
      for (; unpacked < row + reach; ++unpacked) {
        unpack_row(d, in, c / d->copies, unpacked - (uint32_t)d->rows.padding,
                   scratch + unpacked % d->ring * d->width);
      }
      for (uint32_t x = 0; x < d->columns.outputs; ++x, at += channels) {
        const uint32_t lanes = window_sum(d, scratch, weights, row, x * d->columns.stride, offsets.start);
        const uint32_t code = product_code(d->requantize, c, l, (lanes >> top_lane(d)) - offsets.excess);
        if (channels * slot % 8 == 0) {
          put(out + (at - c) / (8 / slot), slot, c, code);
        } else {
          put(out, slot, at, code);
        }
      }
    }
  }
}
