/* Assertions that count their failures, and the test suites that main runs. */
#ifndef CHECK_H
#define CHECK_H

#include "cbp.h"

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof *(array))
#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)
#define CHECK_STATUS(call, expected) check_status((call), (expected), #call, __FILE__, __LINE__)
#define CHECK_OK(call) CHECK_STATUS(call, CBP_OK)
#define CHECK_NEAR(value, expected, tolerance)                                                     \
    check_near((value), (expected), (tolerance), #value, __FILE__, __LINE__)

void check(int condition, const char *text, const char *file, int line);
void check_status(cbp_status status, cbp_status expected, const char *text, const char *file,
                  int line);
void check_near(double value, double expected, double tolerance, const char *text, const char *file,
                int line);

/* Sets the description of the current test case, which failure messages include. */
void set_description(const char *format, ...) __attribute__((format(printf, 1, 2)));

void test_correctness(void);
void test_errors(void);
void test_missing_instruction_set(void);
void test_memory(void);
void test_threads(void);
void test_models(void);
void test_training(void);

#endif
