/* Every status code, from each kind of argument that should cause it. */
#include <float.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#include "problem.h"

enum { ROW_COUNT = 37 }; /* more than one block of the validation loops, with a remainder */
enum { PARAM_COUNT = 4 * 5 + 6 * 2 };
static const int sizes[] = {3, 5, 2};
static const cbp_activation activations[] = {CBP_RELU};
static const cbp_net valid_net = {3, sizes, activations, CBP_LOGISTIC, 0};
static char workspace[1 << 20];
static double results[ROW_COUNT * 2 * PARAM_COUNT], cost;

static int is_curvature_product(operation_id operation)
{
    return operation == HESSIAN_PRODUCT || operation == GAUSS_NEWTON_PRODUCT;
}

static int has_targets(operation_id operation)
{
    return operation == GRADIENT || operation == COST || is_curvature_product(operation);
}

static cbp_status get_status(const problem *p, operation_id operation)
{
    return call_api(p, operation, &cost, results, workspace, sizeof workspace, 1);
}

/* Checks the status for a copy of p in which `field` is `value`. */
#define CHECK_WITH_FIELD(field, value, expected)                                                   \
    do {                                                                                           \
        problem modified = p;                                                                      \
        modified.field = value;                                                                    \
        CHECK_STATUS(get_status(&modified, operation), expected);                                  \
    } while (0)

/* Returns the status for p with array[i] temporarily set to `value`. */
static cbp_status get_status_with_element(const problem *p, operation_id operation, void *array,
                                          size_t i, double value)
{
    const double original = get_element(p, array, i);
    set_element(p, array, i, value);
    const cbp_status status = get_status(p, operation);
    set_element(p, array, i, original);
    return status;
}

static void test_messages(void)
{
    set_description("messages");
    for (int a = CBP_OK; a <= CBP_ERROR_PLATFORM + 1; a++) {
        CHECK(strlen(cbp_strerror((cbp_status)a)) > 5);
        for (int b = CBP_OK; b < a; b++)
            CHECK(strcmp(cbp_strerror((cbp_status)a), cbp_strerror((cbp_status)b)) != 0);
    }
}

static void test_networks(void)
{
    const int one_output[] = {3, 1};
    const struct {
        cbp_net net;
        cbp_status status;
    } cases[] = {
        {{3, NULL, activations, CBP_LOGISTIC, 0}, CBP_ERROR_NULL},
        {{3, sizes, NULL, CBP_LOGISTIC, 0}, CBP_ERROR_NULL},
        {{1, sizes, activations, CBP_LOGISTIC, 0}, CBP_ERROR_SIZES},
        {{INT_MIN, sizes, activations, CBP_LOGISTIC, 0}, CBP_ERROR_SIZES},
        {{3, (int[]){3, 0, 2}, activations, CBP_LOGISTIC, 0}, CBP_ERROR_SIZES},
        {{3, (int[]){3, 5, -2}, activations, CBP_LOGISTIC, 0}, CBP_ERROR_SIZES},
        {{3, sizes, (cbp_activation[]){(cbp_activation)127}, CBP_LOGISTIC, 0},
         CBP_ERROR_ACTIVATION},
        {{3, sizes, (cbp_activation[]){(cbp_activation)-1}, CBP_LOGISTIC, 0}, CBP_ERROR_ACTIVATION},
        {{3, sizes, activations, (cbp_loss)127, 0}, CBP_ERROR_LOSS},
        {{3, sizes, activations, (cbp_loss)-1, 0}, CBP_ERROR_LOSS},
        {{2, one_output, NULL, CBP_SOFTMAX, 0}, CBP_ERROR_LOSS},
        {{3, sizes, activations, CBP_HUBER, 0}, CBP_ERROR_LOSS},
        {{3, sizes, activations, CBP_HUBER, INFINITY}, CBP_ERROR_LOSS},
        {{3, sizes, activations, CBP_QUANTILE, 1}, CBP_ERROR_LOSS},
        {{3, sizes, activations, CBP_QUANTILE, NAN}, CBP_ERROR_LOSS},
        {{CBP_MAX_LAYERS + 1, sizes, activations, CBP_LOGISTIC, 0}, CBP_ERROR_LIMIT},
        {{2, (int[]){CBP_MAX_WIDTH + 1, 1}, NULL, CBP_LOGISTIC, 0}, CBP_ERROR_LIMIT},
        {{2, (int[]){INT_MAX, INT_MAX}, NULL, CBP_LOGISTIC, 0}, CBP_ERROR_LIMIT},
        {{2, (int[]){65535, 65536}, NULL, CBP_LOGISTIC, 0}, CBP_ERROR_LIMIT}, /* 2^32 weights */
    };
    problem p = {.net = valid_net, .row_count = ROW_COUNT, .element_size = sizeof(double)};
    init_problem(&p);
    for (size_t c = 0; c < ARRAY_LENGTH(cases); c++) {
        const cbp_net *net = &cases[c].net;
        set_description("network %zu", c);
        CHECK_STATUS(cbp_check_net(net), cases[c].status);
        CHECK(cbp_n_params(net) == 0);
        CHECK(cbp_workspace_size(net, 1, 1) == 0 && cbp_forward_workspace_size(net, 1, 1) == 0);
        CHECK(cbp_derivative_workspace_size(net, 1, 1) == 0);
        for (operation_id operation = 0; operation < OPERATION_COUNT; operation++)
            CHECK_WITH_FIELD(net, *net, cases[c].status);
    }
    set_description("no network");
    CHECK_STATUS(cbp_check_net(NULL), CBP_ERROR_NULL);
    CHECK(cbp_n_params(NULL) == 0 && cbp_workspace_size(NULL, 1, 1) == 0);
    CHECK(cbp_derivative_workspace_size(NULL, 1, 1) == 0);
    CHECK_STATUS(cbp_forward_f64(NULL, p.theta, p.x, 1, 3, results, workspace, sizeof workspace, 1),
                 CBP_ERROR_NULL);
    free_problem(&p);
}

