/* The vector table, and what runs before main. */
#include "board.h"

/* From board.ld. */
extern uint32_t data_start[], data_end[], bss_end[], stack_top[];
extern const uint32_t data_image[];

int main(void);

void reset(void) {
  const uint32_t* from = data_image;
  for (volatile uint32_t* to = data_start; to != bss_end; ++to) *to = to < data_end ? *from++ : 0;
  board_exit(main());
}

/* Among other things, an unaligned access on the M0 comes here. */
static void fault(void) {
  board_print("the core has faulted\n");
  board_exit(2);
}

__attribute__((section(".vectors"), used)) static const struct {
  uint32_t* stack;
  void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
