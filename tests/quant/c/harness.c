/* Checks generated C against its test vector on the host. Every buffer is allocated at exactly its
 * size, for AddressSanitizer; the codes lie at an odd address, and the arena starts with garbage.
 */
#include <stdio.h>
#include <stdlib.h>

#include "model_test.h"

int main(void) {
  uint8_t* odd = (uint8_t*)malloc(model_input_size + 1);
  uint8_t* codes = odd + 1;
  int32_t* sums = (int32_t*)malloc(model_output_size * sizeof(int32_t));
  float* output = (float*)malloc(model_output_size * sizeof(float));
  void* arena = malloc(model_arena_bytes);
  int wrong = 0;
  for (uint32_t sample = 0; sample < model_test_count; ++sample) {
    model_encode(model_test_inputs + sample * model_input_size, codes);
    for (uint32_t i = 0; i < model_input_size; ++i) {
      if (codes[i] == model_test_codes[sample * model_input_size + i]) continue;
      printf("sample %u has another code at %u\n", (unsigned)sample, (unsigned)i);
      ++wrong;
    }
    model_run(codes, sums, arena);
    memset(arena, (int)(255 - 37 * sample), model_arena_bytes);
    if (!model_test_passes(sample, sums, output, arena)) {
      printf("sample %u has another output\n", (unsigned)sample);
      ++wrong;
    }
  }

  /* Bytes that are no codes may give anything, but within the buffers. */
  memset(codes, 255, model_input_size);
  model_run(codes, sums, arena);
  model_decode(sums, output);
  free(odd);
  free(sums);
  free(output);
  free(arena);
  return wrong > 0;
}
