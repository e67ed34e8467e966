/* The fuzzers' assertion, and their input as a stream of choices. */
#ifndef FUZZ_INPUT_H
#define FUZZ_INPUT_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()))
#define PICK_VALUE(values) values[consume_integer(1) % (sizeof values / sizeof *values)]

static const uint8_t *input, *input_end;

/* Consumes `byte_count` bytes as an integer. Zeros past input_end select valid calls. */
static size_t consume_integer(int byte_count)
{
    size_t value = 0;
    while (byte_count--) value = value << 8 | (input < input_end ? *input++ : 0);
    return value;
}

/* Returns true for 6 of the 256 byte values. */
static int should_inject_fault(void) { return consume_integer(1) >= 250; }

/* Returns a count from 1 to 2^bits, with an approximately log-uniform distribution. */
static size_t consume_count(int bits)
{
    const size_t limit = (size_t)2 << consume_integer(1) % (size_t)bits;
    return 1 + consume_integer((bits + 7) / 8) % limit;
}

#endif
