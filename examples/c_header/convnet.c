/* convnet at any bit width, with no heap and no library:
 *
 *   stepgrad export out/model.safetensors --output out/model.h
 *   cc -std=c99 -O2 -Iout examples/c_header/convnet.c examples/c_header/main.c -o convnet
 *
 * An activation is held as one byte, its code less the lowest code.
 */
#include "convnet.h"

#include "model.h"

/* Fails to compile if the model is for other images or classes. */
typedef char sizes_match[model_input_size == CONVNET_PIXELS && model_output_size == CONVNET_CLASSES
                             ? 1
                             : -1];

/* Its 11 ops are four products, two BatchNorms and these. */
#if model_ops != 11 || model_ops_relu != 3 || model_ops_max_pool2d != 2
#error "model.h holds another network than this code runs: convnet with ReLU"
#endif

static int32_t zero_point(const model_grid* grid, int32_t channel) {
  return grid->zero_points ? grid->zero_points[grid->count > 1 ? channel : 0] : 0;
}

static uint8_t quantize(const model_grid* grid, float x) {
  const int32_t zero = zero_point(grid, 0);
  const float low = (float)(grid->lowest - zero), high = (float)(grid->highest - zero);
  const float steps = x / grid->steps[0];
  /* Floats near 1.5 * 2^23 are whole numbers, so this sum rounds, with ties to even. */
  const volatile float rounded = (steps < low ? low : steps > high ? high : steps) + 0x1.8p23f;
  return (uint8_t)((int32_t)(rounded - 0x1.8p23f) + zero - grid->lowest);
}

static int32_t weight_code(const model_weight* weight, int32_t index) {
  const int32_t bits = weight->grid->bits, first = index * bits, skipped = first % 8;
  int32_t code = weight->codes[first / 8];
  if (skipped + bits > 8) code |= (int32_t)weight->codes[first / 8 + 1] << 8;
  code = (code >> skipped) & ((1 << bits) - 1);
  return code > weight->grid->highest ? code - (1 << bits) : code;
}

/* One output of a convolution without groups, or of a linear layer, BatchNorm included. */
static float product(const model_product* p, const uint8_t* in, int32_t channel, int32_t row,
                     int32_t column) {
  const int32_t input_zero = zero_point(p->input, 0) - p->input->lowest;
  const int32_t weight_zero = zero_point(p->weight->grid, channel);
  int32_t index = channel * p->in_channels * p->kernel[0] * p->kernel[1];
  int32_t sum = 0;
  for (int32_t c = 0; c < p->in_channels; ++c) {
    for (int32_t i = 0; i < p->kernel[0]; ++i) {
      for (int32_t j = 0; j < p->kernel[1]; ++j, ++index) {
        const int32_t y = row * p->stride[0] + i * p->dilation[0] - p->pad_before[0];
        const int32_t x = column * p->stride[1] + j * p->dilation[1] - p->pad_before[1];
        if (y < 0 || y >= p->in_size[0] || x < 0 || x >= p->in_size[1]) continue;
        sum += (in[(c * p->in_size[0] + y) * p->in_size[1] + x] - input_zero) *
               (weight_code(p->weight, index) - weight_zero);
      }
    }
  }
  /* volatile keeps any compiler from fusing the multiplication with the addition. */
  const volatile float scaled = (float)sum * p->multipliers[channel];
  return scaled + p->shifts[channel];
}

/* A product, ReLU, max pooling over pool x pool, and the quantization that `next` wants. A side of
 * one pixel is not pooled. */
static void layer(const model_product* p, int32_t pool, const model_product* next,
                  const uint8_t* in, uint8_t* out) {
  const int32_t high = p->out_size[0] > 1 ? pool : 1, wide = p->out_size[1] > 1 ? pool : 1;
  for (int32_t channel = 0; channel < p->out_channels; ++channel) {
    for (int32_t row = 0; row + high <= p->out_size[0]; row += high) {
      for (int32_t column = 0; column + wide <= p->out_size[1]; column += wide) {
        float most = 0;
        for (int32_t i = 0; i < high * wide; ++i) {
          const float y = product(p, in, channel, row + i / wide, column + i % wide);
          if (y > most) most = y;
        }
        *out++ = quantize(next->input, most);
      }
    }
  }
}

void convnet(const float image[CONVNET_PIXELS], float logits[CONVNET_CLASSES]) {
  static uint8_t a[model_largest_input], b[model_largest_input];
  for (int32_t i = 0; i < CONVNET_PIXELS; ++i) a[i] = quantize(model_block1_conv.input, image[i]);
  layer(&model_block1_conv, 2, &model_block2_conv, a, b);
  layer(&model_block2_conv, 2, &model_fc1, b, a);
  layer(&model_fc1, 1, &model_fc2, a, b);
  for (int32_t i = 0; i < CONVNET_CLASSES; ++i) logits[i] = product(&model_fc2, b, i, 0, 0);
}