static void test_arguments(size_t element_size, operation_id operation)
{
    const int sums_rows = has_targets(operation) || operation == VJP_THETA;
    /* The other operations share the forward pass of these, so a sample of x and theta suffices. */
    const size_t step = operation < BASIC_OPERATION_COUNT ? 1 : 13;
    problem p = {.net = valid_net, .row_count = ROW_COUNT, .element_size = element_size};
    set_description("arguments, %zu bytes, operation %d", element_size, (int)operation);
    init_problem(&p);
    CHECK_OK(get_status(&p, operation));
    CHECK_WITH_FIELD(theta, NULL, CBP_ERROR_NULL);
    CHECK_WITH_FIELD(x, NULL, CBP_ERROR_NULL);
    CHECK_STATUS(call_api(&p, operation, NULL, NULL, workspace, sizeof workspace, 1),
                 CBP_ERROR_NULL);
    CHECK_STATUS(call_api(&p, operation, &cost, results, NULL, sizeof workspace, 1),
                 CBP_ERROR_NULL);

    CHECK_WITH_FIELD(row_count, 0, sums_rows ? CBP_ERROR_ROWS : CBP_OK);
    CHECK_WITH_FIELD(row_count, SIZE_MAX, CBP_ERROR_ROWS);
    CHECK_WITH_FIELD(row_count, SIZE_MAX / 8 + 2, CBP_ERROR_ROWS);
    CHECK_WITH_FIELD(x_stride, SIZE_MAX, CBP_ERROR_ROWS);
    CHECK_WITH_FIELD(x_stride, 2, CBP_ERROR_STRIDE);
    CHECK_WITH_FIELD(x_stride, 0, CBP_ERROR_STRIDE);

    for (int n_threads = -1; n_threads <= 0; n_threads++) {
        CHECK_STATUS(
            call_api(&p, operation, &cost, results, workspace, sizeof workspace, n_threads),
            CBP_ERROR_THREADS);
        CHECK(query_workspace_size(&p, operation, n_threads) == 0);
    }
    CHECK_OK(call_api(&p, operation, &cost, results, workspace, sizeof workspace, INT_MAX));
    CHECK_STATUS(call_api(&p, operation, &cost, results, workspace, 0, 1), CBP_ERROR_WORKSPACE);

    const double nonfinite_values[] = {NAN, INFINITY, -INFINITY};
    for (size_t v = 0; v < ARRAY_LENGTH(nonfinite_values); v++) {
        set_description("%g, %zu bytes, operation %d", nonfinite_values[v], element_size,
                        (int)operation);
        for (size_t i = 0; i < ROW_COUNT * p.input_count; i += step)
            CHECK_STATUS(get_status_with_element(&p, operation, p.x, i, nonfinite_values[v]),
                         CBP_ERROR_NOT_FINITE);
        for (size_t i = 0; i < p.n_params; i += step)
            CHECK_STATUS(get_status_with_element(&p, operation, p.theta, i, nonfinite_values[v]),
                         CBP_ERROR_NOT_FINITE);
    }
    set_description("overflow, %zu bytes, operation %d", element_size, (int)operation);
    p.net.loss = CBP_POISSON;
    CHECK_OK(get_status(&p, operation));
    CHECK_STATUS(get_status_with_element(&p, operation, p.theta, 20, 1000), CBP_ERROR_NOT_FINITE);
    free_problem(&p);
}

