/* A batch epoch and one predicted row on 400-25-10 in float32: cbp against FANN, both from C.
 * fann.py builds and runs this. Prints "label, FANN's seconds, cbp's seconds" for each. */
#define _POSIX_C_SOURCE 200809L
#include <floatfann.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define CBP_IMPLEMENTATION
#include "cbp.h"

enum { ROWS = 5000, INPUTS = 400, HIDDEN = 25, OUTPUTS = 10, ROUNDS = 7 };
enum { N_PARAMS = (INPUTS + 1) * HIDDEN + (HIDDEN + 1) * OUTPUTS };
static const float LEARNING_RATE = 0.1f;

static const int sizes[] = {INPUTS, HIDDEN, OUTPUTS};
static const cbp_activation activations[] = {CBP_SIGMOID};
static const cbp_net net = {3, sizes, activations, CBP_LOGISTIC, 0};
static float x[ROWS][INPUTS], y[ROWS][OUTPUTS], theta[N_PARAMS], gradient[N_PARAMS], h[OUTPUTS];
static void *workspace;
static size_t workspace_size;
static int n_threads, row_index;
static struct fann *ann;
static struct fann_train_data *data;

static void require(int condition, const char *message)
{
    if (condition) return;
    fprintf(stderr, "fann: %s\n", message);
    exit(1);
}

static void check_status(cbp_status status) { require(status == CBP_OK, cbp_strerror(status)); }

static void run_fann_epoch(void) { fann_train_epoch(ann, data); }

static void run_cbp_epoch(void)
{
    double cost;
    check_status(cbp_cost_grad_f32(&net, theta, x[0], ROWS, INPUTS, NULL, y[0], NULL, 0, &cost,
                                   gradient, workspace, workspace_size, n_threads));
    for (int i = 0; i < N_PARAMS; i++) theta[i] -= LEARNING_RATE * gradient[i];
}

/* Both functions cycle through 16 rows, which stay in cache, as a newly received row would. */
static void predict_fann_row(void) { fann_run(ann, x[row_index++ % 16]); }

static void predict_cbp_row(void)
{
    check_status(cbp_forward_f32(&net, theta, x[row_index++ % 16], 1, INPUTS, h, workspace,
                                 workspace_size, 1));
}

static double get_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double measure_call_seconds(void (*function)(void), int batch_size, double seconds)
{
    function();
    const double start = get_seconds();
    double call_count = 0, elapsed;
    do {
        for (int i = 0; i < batch_size; i++) function();
        call_count += batch_size;
    } while ((elapsed = get_seconds() - start) < seconds);
    return elapsed / call_count;
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Prints the median times. Runs are interleaved, so that a transient slowdown affects both. */
static void compare_timings(const char *label, void (*run_fann)(void), void (*run_cbp)(void),
                            int batch_size, double seconds)
{
    double times[2][ROUNDS];
    for (int r = 0; r < ROUNDS; r++) {
        times[0][r] = measure_call_seconds(run_fann, batch_size, seconds);
        times[1][r] = measure_call_seconds(run_cbp, batch_size, seconds);
    }
    for (int library = 0; library < 2; library++)
        qsort(times[library], ROUNDS, sizeof(double), compare_doubles);
    printf("%s,%g,%g\n", label, times[0][ROUNDS / 2], times[1][ROUNDS / 2]);
}

/* FANN's sigmoid is 1 / (1 + exp(-2 steepness z)). It stores each unit's weights, then its bias. */
static void create_fann_network(void)
{
    ann = fann_create_standard(3, INPUTS, HIDDEN, OUTPUTS);
    data = fann_create_train(ROWS, INPUTS, OUTPUTS);
    require(ann && data && ann->total_connections == N_PARAMS, "cannot create FANN's network");
    fann_set_activation_function_hidden(ann, FANN_SIGMOID);
    fann_set_activation_function_output(ann, FANN_SIGMOID);
    fann_set_activation_steepness_hidden(ann, 0.5f);
    fann_set_activation_steepness_output(ann, 0.5f);
    fann_set_training_algorithm(ann, FANN_TRAIN_BATCH);
    fann_set_train_error_function(ann, FANN_ERRORFUNC_LINEAR);
    fann_set_learning_rate(ann, LEARNING_RATE);
    fann_type *weight = ann->weights;
    const float *layer = theta;
    for (int l = 0; l < 2; layer += (sizes[l] + 1) * sizes[l + 1], l++)
        for (int k = 0; k < sizes[l + 1]; k++)
            for (int j = 1; j <= sizes[l] + 1; j++)
                *weight++ = layer[j % (sizes[l] + 1) * sizes[l + 1] + k];
    for (int i = 0; i < ROWS; i++) {
        for (int j = 0; j < INPUTS; j++) data->input[i][j] = x[i][j];
        for (int k = 0; k < OUTPUTS; k++) data->output[i][k] = y[i][k];
    }
}

int main(int argc, char **argv)
{
    require(argc == 3, "usage: fann THREADS SECONDS, with x, y and theta as float32 on stdin");
    const int max_threads = atoi(argv[1]);
    const double seconds = atof(argv[2]) / (6 * ROUNDS);
    require(max_threads >= 1, cbp_strerror(CBP_ERROR_THREADS));
    require(fread(x, sizeof x, 1, stdin) && fread(y, sizeof y, 1, stdin) &&
                fread(theta, sizeof theta, 1, stdin),
            "stdin is too short for x, y and theta");
    workspace_size = cbp_workspace_size(&net, ROWS, max_threads);
    workspace = malloc(workspace_size);
    create_fann_network();

    for (int i = 0; i < ROWS; i++) {
        const fann_type *fann_outputs = fann_run(ann, x[i]);
        check_status(
            cbp_forward_f32(&net, theta, x[i], 1, INPUTS, h, workspace, workspace_size, 1));
        for (int k = 0; k < OUTPUTS; k++)
            require(fabsf(h[k] - fann_outputs[k]) < 1e-5f, "the two networks' outputs differ");
    }

    compare_timings("one row", predict_fann_row, predict_cbp_row, 100, seconds);
    n_threads = 1;
    compare_timings("epoch; 1 thread", run_fann_epoch, run_cbp_epoch, 1, seconds);
    if (max_threads > 1) {
        char label[40];
        n_threads = max_threads;
        snprintf(label, sizeof label, "epoch; %d threads", n_threads);
        compare_timings(label, run_fann_epoch, run_cbp_epoch, 1, seconds);
    }
    fann_destroy_train(data);
    fann_destroy(ann);
    free(workspace);
    return 0;
}
