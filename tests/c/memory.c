/* No access is out of bounds, and the workspace sizes satisfy the contract in cbp.h. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "problem.h"

static const cbp_activation activations[] = {CBP_RELU, CBP_SIGMOID};

/* Limits the run time. Every case runs the basic operations, and the others alternate, except for
 * those with a large result. */
static int should_run(const problem *p, operation_id operation, size_t case_index)
{
    return operation < BASIC_OPERATION_COUNT ||
           ((case_index / 2 + operation) % 5 == 0 && count_results(p, operation) <= 8000);
}

/* Sizes on either side of every vector width. Inputs are read-only, and results start as NaN. */
static void test_guard_pages(size_t element_size)
{
    const int boundary_sizes[] = {1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 33, 65};
    const size_t n = ARRAY_LENGTH(boundary_sizes);
    for (size_t c = 0; c < 4 * n; c++) {
        const int sizes[] = {boundary_sizes[c % n], boundary_sizes[(3 * c + c / n) % n],
                             boundary_sizes[(c + 2 * (c / n)) % 10]};
        problem p[2] = {{.net = {3, sizes, activations, sizes[2] > 1 ? c % 3 : CBP_POISSON, 0},
                         .row_count = (size_t)boundary_sizes[(5 * c + 3 * (c / n)) % n],
                         .element_size = element_size,
                         .has_weights = c % 2,
                         .has_zeros = c % 5 == 0}};
        p[0].has_labels = p[0].net.loss == CBP_SOFTMAX;
        p[1] = p[0];
        p[1].guard = GUARD_BEFORE;
        p[1].padding = c % 4;
        set_description("%zu rows, %d-%d-%d, %zu bytes", p[0].row_count, sizes[0], sizes[1],
                        sizes[2], element_size);
        for (int side = 0; side < 2; side++) {
            init_problem(&p[side]);
            make_read_only(&p[side]);
        }
        for (operation_id operation = 0; operation < OPERATION_COUNT; operation++) {
            if (!should_run(p, operation, c)) continue;
            const call_result result = run_operation(&p[0], operation, 2),
                              other_result = run_operation(&p[1], operation, 2);
            int all_written = 1;
            for (size_t i = 0; i < result.count; i++)
                all_written &= !isnan(get_element(p, result.values, i));
            CHECK(all_written);
            CHECK(are_bitwise_equal(p, result, other_result));
            free_guarded(result.values);
            free_guarded(other_result.values);
        }
        for (int side = 0; side < 2; side++) free_problem(&p[side]);
    }
}

/* Every workspace size and alignment gives either the same result or CBP_ERROR_WORKSPACE. */
static void test_every_workspace_size(size_t element_size, operation_id operation)
{
    const int sizes[] = {5, 9, 3};
    problem p = {.net = {3, sizes, activations, CBP_SOFTMAX, 0},
                 .row_count = 3,
                 .element_size = element_size};
    init_problem(&p);
    const call_result expected = run_operation(&p, operation, 1);
    const size_t required_size = cbp_workspace_size(&p.net, p.row_count, 1),
                 max_size = required_size + 64;
    char *memory = allocate_guarded(max_size, GUARD_AFTER);
    call_result result = run_operation(&p, operation, 1);
    for (size_t size = 0; size <= max_size; size += size < 1000 || size + 200 > max_size ? 1 : 37) {
        set_description("a workspace of %zu, %zu bytes, operation %d", size, element_size,
                        (int)operation);
        memset(memory, (int)size, max_size);
        result.status =
            call_api(&p, operation, &result.cost, result.values, memory + max_size - size, size, 1);
        CHECK(are_bitwise_equal(&p, result, expected) ||
              (result.status == CBP_ERROR_WORKSPACE && size < required_size));
        CHECK(size == max_size || memory[max_size - size - 1] == (char)size);
    }
    free_guarded(memory);
    free_guarded(result.values);
    free_guarded(expected.values);
    free_problem(&p);
}