/* The first and last values of `vector`, and one between them. */
static void check_nonfinite_vector(const problem *p, operation_id operation, void *vector,
                                   size_t count)
{
    const size_t indices[] = {0, count / 2, count - 1};
    for (size_t i = 0; i < ARRAY_LENGTH(indices); i++) {
        CHECK_STATUS(get_status_with_element(p, operation, vector, indices[i], NAN),
                     CBP_ERROR_NOT_FINITE);
        CHECK_STATUS(get_status_with_element(p, operation, vector, indices[i], INFINITY),
                     CBP_ERROR_NOT_FINITE);
    }
}

/* The cotangent and the tangents of the products. */
static void test_vectors(size_t element_size, operation_id operation)
{
    problem p = {.net = valid_net, .row_count = ROW_COUNT, .element_size = element_size};
    set_description("vectors, %zu bytes, operation %d", element_size, (int)operation);
    init_problem(&p);
    if (operation == JVP) {
        problem without_x_tangent = p;
        without_x_tangent.x_tangent = NULL;
        CHECK_OK(get_status(&without_x_tangent, operation));
        without_x_tangent.theta_tangent = NULL;
        CHECK_STATUS(get_status(&without_x_tangent, operation), CBP_ERROR_NULL);
        check_nonfinite_vector(&p, operation, p.x_tangent, ROW_COUNT * p.input_count);
    }
    if (operation == VJP_THETA || operation == VJP_X) {
        CHECK_WITH_FIELD(cotangent, NULL, CBP_ERROR_NULL);
        check_nonfinite_vector(&p, operation, p.cotangent, ROW_COUNT * p.output_count);
    } else {
        CHECK_WITH_FIELD(theta_tangent, NULL, operation == JVP ? CBP_OK : CBP_ERROR_NULL);
        check_nonfinite_vector(&p, operation, p.theta_tangent, PARAM_COUNT);
    }
    free_problem(&p);
}

static void test_labels(size_t element_size, operation_id operation)
{
    const int32_t invalid_labels[] = {-1, 2, INT32_MIN, INT32_MAX};
    problem p = {
        .net = valid_net, .row_count = ROW_COUNT, .element_size = element_size, .has_labels = 1};
    set_description("labels, %zu bytes, operation %d", element_size, (int)operation);
    init_problem(&p);
    for (size_t i = 0; i < ROW_COUNT; i++) {
        p.labels[i] = invalid_labels[i % ARRAY_LENGTH(invalid_labels)];
        CHECK_STATUS(get_status(&p, operation), CBP_ERROR_LABEL);
        p.labels[i] = 0;
    }
    CHECK_OK(get_status(&p, operation));
    CHECK_WITH_FIELD(net.loss, CBP_SQUARED_ERROR, CBP_ERROR_LABEL);
    CHECK_WITH_FIELD(net.sizes, ((int[]){3, 5, 1}), CBP_ERROR_LABEL);
    CHECK_WITH_FIELD(labels, NULL, CBP_ERROR_TARGET);
    CHECK_WITH_FIELD(targets, p.x, CBP_ERROR_TARGET);
    free_problem(&p);
}

