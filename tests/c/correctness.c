/* Known values, and every activation and loss against reference.c and finite differences. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "problem.h"

static double get_tolerance(const problem *p)
{
    return p->element_size == sizeof(float) ? 2e-5 : 1e-12;
}

/* The network of the course's checkNNGradients. */
static void test_course_network(size_t element_size)
{
    const int sizes[] = {3, 5, 3};
    const cbp_activation activations[] = {CBP_SIGMOID};
    const double expected_costs[] = {2.100950569902465, 2.146359815024358};
    const double expected_bias_gradient[] = {0.314544970054, 0.111056588217, 0.0974006969644};
    problem p = {.net = {3, sizes, activations, CBP_LOGISTIC, 0},
                 .row_count = 5,
                 .element_size = element_size};
    p.has_labels = 1;
    set_description("the course's network, %zu bytes", element_size);
    init_problem(&p);
    CHECK(p.n_params == 38);
    for (size_t i = 0; i < 38; i++) set_element(&p, p.theta, i, sin((double)(i % 20 + 1)) / 10);
    for (size_t i = 0; i < 5; i++) {
        p.labels[i] = (int32_t)(i + 1) % 3;
        for (size_t j = 0; j < 3; j++)
            set_element(&p, p.x, 3 * i + j, sin((double)(5 * j + i + 1)) / 10);
    }
    for (int has_penalty = 0; has_penalty < 2; has_penalty++) {
        p.l2 = 3 * has_penalty;
        const call_result result = run_operation(&p, GRADIENT, 1);
        CHECK_OK(result.status);
        CHECK_NEAR(result.cost, expected_costs[has_penalty], get_tolerance(&p));
        for (size_t k = 0; k < 3; k++)
            CHECK_NEAR(get_element(&p, result.values, 20 + k), expected_bias_gradient[k],
                       get_tolerance(&p));
        free_guarded(result.values);
    }
    free_problem(&p);
}

static void test_saturated_logit(size_t element_size, double logit)
{
    const int sizes[] = {1, 1};
    problem p = {
        .net = {2, sizes, NULL, CBP_LOGISTIC, 0}, .row_count = 1, .element_size = element_size};
    set_description("a logit of %g, %zu bytes", logit, element_size);
    init_problem(&p);
    set_element(&p, p.theta, 0, logit);
    set_element(&p, p.x, 0, 0);
    set_element(&p, p.targets, 0, 0);
    const call_result result = run_operation(&p, GRADIENT, 1);
    CHECK_OK(result.status);
    CHECK_NEAR(result.cost, logit, get_tolerance(&p));
    CHECK_NEAR(get_element(&p, result.values, 0), 1, get_tolerance(&p));
    free_guarded(result.values);
    free_problem(&p);
}

/* Compares both widths with the reference, differentiating by about `sample_count` parameters,
 * inputs and rows, which are evenly spaced and include the last. */
