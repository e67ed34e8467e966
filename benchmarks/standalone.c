/* The timing loop of standalone.py, which calls it through ctypes. */
#define _POSIX_C_SOURCE 200809L
#include <time.h>

enum { MAX_COLUMNS = 1024 };

/* The seconds per call of `predict`, on `row_count` rows in turn. If `is_dependent`, each row
 * waits for the previous result, as in a simulation's time steps. Otherwise the CPU overlaps them.
 */
double measure_row_seconds(int (*predict)(const float *x, float *y), const float *rows,
                           int row_count, int input_count, int repeat_count, int is_dependent)
{
    static float y[MAX_COLUMNS];
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int repeat = 0; repeat < repeat_count; repeat++)
        if (is_dependent) /* the offset is 0, which neither the compiler nor the CPU knows */
            for (int i = 0; i < row_count; i++)
                predict(rows + i * input_count + (int)(y[0] * 0), y);
        else
            for (int i = 0; i < row_count; i++) predict(rows + i * input_count, y);
    clock_gettime(CLOCK_MONOTONIC, &end);
    const double seconds =
        (double)(end.tv_sec - start.tv_sec) + 1e-9 * (double)(end.tv_nsec - start.tv_nsec);
    return seconds / repeat_count / row_count;
}