static void test_targets_and_weights(size_t element_size, operation_id operation)
{
    const double invalid_values[] = {-0.5, NAN, INFINITY, -INFINITY};
    problem p = {
        .net = valid_net, .row_count = ROW_COUNT, .element_size = element_size, .has_weights = 1};
    p.net.loss_parameter = 0.5;
    init_problem(&p);
    for (cbp_loss loss = CBP_LOGISTIC; loss <= CBP_POISSON; loss++) {
        const int is_classification = loss == CBP_LOGISTIC || loss == CBP_SOFTMAX;
        set_description("targets, %zu bytes, operation %d, loss %d", element_size, (int)operation,
                        (int)loss);
        p.net.loss = loss;
        for (size_t i = 0; i < ROW_COUNT * p.output_count; i += ROW_COUNT * p.output_count - 1) {
            CHECK_STATUS(get_status_with_element(&p, operation, p.targets, i, NAN),
                         CBP_ERROR_TARGET);
            CHECK_STATUS(get_status_with_element(&p, operation, p.targets, i, INFINITY),
                         CBP_ERROR_TARGET);
            CHECK_STATUS(get_status_with_element(&p, operation, p.targets, i, 1.5),
                         is_classification ? CBP_ERROR_TARGET : CBP_OK);
            CHECK_STATUS(get_status_with_element(&p, operation, p.targets, i, -0.5),
                         is_classification || loss == CBP_POISSON ? CBP_ERROR_TARGET : CBP_OK);
        }
    }
    set_description("weights and l2, %zu bytes, operation %d", element_size, (int)operation);
    for (size_t v = 0; v < ARRAY_LENGTH(invalid_values); v++) {
        CHECK_WITH_FIELD(l2, invalid_values[v], CBP_ERROR_PENALTY);
        CHECK_STATUS(get_status_with_element(&p, operation, p.weights, 0, invalid_values[v]),
                     CBP_ERROR_WEIGHT);
        CHECK_STATUS(
            get_status_with_element(&p, operation, p.weights, ROW_COUNT - 1, invalid_values[v]),
            CBP_ERROR_WEIGHT);
    }

    /* Equal weights of any magnitude give the unweighted cost, or product. */
    CHECK_WITH_FIELD(weights, NULL, CBP_OK);
    const int is_product = is_curvature_product(operation);
    const double unweighted_value = is_product ? get_element(&p, results, PARAM_COUNT - 1) : cost,
                 equal_weights[] = {FLT_MAX, FLT_MIN, 0};
    for (size_t v = 0; v < ARRAY_LENGTH(equal_weights); v++) {
        for (size_t i = 0; i < ROW_COUNT; i++) set_element(&p, p.weights, i, equal_weights[v]);
        CHECK_STATUS(get_status(&p, operation), equal_weights[v] > 0 ? CBP_OK : CBP_ERROR_WEIGHT);
        const double value = is_product ? get_element(&p, results, PARAM_COUNT - 1) : cost;
        if (equal_weights[v] > 0) CHECK_NEAR(value, unweighted_value, 1e-6);
    }
    free_problem(&p);
}

void test_errors(void)
{
    test_messages();
    test_networks();
    for (size_t element_size = sizeof(float); element_size <= sizeof(double); element_size *= 2) {
        for (operation_id operation = 0; operation < OPERATION_COUNT; operation++) {
            test_arguments(element_size, operation);
            if (operation >= VJP_THETA && operation <= GAUSS_NEWTON_PRODUCT)
                test_vectors(element_size, operation);
            if (!has_targets(operation)) continue;
            test_labels(element_size, operation);
            test_targets_and_weights(element_size, operation);
        }
    }
}

void test_missing_instruction_set(void)
{
    problem p = {.net = valid_net, .row_count = ROW_COUNT, .element_size = sizeof(double)};
    init_problem(&p);
    for (operation_id operation = 0; operation < OPERATION_COUNT; operation++) {
        CHECK_STATUS(get_status(&p, operation), CBP_ERROR_ISA);
        /* The status must be the same with the workspace size that cbp reports. */
        const call_result result = run_operation(&p, operation, 1);
        CHECK_STATUS(result.status, CBP_ERROR_ISA);
        free_guarded(result.values);
    }
    free_problem(&p);
}