static void compare_with_reference(problem specification, size_t sample_count)
{
    const double step = 1e-6;
    problem problems[2] = {specification, specification}, *problem_f64 = &problems[0];
    call_result results[2][BASIC_OPERATION_COUNT];
    for (int w = 0; w < 2; w++) {
        problems[w].element_size = w ? sizeof(float) : sizeof(double);
        init_problem(&problems[w]);
        for (operation_id operation = 0; operation < BASIC_OPERATION_COUNT; operation++) {
            results[w][operation] = run_operation(&problems[w], operation, 2);
            CHECK_OK(results[w][operation].status);
        }
    }
#define CHECK_BOTH_WIDTHS(operation, index, expected, extra_tolerance)                             \
    for (int w = 0; w < 2; w++)                                                                    \
    CHECK_NEAR(get_element(&problems[w], results[w][operation].values, index), expected,           \
               (get_tolerance(&problems[w]) + (extra_tolerance)) * (1 + fabs(expected)))
#define FOR_EACH_SAMPLE(i, n) for (size_t i = (n) - 1; i < (n); i -= (n) / sample_count + 1)

    const double cost = compute_reference_cost(problem_f64);
    for (int w = 0; w < 2; w++) {
        CHECK_NEAR(results[w][GRADIENT].cost, cost, get_tolerance(&problems[w]) * cost);
        CHECK_NEAR(results[w][COST].cost, cost, get_tolerance(&problems[w]) * cost);
    }

    double *theta = problem_f64->theta, *x = problem_f64->x;
    FOR_EACH_SAMPLE(i, problem_f64->n_params)
    {
        const double original = theta[i];
        theta[i] = original + step;
        const double cost_plus = compute_reference_cost(problem_f64);
        theta[i] = original - step;
        const double derivative = (cost_plus - compute_reference_cost(problem_f64)) / (2 * step);
        theta[i] = original;
        CHECK_BOTH_WIDTHS(GRADIENT, i, derivative, 1e-8 * (1 + cost));
    }

    double h[MAX_UNITS], h_minus[MAX_UNITS];
    FOR_EACH_SAMPLE(row, problem_f64->row_count)
    {
        const size_t output_offset = row * problem_f64->output_count;
        compute_reference_outputs(problem_f64, row, h);
        for (size_t k = 0; k < problem_f64->output_count; k++)
            CHECK_BOTH_WIDTHS(FORWARD, output_offset + k, h[k], 0);
        FOR_EACH_SAMPLE(j, problem_f64->input_count)
        {
            double *input = x + row * problem_f64->x_stride + j;
            const double original = *input;
            *input = original + step;
            compute_reference_outputs(problem_f64, row, h);
            *input = original - step;
            compute_reference_outputs(problem_f64, row, h_minus);
            *input = original;
            for (size_t k = 0; k < problem_f64->output_count; k++)
                CHECK_BOTH_WIDTHS(JACOBIAN, (output_offset + k) * problem_f64->input_count + j,
                                  (h[k] - h_minus[k]) / (2 * step), 1e-8);
        }
    }

    /* Compares float with double on all values, including those not sampled. */
    for (operation_id operation = 0; operation < BASIC_OPERATION_COUNT; operation++) {
        for (size_t i = 0; i < results[0][operation].count; i++) {
            const double value = get_element(problem_f64, results[0][operation].values, i);
            CHECK_NEAR(get_element(&problems[1], results[1][operation].values, i), value,
                       get_tolerance(&problems[1]) * (1 + fabs(value)));
        }
        for (int w = 0; w < 2; w++) free_guarded(results[w][operation].values);
    }
    for (int w = 0; w < 2; w++) free_problem(&problems[w]);
}

static void test_every_activation_and_loss(void)
{
    const int sizes[] = {3, 5, 4, 3};
    for (cbp_activation activation = CBP_SIGMOID; activation <= LAST_ACTIVATION; activation++)
        for (cbp_loss loss = CBP_LOGISTIC; loss <= LAST_LOSS; loss++)
            for (int has_labels = 0; has_labels <= (loss <= CBP_SOFTMAX); has_labels++) {
                const cbp_activation activations[] = {activation, LAST_ACTIVATION - activation};
                set_description("activation %d, loss %d, labels %d", (int)activation, (int)loss,
                                has_labels);
                compare_with_reference((problem){.net = {4, sizes, activations, loss, 0.3},
                                                 .row_count = 19,
                                                 .padding = activation % 3,
                                                 .has_labels = has_labels,
                                                 .has_weights = (activation + loss) % 2,
                                                 .l2 = 0.7},
                                       100);
            }
}

/* No hidden layer, one row, one output, wide layers, zeros to skip, and very many rows. */
static void test_shapes(void)
{
    static const struct {
        size_t row_count;
        int n_layers, sizes[4], has_zeros;
    } cases[] = {{1, 2, {1, 1}, 0},           {70, 2, {17, 33}, 0},    {1, 3, {400, 25, 10}, 0},
                 {3, 4, {65, 130, 67, 2}, 0}, {131, 3, {33, 9, 1}, 0}, {37, 3, {200, 130, 3}, 1},
                 {1003, 3, {16, 7, 4}, 0},    {40000, 2, {2, 1}, 0}};
    const cbp_activation activations[] = {CBP_ELU, CBP_TANH};
    for (size_t c = 0; c < ARRAY_LENGTH(cases); c++) {
        set_description("shape %zu", c);
        compare_with_reference(
            (problem){.net = {cases[c].n_layers, cases[c].sizes, activations, CBP_LOGISTIC, 0},
                      .row_count = cases[c].row_count,
                      .padding = c % 2,
                      .has_zeros = cases[c].has_zeros,
                      .l2 = 1},
            5);
    }
}

