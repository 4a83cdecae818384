/* The least firmware that classifies: run.sh reports the flash and the RAM of this. A camera's
 * driver would fill `sample`. It links no float routine. */
#include "model.h"

static uint64_t arena[model_arena_bytes / 8];
static int32_t sums[model_output_size];
uint8_t sample[model_input_size];

int main(void) {
  model_encode_bytes(sample, sample);
  model_run(sample, sums, arena);
  return model_classify(sums);
}
