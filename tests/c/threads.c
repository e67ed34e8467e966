/* Results are bitwise identical for any n_threads, and for concurrent callers of one network. */
#include <pthread.h>
#include <string.h>

#include "problem.h"

static const cbp_activation activations[] = {CBP_TANH, CBP_RELU};

static void test_thread_counts(problem p)
{
    const int thread_counts[] = {2, 3, 8};
    init_problem(&p);
    for (operation_id operation = 0; operation < BASIC_OPERATION_COUNT; operation++) {
        const call_result expected = run_operation(&p, operation, 1);
        for (size_t c = 0; c < ARRAY_LENGTH(thread_counts); c++) {
            set_description("%zu rows, %zu bytes, operation %d, %d threads", p.row_count,
                            p.element_size, (int)operation, thread_counts[c]);
            const call_result result = run_operation(&p, operation, thread_counts[c]);
            CHECK(are_bitwise_equal(&p, result, expected));
            free_guarded(result.values);
        }
        free_guarded(expected.values);
    }
    free_problem(&p);
}

/* Compares one thread with three. */
static void test_derivative_threads(problem p, operation_id operation)
{
    set_description("%zu rows, %zu bytes, operation %d", p.row_count, p.element_size,
                    (int)operation);
    init_problem(&p);
    const call_result expected = run_operation(&p, operation, 1),
                      result = run_operation(&p, operation, 3);
    CHECK(are_bitwise_equal(&p, result, expected));
    free_guarded(expected.values);
    free_guarded(result.values);
    free_problem(&p);
}

/* Each job is just long enough for two workers. */
static void test_derivative_thread_counts(size_t element_size)
{
    const cbp_net narrow_net = {3, (int[]){8, 48, 2}, activations, CBP_SOFTMAX, 0};
    const cbp_net wide_net = {3, (int[]){130, 130, 2}, activations, CBP_LOGISTIC, 0};
    const char *isa = cbp_instruction_set();
    const size_t lane_count = (!strcmp(isa, "avx512") ? 64
                               : !strcmp(isa, "avx2") ? 32
                                                      : 16) /
                              element_size;
    const size_t vector_counts[OPERATION_COUNT] = {[VJP_THETA] = 137,
                                                   [VJP_X] = 137,
                                                   [JVP] = 125,
                                                   [HESSIAN_PRODUCT] = 63,
                                                   [GAUSS_NEWTON_PRODUCT] = 94,
                                                   [PARAMETER_JACOBIAN] = 29,
                                                   [INPUT_HESSIAN] = 17};
    problem p = {.net = narrow_net, .element_size = element_size, .has_weights = 1, .l2 = 1};
    for (operation_id operation = BASIC_OPERATION_COUNT; operation < OPERATION_COUNT; operation++) {
        p.row_count = vector_counts[operation] * lane_count + 1;
        test_derivative_threads(p, operation);
    }
    /* The rows share one tile. */
    p.net = wide_net;
    p.row_count = 2 * lane_count + 3;
    test_derivative_threads(p, HESSIAN_PRODUCT);
}

typedef struct caller {
    pthread_t thread;
    const problem *shared_problem;
    const call_result *expected; /* per operation */
    int n_threads, match_count;
} caller;

enum { CALL_COUNT = 2 * BASIC_OPERATION_COUNT };

static void *run_caller(void *argument)
{
    caller *self = argument;
    for (int i = 0; i < CALL_COUNT; i++) {
        const call_result result =
            run_operation(self->shared_problem, i % BASIC_OPERATION_COUNT, self->n_threads);
        self->match_count += are_bitwise_equal(self->shared_problem, result,
                                               self->expected[i % BASIC_OPERATION_COUNT]);
        free_guarded(result.values);
    }
    return NULL;
}

static void test_shared_network(problem p)
{
    call_result expected[BASIC_OPERATION_COUNT];
    caller callers[4];
    set_description("a shared network, %zu bytes", p.element_size);
    init_problem(&p);
    make_read_only(&p);
    for (operation_id operation = 0; operation < BASIC_OPERATION_COUNT; operation++)
        expected[operation] = run_operation(&p, operation, 1);
    for (size_t c = 0; c < ARRAY_LENGTH(callers); c++) {
        callers[c] =
            (caller){.shared_problem = &p, .expected = expected, .n_threads = 1 + (int)c % 2};
        CHECK(pthread_create(&callers[c].thread, NULL, run_caller, &callers[c]) == 0);
    }
    for (size_t c = 0; c < ARRAY_LENGTH(callers); c++) {
        CHECK(pthread_join(callers[c].thread, NULL) == 0);
        CHECK(callers[c].match_count == CALL_COUNT);
    }
    for (operation_id operation = 0; operation < BASIC_OPERATION_COUNT; operation++)
        free_guarded(expected[operation].values);
    free_problem(&p);
}

void test_threads(void)
{
    const cbp_net narrow_net = {3, (int[]){40, 25, 3}, activations, CBP_SOFTMAX, 0};
    const cbp_net wide_net = {4, (int[]){200, 200, 70, 2}, activations, CBP_LOGISTIC, 0};
    for (size_t element_size = sizeof(float); element_size <= sizeof(double); element_size *= 2) {
        /* Many rows are split into shards; a few rows on wide layers, by blocks of weights. */
        problem many_rows = {.net = narrow_net,
                             .row_count = 2003,
                             .element_size = element_size,
                             .has_weights = 1,
                             .l2 = 1};
        test_thread_counts(many_rows);
        test_thread_counts(
            (problem){.net = wide_net, .row_count = 67, .element_size = element_size, .l2 = 1});
        many_rows.row_count = 503;
        test_shared_network(many_rows);
        test_derivative_thread_counts(element_size);
    }
}
