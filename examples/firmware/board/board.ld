/* The emulated boards are given far more memory than real ones have, so that any model fits. */
MEMORY {
  flash (rx) : ORIGIN = 0, LENGTH = 4M
  ram (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}
ENTRY(reset)

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > flash
  .ARM.exidx : { *(.ARM.exidx*) } > flash
  .data : ALIGN(4) { data_start = .; *(.data*) . = ALIGN(4); data_end = .; } > ram AT > flash
  .bss (NOLOAD) : { *(.bss*) . = ALIGN(4); bss_end = .; } > ram
  data_image = LOADADDR(.data);
  stack_top = ORIGIN(ram) + LENGTH(ram);
  ASSERT(bss_end + 16K <= stack_top, "no room is left for the stack")
}
