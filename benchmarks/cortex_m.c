/* The firmware of cortex_m.py. It predicts the rows of rows.h, and prints 32-bit words through
 * semihosting: every output, the bytes of stack, and the instructions per row. */
#include <stdint.h>
#include <string.h>

#include "rows.h"

enum { STACK_WORDS = 1024, CALIBRATION_LOOPS = 100000, SYS_WRITE0 = 4, SYS_EXIT = 24 };
#define RAM_END 0x20004000u
#define STACK_PATTERN 0xa5c3e187u
#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYSTICK_CONTROL REGISTER(0xe000e010)
#define SYSTICK_RELOAD REGISTER(0xe000e014)
#define SYSTICK_VALUE REGISTER(0xe000e018)
#define COPROCESSOR_ACCESS REGISTER(0xe000ed88)

int net_predict_row(const float *x, float *y);

static void call_host(uint32_t operation, const void *argument)
{
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static void print_word(uint32_t word)
{
    char text[] = "00000000\n";
    for (int i = 7; i >= 0; i--, word >>= 4) text[i] = "0123456789abcdef"[word & 15];
    call_host(SYS_WRITE0, text);
}

/* With QEMU's -icount, SysTick counts down once in a fixed number of instructions. */
static uint32_t count_ticks_since(uint32_t start) { return (start - SYSTICK_VALUE) & 0xffffff; }

static __attribute__((noinline)) void run_measurements(void)
{
    float y[ROW_COUNT][OUTPUT_COUNT];
    volatile uint32_t *stack;
    __asm__ volatile("mov %0, sp" : "=r"(stack));
    for (int i = 1; i <= STACK_WORDS; i++) stack[-i] = STACK_PATTERN;

    uint32_t start = SYSTICK_VALUE;
    for (int i = 0; i < ROW_COUNT; i++) net_predict_row(rows + i * INPUT_COUNT, y[i]);
    const uint32_t ticks = count_ticks_since(start);

    int stack_words = STACK_WORDS;
    while (stack_words > 0 && stack[-stack_words] == STACK_PATTERN) stack_words--;

    uint32_t counter = CALIBRATION_LOOPS;
    start = SYSTICK_VALUE;
    __asm__ volatile(".syntax unified\n1: subs %0, #1\nbne 1b" : "+l"(counter) : : "cc");
    const uint32_t calibration_ticks = count_ticks_since(start);

    for (int i = 0; i < ROW_COUNT * OUTPUT_COUNT; i++) {
        uint32_t word;
        memcpy(&word, &y[i / OUTPUT_COUNT][i % OUTPUT_COUNT], sizeof word);
        print_word(word);
    }
    print_word(4 * (uint32_t)stack_words);
    print_word((uint32_t)((uint64_t)ticks * 2 * CALIBRATION_LOOPS / calibration_ticks / ROW_COUNT));
}

void handle_reset(void)
{
#ifdef __ARM_FP
    COPROCESSOR_ACCESS |= 0xfu << 20;
    __asm__ volatile("dsb\nisb");
#endif
    SYSTICK_RELOAD = 0xffffff;
    SYSTICK_CONTROL = 5; /* enabled, on the processor's clock */
    run_measurements();
    call_host(SYS_EXIT, (const void *)0x20026); /* "application exit" */
}

static void handle_fault(void)
{
    call_host(SYS_EXIT, (const void *)0x20023); /* "run-time error" */
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))RAM_END, handle_reset, handle_fault, handle_fault};
