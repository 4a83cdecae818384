/* Generated C in use, with stdin for a camera: it reads samples of one byte an element, and prints
 * each one's class and outputs.
 *
 *   stepgrad export out/model.safetensors --output out/model.c
 *   cc -std=c99 -O2 -Iout out/model.c examples/firmware/main.c -o classify
 */
#include <stdio.h>

#include "model.h"

static uint64_t arena[model_arena_bytes / 8];
static uint8_t sample[model_input_size];
static int32_t sums[model_output_size];
static float outputs[model_output_size];

int main(void) {
  size_t count;
  while ((count = fread(sample, 1, sizeof sample, stdin)) == sizeof sample) {
    model_encode_bytes(sample, sample);
    model_run(sample, sums, arena);
    printf("%d:", model_classify(sums));

    /* Only a program that wants the floats needs this. Nine digits tell any two apart. */
    model_decode(sums, outputs);
    for (size_t i = 0; i < model_output_size; ++i) printf(" %.9g", outputs[i]);
    printf("\n");
  }
  if (count == 0) return 0;
  fprintf(stderr, "error: the last sample has %zu of %zu bytes\n", count, sizeof sample);
  return 1;
}
