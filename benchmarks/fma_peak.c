/* Prints this CPU's multiply-add peak in float64 GFLOP/s: fma_peak THREADS.
 * Build with -O2 -march=native -ffp-contract=fast -pthread -DBYTES=<vector width>. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef double vector __attribute__((vector_size(BYTES)));

/* Enough independent accumulators to hide the latency, and few enough to stay in registers. */
#if defined(__aarch64__) || BYTES == 64
enum { ACCUMULATORS = 24 };
#else
enum { ACCUMULATORS = 12 };
#endif
enum { LANES = BYTES / sizeof(double), STEPS = 10000000, TRIALS = 7 };

static volatile double factor = 0.5, addend = 1.0;

static void *run_multiply_adds(void *result) {
    const vector zero = {0}, a = zero + factor, b = zero + addend;
    vector sums[ACCUMULATORS];
    for (int c = 0; c < ACCUMULATORS; c++) sums[c] = b * (double)c;
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 24
        for (int c = 0; c < ACCUMULATORS; c++) sums[c] = sums[c] * a + b;
    }
    vector total = zero;
    for (int c = 0; c < ACCUMULATORS; c++) total += sums[c];
    for (int lane = 0; lane < LANES; lane++) *(double *)result += total[lane];
    return NULL;
}

static double get_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(int argc, char **argv) {
    const int n_threads = argc == 2 ? atoi(argv[1]) : 0;
    if (n_threads < 1 || n_threads > 4096) {
        fputs("usage: fma_peak THREADS (1 to 4096)\n", stderr);
        return 2;
    }
    pthread_t threads[n_threads];
    double results[n_threads], peak_gflops = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        const double start = get_seconds();
        for (int t = 0; t < n_threads; t++) {
            results[t] = 0;
            if (pthread_create(&threads[t], NULL, run_multiply_adds, &results[t])) {
                fputs("fma_peak: cannot start a thread\n", stderr);
                return 1;
            }
        }
        for (int t = 0; t < n_threads; t++) pthread_join(threads[t], NULL);
        const double gflops =
            2e-9 * LANES * ACCUMULATORS * STEPS * n_threads / (get_seconds() - start);
        if (gflops > peak_gflops) peak_gflops = gflops;
    }
    printf("%.1f\n", peak_gflops);
    return 0;
}
