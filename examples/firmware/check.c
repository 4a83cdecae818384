/* Runs the test vector on the board, and prints a line for each sample: whether all agreed with the
 * engine, the instructions of model_run and model_classify, and the bytes of stack that they took.
 */
#include "board/board.h"
#include "model_test.h"

static uint64_t arena[model_arena_bytes / 8];
static int32_t sums[model_output_size];
static float outputs[model_output_size];
static union {
  uint32_t aligned;
  uint8_t bytes[model_input_size + 1];
} room;

static void classify(void) {
  model_run(room.bytes + 1, sums, arena);
  model_classify(sums);
}

int main(void) {
  int wrong = 0;
  for (uint32_t sample = 0; sample < model_test_count; ++sample) {
    /* The codes need no alignment, so they get none. */
    uint8_t* codes = room.bytes + 1;
    model_encode(model_test_inputs + sample * model_input_size, codes);
    const board_cost cost = board_measure(classify);
    int right = model_test_passes(sample, sums, outputs, arena);
    for (uint32_t i = 0; i < model_input_size; ++i)
      right = right && codes[i] == model_test_codes[sample * model_input_size + i];
    wrong += !right;
    board_print(right ? "right" : "wrong");
    board_print_number(cost.instructions);
    board_print_number(cost.stack_bytes);
    board_print("\n");
  }
  return wrong > 0;
}