/* The products and the second derivatives. Float64 is compared with finite differences and with the
 * explicit Jacobians, and float32 with float64. */

static const double STEP = 1e-6, DIFFERENCE_TOLERANCE = 1e-7, ROUNDING_TOLERANCE = 1e-12;

#define CHECK_RELATIVE(value, expected, tolerance)                                                 \
    CHECK_NEAR(value, expected, (tolerance) * (1 + fabs(expected)))

/* Returns the values of an operation that must succeed. The caller frees them with free_guarded. */
static void *compute_values(const problem *p, operation_id operation)
{
    const call_result result = run_operation(p, operation, 2);
    CHECK_OK(result.status);
    return result.values;
}

static double compute_dot_product(const double *a, const double *b, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += a[i] * b[i];
    return sum;
}

/* Returns the central differences of `operation` along p's tangents, of which one may be NULL. The
 * caller frees them. reference.c computes FORWARD, and the tests above cover the other operations.
 */
static double *differentiate_along_tangents(const problem *p, operation_id operation)
{
    const size_t count = count_results(p, operation);
    const double *theta_tangent = p->theta_tangent, *x_tangent = p->x_tangent;
    double *derivatives = calloc(count, sizeof(double)),
           *theta = malloc(p->n_params * sizeof(double));
    double *x = malloc(p->row_count * p->input_count * sizeof(double));
    problem shifted = *p;
    shifted.theta = theta, shifted.x = x, shifted.x_stride = p->input_count;
    for (int sign = -1; sign <= 1; sign += 2) {
        for (size_t i = 0; i < p->n_params; i++)
            theta[i] =
                get_element(p, p->theta, i) + (theta_tangent ? sign * STEP * theta_tangent[i] : 0);
        for (size_t i = 0; i < p->row_count * p->input_count; i++)
            x[i] = get_element(p, p->x, i + i / p->input_count * p->padding) +
                   (x_tangent ? sign * STEP * x_tangent[i] : 0);
        double *values = operation == FORWARD ? allocate_guarded(count * sizeof(double), p->guard)
                                              : compute_values(&shifted, operation);
        for (size_t row = 0; operation == FORWARD && row < p->row_count; row++) {
            double h[MAX_UNITS];
            compute_reference_outputs(&shifted, row, h);
            memcpy(values + row * p->output_count, h, p->output_count * sizeof *h);
        }
        for (size_t i = 0; i < count; i++) derivatives[i] += sign * values[i] / (2 * STEP);
        free_guarded(values);
    }
    free(theta);
    free(x);
    return derivatives;
}

/* `values` is the derivative of `operation` along p's tangents. */
static void check_derivative(const problem *p, operation_id operation, const double *values)
{
    double *expected = differentiate_along_tangents(p, operation);
    for (size_t i = 0, count = count_results(p, operation); i < count; i++)
        CHECK_RELATIVE(values[i], expected[i], DIFFERENCE_TOLERANCE);
    free(expected);
}

/* `vjp` is the cotangent's product with the Jacobian whose product with `tangent` is `jvp`. */
static void check_adjoint_identity(const problem *p, const double *vjp, const double *tangent,
                                   size_t count, const double *jvp)
{
    const double expected = compute_dot_product(p->cotangent, jvp, count_results(p, JVP));
    CHECK_RELATIVE(compute_dot_product(vjp, tangent, count), expected, ROUNDING_TOLERANCE);
}

