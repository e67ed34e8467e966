/* Fits z = sin(3 x) y with Adam and a cosine schedule, from C alone, and predicts one point.
 *
 *   cc -O2 -I"$(cbp include-dir)" train.c ../predict/cbp.c -o train -lm
 *   ./train
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cbp.h"

enum { SIDE = 32, ROW_COUNT = SIDE * SIDE, EPOCH_COUNT = 200, SEED = 0 };
static const int sizes[] = {2, 16, 16, 1};
static const cbp_activation activations[] = {CBP_TANH, CBP_TANH};
static const cbp_net net = {4, sizes, activations, CBP_SQUARED_ERROR, 0};

static cbp_status train_and_predict(float *theta, float *moments, cbp_train_settings *settings,
                                    void *workspace, size_t workspace_size)
{
    static float inputs[2 * ROW_COUNT], targets[ROW_COUNT];
    for (int i = 0; i < ROW_COUNT; i++) {
        inputs[2 * i] = 2.0f * (float)(i / SIDE) / (SIDE - 1) - 1;
        inputs[2 * i + 1] = 2.0f * (float)(i % SIDE) / (SIDE - 1) - 1;
        targets[i] = sinf(3 * inputs[2 * i]) * inputs[2 * i + 1];
    }

    cbp_train_state state = {0, 0, 0};
    cbp_status status = cbp_init_params_f32(&net, SEED, theta);
    for (int epoch = 0; status == CBP_OK && epoch < EPOCH_COUNT; epoch++) {
        settings->learning_rate = 0.01 * ((1 + cos(acos(-1) * epoch / EPOCH_COUNT)) / 2);
        status = cbp_train_epoch_f32(&net, theta, inputs, ROW_COUNT, 2, NULL, targets, NULL,
                                     settings, &state, moments, workspace, workspace_size, 1);
    }
    if (status != CBP_OK) return status;

    const float point[] = {0.5f, 0.8f};
    float prediction;
    status = cbp_forward_f32(&net, theta, point, 1, 2, &prediction, workspace, workspace_size, 1);
    if (status == CBP_OK)
        printf("cost %.1e\npredicted %.3f\nexpected %.3f\n", state.cost, prediction,
               sin(3 * point[0]) * point[1]);
    return status;
}

int main(void)
{
    cbp_train_settings settings;
    cbp_init_train_settings(&settings, CBP_OPTIMIZER_ADAM);
    settings.seed = SEED;

    const size_t train_size = cbp_train_workspace_size(&net, ROW_COUNT, settings.batch_size, 1);
    const size_t forward_size = cbp_forward_workspace_size(&net, 1, 1);
    const size_t workspace_size = train_size > forward_size ? train_size : forward_size;
    float *theta = malloc(cbp_n_params(&net) * sizeof *theta);
    float *moments = malloc(2 * cbp_n_params(&net) * sizeof *moments);
    void *workspace = malloc(workspace_size);
    /* After a failed allocation, cbp returns CBP_ERROR_NULL. */
    const cbp_status status =
        train_and_predict(theta, moments, &settings, workspace, workspace_size);
    if (status != CBP_OK) fprintf(stderr, "train: %s\n", cbp_strerror(status));
    free(theta);
    free(moments);
    free(workspace);
    return status == CBP_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
