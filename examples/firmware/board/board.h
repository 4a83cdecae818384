/* QEMU's Cortex-M boards: the micro:bit for the M0, and the MPS2 for the others. */
#ifndef BOARD_H
#define BOARD_H

#include <stdint.h>

typedef struct {
  uint32_t instructions, stack_bytes;
} board_cost;

/* Calls a function. The count is right only under `-icount shift=7`. */
board_cost board_measure(void (*function)(void));

/* These go to the emulator's output; a number gets a space before it. */
void board_print(const char* text);
void board_print_number(uint32_t number);

/* Ends the emulator with this status. */
void board_exit(int status);

#endif