static void check_parameter_jacobian(const problem *p, const double *jacobian, const double *jvp,
                                     const double *vjp)
{
    const size_t h_count = count_results(p, JVP);
    const double *cotangent = p->cotangent;
    for (size_t i = 0; i < h_count; i++)
        CHECK_RELATIVE(
            compute_dot_product(jacobian + i * p->n_params, p->theta_tangent, p->n_params), jvp[i],
            ROUNDING_TOLERANCE);
    for (size_t j = 0; j < p->n_params; j++) {
        double sum = 0;
        for (size_t i = 0; i < h_count; i++) sum += cotangent[i] * jacobian[i * p->n_params + j];
        CHECK_RELATIVE(sum, vjp[j], ROUNDING_TOLERANCE);
    }
}

/* p has no theta_tangent. */
static void check_input_hessian(const problem *p, const double *hessian)
{
    const size_t n = p->input_count, count = count_results(p, JACOBIAN);
    const double *x_tangent = p->x_tangent;
    double *products = malloc(count * sizeof *products);
    int is_symmetric = 1;
    for (size_t i = 0; i < count; i++) {
        const size_t row = i / (p->output_count * n), a = i % n;
        products[i] = compute_dot_product(hessian + i * n, x_tangent + row * n, n);
        for (size_t b = 0; b < a; b++)
            is_symmetric &= hessian[i * n + b] == hessian[(i - a + b) * n + a];
    }
    CHECK(is_symmetric);
    check_derivative(p, JACOBIAN, products);
    free(products);
}

/* The factor c for which the tangent of the loss's delta at output k is c times that of h. */
static double compute_delta_factor(const problem *p, size_t row, size_t k, const double *h)
{
    const size_t offset = row * p->output_count;
    double target_sum = 0;
    switch (p->net.loss) {
    case CBP_ABSOLUTE_ERROR:
    case CBP_QUANTILE: return 0;
    case CBP_HUBER:
        return fabs(get_element(p, p->targets, offset + k) - h[k]) <= p->net.loss_parameter;
    case CBP_SOFTMAX:
        if (p->labels) return 1;
        for (size_t j = 0; j < p->output_count; j++)
            target_sum += get_element(p, p->targets, offset + j);
        return target_sum;
    default: return 1;
    }
}

/* The product is the VJP of the logits with the tangent of the loss's delta, plus the penalty. */
static void check_gauss_newton_product(const problem *p, const double *product, const double *jvp)
{
    double *cotangent = malloc(count_results(p, JVP) * sizeof *cotangent), h[MAX_UNITS],
           total_weight = 0;
    for (size_t row = 0, i = 0; row < p->row_count; row++) {
        const double weight = p->weights ? get_element(p, p->weights, row) : 1;
        compute_reference_outputs(p, row, h);
        for (size_t k = 0; k < p->output_count; k++, i++)
            cotangent[i] = weight * compute_delta_factor(p, row, k, h) * jvp[i];
        total_weight += weight;
    }
    problem logits = *p;
    logits.net.loss = CBP_SQUARED_ERROR;
    logits.cotangent = cotangent;
    double *vjp = compute_values(&logits, VJP_THETA);
    size_t index = 0;
    for (int l = 1; l < p->net.n_layers; l++)
        for (int i = 0; i < (p->net.sizes[l - 1] + 1) * p->net.sizes[l]; i++, index++) {
            const double penalty =
                i < p->net.sizes[l] ? 0 : p->l2 * get_element(p, p->theta_tangent, index);
            CHECK_RELATIVE(product[index], (vjp[index] + penalty) / total_weight,
                           ROUNDING_TOLERANCE);
        }
    free_guarded(vjp);
    free(cotangent);
}

