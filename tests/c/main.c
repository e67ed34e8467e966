/* Tests the C API: test_api [ISA]. ISA is the instruction set that cbp must select, or "none". */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "check.h"

enum { MAX_MESSAGES = 20 };
static long check_count, failure_count;
static char description[200];

void set_description(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(description, sizeof description, format, arguments);
    va_end(arguments);
}

/* Counts a check, and returns whether it printed the prefix of a failure message. */
static int record_check(int condition, const char *text, const char *file, int line)
{
    check_count++;
    if (condition || ++failure_count > MAX_MESSAGES) return 0;
    fprintf(stderr, "%s:%d: %s: %s ", file, line, description, text);
    return 1;
}

void check(int condition, const char *text, const char *file, int line)
{
    if (record_check(condition, text, file, line)) fputs("is false\n", stderr);
}

void check_status(cbp_status status, cbp_status expected, const char *text, const char *file,
                  int line)
{
    if (record_check(status == expected, text, file, line))
        fprintf(stderr, "returned \"%s\", not \"%s\"\n", cbp_strerror(status),
                cbp_strerror(expected));
}

void check_near(double value, double expected, double tolerance, const char *text, const char *file,
                int line)
{
    if (record_check(fabs(value - expected) <= tolerance, text, file, line))
        fprintf(stderr, "is %.17g, not within %g of %.17g\n", value, tolerance, expected);
}

int main(int argc, char **argv)
{
    const char *isa = cbp_instruction_set() ? cbp_instruction_set() : "none";
    set_description("instruction set %s", isa);
    CHECK(argc > 1 ? strcmp(isa, argv[1]) == 0 : cbp_instruction_set() != NULL);
    if (cbp_instruction_set()) {
        test_correctness();
        test_errors();
        test_memory();
        test_threads();
        test_models();
        test_training();
    } else {
        test_missing_instruction_set();
    }
    printf("%s: %ld checks, %ld failed\n", isa, check_count, failure_count);
    return failure_count > 0;
}
