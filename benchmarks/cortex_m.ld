/* The memory that QEMU's microbit and mps2-an386 boards share. QEMU loads .data itself. */
ENTRY(handle_reset)
SECTIONS
{
    .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
    /DISCARD/ : { *(.ARM.exidx*) }
    .data 0x20000000 : { *(.data*) *(.bss*) }
}
