#include "board.h"

/* Arm's semihosting: the emulator serves a request when it meets this breakpoint. */
static void ask_host(uint32_t request, const void* argument) {
  __asm__ volatile("mov r0, %0\n\tmov r1, %1\n\tbkpt 0xAB"
                   :
                   : "r"(request), "r"(argument)
                   : "r0", "r1", "memory");
}

void board_print(const char* text) { ask_host(0x04, text); }

void board_print_number(uint32_t number) {
  char text[12] = "";
  int first = 11;
  do {
    text[--first] = (char)('0' + number % 10);
    number /= 10;
  } while (number > 0);
  text[--first] = ' ';
  board_print(text + first);
}

void board_exit(int status) {
  const uint32_t application_exit[2] = {0x20026, (uint32_t)status};
  ask_host(0x20, application_exit);
}

#define REGISTER(address) (*(volatile uint32_t*)(address))

#ifdef __ARM_ARCH_6M__
enum { TIMER_MHZ = 16 };

/* The nRF51's TIMER0, with 32 bits and no prescaler. It is read by capturing it. */
static void start_timer(void) {
  REGISTER(0x40008508) = 3;
  REGISTER(0x40008510) = 0;
  REGISTER(0x40008000) = 1;
}

static uint32_t timer(void) {
  REGISTER(0x40008040) = 1;
  return REGISTER(0x40008540);
}
#else
enum { TIMER_MHZ = 25 };

/* The MPS2's counter, which always runs. */
static void start_timer(void) {}
static uint32_t timer(void) { return REGISTER(0x40028018); }
#endif

/* The stack is painted first, to see afterwards how far down it was used. */
board_cost board_measure(void (*function)(void)) {
  enum { NANOSECONDS_EACH = 128, PAINTED_WORDS = 2048 };
  const uint32_t paint = 0xA5C3965Au;
  volatile uint32_t* top;
  __asm__ volatile("mov %0, sp" : "=r"(top));
  for (int i = 1; i <= PAINTED_WORDS; ++i) top[-i] = paint;

  start_timer();
  const uint32_t before = timer();
  function();
  const uint32_t ticks = timer() - before;

  int words = PAINTED_WORDS;
  while (words > 0 && top[-words] == paint) --words;
  const board_cost cost = {(uint32_t)((uint64_t)ticks * 1000 / (TIMER_MHZ * NANOSECONDS_EACH)),
                           4 * (uint32_t)words};
  return cost;
}
