/* Trains a network to classify two spirals, using cbp's cost and gradient in NLopt's L-BFGS.
 *
 *     cc -O2 -I"$(cbp include-dir)" train.c -lnlopt -lm -o train && ./train
 *
 * Debian's package is libnlopt-dev. Without Python, pass the clone's include directory to -I. */
#include <math.h>
#include <nlopt.h>
#include <stdio.h>
#include <stdlib.h>

#define CBP_IMPLEMENTATION
#include "cbp.h"

enum { ROWS = 1000, INPUTS = 2, CLASSES = 2, THREADS = 1 };

typedef struct dataset {
    double x[ROWS][INPUTS];
    int32_t labels[ROWS];
} dataset;

typedef struct training_context {
    const cbp_net *net;
    const dataset *data;
    void *workspace;
    size_t workspace_size;
    nlopt_opt optimizer;
    cbp_status status;
} training_context;

static double sample_noise(double limit) { return limit * (2.0 * rand() / RAND_MAX - 1); }

static void generate_spirals(dataset *data)
{
    for (int i = 0; i < ROWS; i++) {
        const double radius = 0.3 + 1.7 * i / ROWS, sign = i % 2 ? 1 : -1;
        data->x[i][0] = sign * radius * cos(4 * radius) + sample_noise(0.1);
        data->x[i][1] = sign * radius * sin(4 * radius) + sample_noise(0.1);
        data->labels[i] = i % 2;
    }
}

/* NLopt passes a NULL gradient to request only the cost. cbp uses the same convention. */
static double compute_cost(unsigned n_params, const double *theta, double *gradient,
                           void *user_data)
{
    training_context *context = user_data;
    double cost;
    (void)n_params;
    context->status = cbp_cost_grad_f64(context->net, theta, context->data->x[0], ROWS, INPUTS,
                                        context->data->labels, NULL, NULL, 0.01, &cost, gradient,
                                        context->workspace, context->workspace_size, THREADS);
    if (context->status == CBP_OK) return cost;
    nlopt_force_stop(context->optimizer);
    return HUGE_VAL;
}

static void exit_with_error(const char *message)
{
    fprintf(stderr, "train: %s\n", message);
    exit(1);
}

int main(void)
{
    const int sizes[] = {INPUTS, 16, 16, CLASSES};
    const cbp_activation activations[] = {CBP_TANH, CBP_TANH};
    const cbp_net net = {4, sizes, activations, CBP_SOFTMAX, 0};
    static dataset train_data, test_data;
    generate_spirals(&train_data);
    generate_spirals(&test_data);

    const size_t n_params = cbp_n_params(&net);
    const size_t workspace_size = cbp_workspace_size(&net, ROWS, THREADS);
    double *theta = malloc(n_params * sizeof *theta), cost;
    training_context context = {.net = &net, .data = &train_data, .workspace_size = workspace_size};
    context.workspace = malloc(workspace_size);
    context.optimizer = nlopt_create(NLOPT_LD_LBFGS, (unsigned)n_params);
    if (!theta || !context.workspace || !context.optimizer) exit_with_error("out of memory");
    for (size_t i = 0; i < n_params; i++) theta[i] = sample_noise(0.5);

    nlopt_set_min_objective(context.optimizer, compute_cost, &context);
    nlopt_set_vector_storage(context.optimizer, 10);
    nlopt_set_maxeval(context.optimizer, 500);
    const nlopt_result result = nlopt_optimize(context.optimizer, theta, &cost);
    if (context.status != CBP_OK) exit_with_error(cbp_strerror(context.status));
    if (result < 0 && result != NLOPT_ROUNDOFF_LIMITED) exit_with_error("NLopt failed");

    static double h[ROWS][CLASSES];
    const cbp_status status = cbp_forward_f64(&net, theta, test_data.x[0], ROWS, INPUTS, h[0],
                                              context.workspace, workspace_size, THREADS);
    if (status != CBP_OK) exit_with_error(cbp_strerror(status));
    int correct_count = 0;
    for (int i = 0; i < ROWS; i++) correct_count += (h[i][1] > h[i][0]) == test_data.labels[i];
    printf("cost %.4f, test accuracy %.1f%%\n", cost, 100.0 * correct_count / ROWS);

    nlopt_destroy(context.optimizer);
    free(context.workspace);
    free(theta);
    return 0;
}