/* The workspace size is non-decreasing in the row and thread counts, and bounded. */
static void test_size_query(const cbp_net *net)
{
    size_t (*const queries[])(const cbp_net *, size_t, int) = {
        cbp_workspace_size, cbp_forward_workspace_size, cbp_derivative_workspace_size};
    for (size_t q = 0; q < ARRAY_LENGTH(queries); q++) {
        size_t previous_size = 1;
        for (size_t row_count = 0; row_count < SIZE_MAX / 2;
             row_count += 1 + row_count / (row_count < 4096 ? 32 : 2)) {
            const size_t size = queries[q](net, row_count, 3);
            set_description("query %zu for %zu rows of %d inputs", q, row_count, net->sizes[0]);
            CHECK(size >= previous_size && size >= queries[q](net, row_count, 2));
            if (queries[q] == cbp_forward_workspace_size)
                CHECK(size <= cbp_workspace_size(net, row_count, 3));
            previous_size = size;
        }
        CHECK(queries[q](net, SIZE_MAX, 3) == previous_size);
        CHECK(queries[q](net, 1000000000, 3) == previous_size);
    }
}

/* The size is non-decreasing, so if it suffices for its row count it suffices for fewer rows. */
static void test_queried_size_is_sufficient(const cbp_net *net, size_t element_size,
                                            size_t max_rows, operation_id operation_count)
{
    problem p = {.net = *net, .row_count = max_rows, .element_size = element_size};
    init_problem(&p);
    for (p.row_count = 1; p.row_count <= max_rows; p.row_count += 1 + p.row_count / 3)
        for (operation_id operation = 0; operation < operation_count; operation++) {
            set_description("%zu rows of %zu inputs, %zu bytes, operation %d", p.row_count,
                            p.input_count, element_size, (int)operation);
            const call_result result = run_operation(&p, operation, 1 + (int)(p.row_count % 3));
            CHECK_OK(result.status);
            free_guarded(result.values);
        }
    free_problem(&p);
}

static void test_one_workspace_for_all_rows(size_t element_size)
{
    const int sizes[] = {6, 17, 2};
    problem p = {.net = {3, sizes, activations, CBP_LOGISTIC, 0},
                 .row_count = 140,
                 .element_size = element_size};
    init_problem(&p);
    const size_t size = cbp_workspace_size(&p.net, p.row_count, 2);
    void *workspace = allocate_guarded(size, GUARD_AFTER);
    call_result result = run_operation(&p, JACOBIAN, 1);
    for (; p.row_count > 0; p.row_count--)
        for (operation_id operation = 0; operation < BASIC_OPERATION_COUNT; operation++) {
            set_description("%zu of 140 rows, %zu bytes, operation %d", p.row_count, element_size,
                            (int)operation);
            CHECK_OK(call_api(&p, operation, &result.cost, result.values, workspace, size, 2));
        }
    free_guarded(result.values);
    free_guarded(workspace);
    free_problem(&p);
}

void test_memory(void)
{
    const cbp_net small_net = {3, (int[]){4, 8, 3}, activations, CBP_SOFTMAX, 0};
    const cbp_net wide_net = {4, (int[]){70, 130, 20, 1}, activations, CBP_LOGISTIC, 0};
    test_size_query(&small_net);
    test_size_query(&wide_net);
    test_size_query(&(cbp_net){3, (int[]){400, 25, 10}, activations, CBP_LOGISTIC, 0});
    test_size_query(&(cbp_net){4, (int[]){784, 2048, 2048, 10}, activations, CBP_SOFTMAX, 0});
    test_size_query(&(cbp_net){2, (int[]){CBP_MAX_WIDTH, 127}, NULL, CBP_SOFTMAX, 0});
    for (size_t element_size = sizeof(float); element_size <= sizeof(double); element_size *= 2) {
        test_guard_pages(element_size);
        for (operation_id operation = 0; operation < BASIC_OPERATION_COUNT; operation++)
            test_every_workspace_size(element_size, operation);
        test_queried_size_is_sufficient(&small_net, element_size, 10000, BASIC_OPERATION_COUNT);
        test_queried_size_is_sufficient(&small_net, element_size, 50, OPERATION_COUNT);
        test_queried_size_is_sufficient(&wide_net, element_size, 250, BASIC_OPERATION_COUNT);
        test_one_workspace_for_all_rows(element_size);
    }
    set_description("subnormal numbers after the calls");
    volatile double smallest_normal = DBL_MIN;
    CHECK(smallest_normal / 2 > 0);
}
