/* As much memory as QEMU's boards are given. A real chip's is for its user to compare. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 4M
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}

ENTRY(board_reset)

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.ARM.exidx*) . = ALIGN(4); } > FLASH
    .data : { data_start = .; *(.data*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
    .bss : { *(.bss*) *(COMMON) . = ALIGN(4); bss_end = .; } > RAM
    data_load = LOADADDR(.data);
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