/* Tests the operations from VJP_THETA to `last_operation`, which is not before the last product. */
static void check_derivative_operations(problem specification, operation_id last_operation)
{
    problem p = specification, p_f32 = specification;
    double *results[OPERATION_COUNT] = {0};
    p.element_size = sizeof(double), p_f32.element_size = sizeof(float);
    init_problem(&p);
    init_problem(&p_f32);
    for (operation_id operation = VJP_THETA; operation <= last_operation; operation++) {
        results[operation] = compute_values(&p, operation);
        float *values = compute_values(&p_f32, operation);
        for (size_t i = 0, count = count_results(&p, operation); i < count; i++)
            CHECK_RELATIVE(values[i], results[operation][i], 5e-5);
        free_guarded(values);
    }

    problem along_theta = p, along_x = p;
    along_theta.x_tangent = along_x.theta_tangent = NULL;
    double *jvp_theta = compute_values(&along_theta, JVP), *jvp_x = compute_values(&along_x, JVP);
    check_derivative(&p, FORWARD, results[JVP]);
    for (size_t i = 0; i < p.row_count * p.output_count; i++)
        CHECK_RELATIVE(jvp_theta[i] + jvp_x[i], results[JVP][i], ROUNDING_TOLERANCE);
    check_adjoint_identity(&p, results[VJP_THETA], p.theta_tangent, p.n_params, jvp_theta);
    check_adjoint_identity(&p, results[VJP_X], p.x_tangent, p.row_count * p.input_count, jvp_x);
    check_derivative(&along_theta, GRADIENT, results[HESSIAN_PRODUCT]);
    check_gauss_newton_product(&p, results[GAUSS_NEWTON_PRODUCT], jvp_theta);
    if (results[PARAMETER_JACOBIAN])
        check_parameter_jacobian(&p, results[PARAMETER_JACOBIAN], jvp_theta, results[VJP_THETA]);
    if (results[INPUT_HESSIAN]) check_input_hessian(&along_x, results[INPUT_HESSIAN]);

    for (operation_id operation = 0; operation < OPERATION_COUNT; operation++)
        free_guarded(results[operation]);
    free_guarded(jvp_theta);
    free_guarded(jvp_x);
    free_problem(&p);
    free_problem(&p_f32);
}

/* Each activation is in both hidden layers, and each classification loss has labels and targets. */
static void test_derivatives_of_every_activation_and_loss(void)
{
    const int sizes[] = {3, 5, 4, 3};
    for (cbp_activation activation = CBP_SIGMOID; activation <= LAST_ACTIVATION; activation++) {
        const cbp_activation activations[] = {activation, LAST_ACTIVATION - activation};
        const cbp_loss loss = activation % (LAST_LOSS + 1);
        set_description("derivatives, activation %d, loss %d", (int)activation, (int)loss);
        check_derivative_operations(
            (problem){.net = {4, sizes, activations, loss, 0.3},
                      .row_count = 19,
                      .padding = activation % 3,
                      .has_labels = loss <= CBP_SOFTMAX && (int)activation > LAST_LOSS,
                      .has_weights = activation % 2,
                      .l2 = 0.7},
            INPUT_HESSIAN);
    }
}

/* No hidden layer, one row, one output, wide layers, zeros to skip, and several tiles. */
static void test_derivative_shapes(void)
{
    static const struct {
        size_t row_count;
        int n_layers, sizes[4], has_zeros;
        operation_id last_operation;
    } cases[] = {{1, 2, {1, 1}, 0, INPUT_HESSIAN},
                 {5, 2, {5, 9}, 0, INPUT_HESSIAN},
                 {3, 3, {17, 33, 1}, 0, INPUT_HESSIAN},
                 {3, 4, {33, 67, 35, 2}, 0, GAUSS_NEWTON_PRODUCT},
                 {19, 3, {70, 33, 3}, 1, GAUSS_NEWTON_PRODUCT},
                 {531, 3, {2, 3, 1}, 0, INPUT_HESSIAN}};
    const cbp_activation activations[] = {CBP_GELU, CBP_TANH};
    for (size_t c = 0; c < ARRAY_LENGTH(cases); c++) {
        set_description("derivatives, shape %zu", c);
        check_derivative_operations(
            (problem){.net = {cases[c].n_layers, cases[c].sizes, activations, CBP_LOGISTIC, 0},
                      .row_count = cases[c].row_count,
                      .padding = c % 2,
                      .has_zeros = cases[c].has_zeros,
                      .l2 = 1},
            cases[c].last_operation);
    }
}

void test_correctness(void)
{
    for (size_t element_size = sizeof(float); element_size <= sizeof(double); element_size *= 2) {
        test_course_network(element_size);
        test_saturated_logit(element_size, 40);
        test_saturated_logit(element_size, 1000);
    }
    test_every_activation_and_loss();
    test_shapes();
    test_derivatives_of_every_activation_and_loss();
    test_derivative_shapes();
}
