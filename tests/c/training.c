/* cbp_init_params_* and cbp_train_epoch_*. tests/core/test_c_training.py compares them with Python.
 */
#include <math.h>
#include <string.h>

#include "problem.h"

static const int sizes[] = {3, 5, 2};
static const cbp_activation activations[] = {CBP_RELU, CBP_GELU};
static const cbp_net small_net = {3, sizes, activations, CBP_SQUARED_ERROR, 0};
enum { PARAM_COUNT = 4 * 5 + 6 * 2 };

/* The arguments of an epoch, other than the problem. */
typedef struct trainer {
    cbp_train_settings settings;
    cbp_train_state state;
    void *moments, *workspace;
    size_t workspace_size;
    int n_threads;
} trainer;

/* Each buffer has exactly the size that cbp requires. */
static trainer make_trainer(const problem *p, cbp_optimizer optimizer, size_t batch_size,
                            int n_threads)
{
    trainer t = {.n_threads = n_threads};
    CHECK_OK(cbp_init_train_settings(&t.settings, optimizer));
    t.settings.batch_size = batch_size;
    t.moments = allocate_guarded(
        (optimizer == CBP_OPTIMIZER_ADAM ? 2 : 1) * p->n_params * p->element_size, GUARD_AFTER);
    t.workspace_size = cbp_train_workspace_size(&p->net, p->row_count, batch_size, n_threads);
    t.workspace = allocate_guarded(t.workspace_size, GUARD_AFTER);
    return t;
}

static void free_trainer(const trainer *t)
{
    free_guarded(t->moments);
    free_guarded(t->workspace);
}

static cbp_status run_epoch(const problem *p, trainer *t)
{
#define CALL(function)                                                                             \
    function(&p->net, p->theta, p->x, p->row_count, p->x_stride, p->labels, p->targets,            \
             p->weights, &t->settings, &t->state, t->moments, t->workspace, t->workspace_size,     \
             t->n_threads)
    return p->element_size == sizeof(float) ? CALL(cbp_train_epoch_f32) : CALL(cbp_train_epoch_f64);
#undef CALL
}

/* The expected values are from Python, so they test the random streams on every CPU. */
static void test_known_answers(void)
{
    double theta[PARAM_COUNT], x[10], y[10], velocity[2];
    float rounded[PARAM_COUNT];
    set_description("initial weights");
    CHECK_OK(cbp_init_params_f64(&small_net, UINT64_MAX, theta));
    CHECK_OK(cbp_init_params_f32(&small_net, UINT64_MAX, rounded));
    CHECK(theta[0] == 0.20787690311969576 && theta[5] == -0.5124020715194328);
    CHECK(theta[PARAM_COUNT - 1] == -0.685653963823839);
    for (int i = 0; i < PARAM_COUNT; i++) CHECK(rounded[i] == (float)theta[i]);
    CHECK_STATUS(cbp_init_params_f64(NULL, 0, theta), CBP_ERROR_NULL);
    CHECK_STATUS(cbp_init_params_f32(&small_net, 0, NULL), CBP_ERROR_NULL);

    /* With x = 0, each step halves the bias and adds y / 2, so the result encodes the order. */
    static char workspace[1 << 17];
    const cbp_net net = {2, (const int[]){1, 1}, NULL, CBP_SQUARED_ERROR, 0};
    cbp_train_settings settings;
    cbp_train_state state = {0};
    set_description("shuffles");
    CHECK_OK(cbp_init_train_settings(&settings, CBP_OPTIMIZER_SGD));
    settings.seed = 7, settings.batch_size = 1, settings.learning_rate = 0.5;
    for (int i = 0; i < 10; i++) x[i] = 0, y[i] = i;
    theta[0] = 0;
    for (int epoch = 0; epoch < 3; epoch++)
        CHECK_OK(cbp_train_epoch_f64(&net, theta, x, 10, 1, NULL, y, NULL, &settings, &state,
                                     velocity, workspace, sizeof workspace, 1));
    CHECK(theta[0] == 5.450626328587532 && state.n_epochs == 3 && state.n_steps == 30);
}

static void test_full_batch_step(size_t element_size)
{
    problem p = {.net = small_net,
                 .row_count = 50,
                 .element_size = element_size,
                 .has_weights = 1,
                 .padding = 2,
                 .l2 = 0.7};
    double initial[PARAM_COUNT];
    init_problem(&p);
    set_description("one step of %d-byte reals", (int)element_size);
    for (size_t i = 0; i < PARAM_COUNT; i++) initial[i] = get_element(&p, p.theta, i);
    const call_result gradient = run_operation(&p, GRADIENT, 1);
    trainer t = make_trainer(&p, CBP_OPTIMIZER_SGD, SIZE_MAX, 1);
    t.settings.l2 = p.l2, t.settings.learning_rate = 0.25;
    CHECK_OK(run_epoch(&p, &t));
    const double tolerance = element_size == sizeof(float) ? 1e-5 : 1e-13;
    CHECK_NEAR(t.state.cost, gradient.cost, tolerance);
    for (size_t i = 0; i < PARAM_COUNT; i++)
        CHECK_NEAR(get_element(&p, p.theta, i),
                   initial[i] - 0.25 * get_element(&p, gradient.values, i), tolerance);
    free_guarded(gradient.values);
    free_trainer(&t);
    free_problem(&p);
}

static void test_thread_counts(size_t element_size, cbp_optimizer optimizer, size_t batch_size)
{
    const cbp_net net = {4, (const int[]){60, 70, 33, 4}, activations, CBP_SOFTMAX, 0};
    const double dropout[] = {0.1, 0.2};
    problem problems[2];
    double costs[2];
    set_description("threads, batches of %d", (int)batch_size);
    for (int i = 0; i < 2; i++) {
        problems[i] = (problem){.net = net,
                                .row_count = 150,
                                .element_size = element_size,
                                .has_labels = 1,
                                .has_weights = 1};
        init_problem(&problems[i]);
        trainer t = make_trainer(&problems[i], optimizer, batch_size, 1 + 2 * i);
        t.settings.dropout = dropout;
        if (optimizer == CBP_OPTIMIZER_SGD) t.settings.momentum = 0.9, t.settings.nesterov = 1;
        CHECK_OK(run_epoch(&problems[i], &t));
        costs[i] = t.state.cost;
        free_trainer(&t);
    }
    CHECK(costs[0] == costs[1]);
    CHECK(memcmp(problems[0].theta, problems[1].theta, problems[0].n_params * element_size) == 0);
    for (int i = 0; i < 2; i++) free_problem(&problems[i]);
}

/* Checks the status for a copy of the trainer `original` in which `field` is `value`. */
#define CHECK_WITH_FIELD(original, field, value, expected)                                         \
    do {                                                                                           \
        trainer modified = original;                                                               \
        modified.field = value;                                                                    \
        CHECK_STATUS(run_epoch(&p, &modified), expected);                                          \
    } while (0)

static void test_errors_and_divergence(size_t element_size)
{
    problem p = {.net = small_net, .row_count = 37, .element_size = element_size, .padding = 1};
    double initial[PARAM_COUNT];
    init_problem(&p);
    set_description("training errors of %d-byte reals", (int)element_size);
    memcpy(initial, p.theta, PARAM_COUNT * element_size);
    trainer adam = make_trainer(&p, CBP_OPTIMIZER_ADAM, 4, 1);
    trainer sgd = make_trainer(&p, CBP_OPTIMIZER_SGD, 4, 1);
    const double invalid[] = {-1, NAN, INFINITY}, one = 1;
    for (size_t i = 0; i < ARRAY_LENGTH(invalid); i++) {
        CHECK_WITH_FIELD(adam, settings.learning_rate, invalid[i], CBP_ERROR_LEARNING_RATE);
        CHECK_WITH_FIELD(adam, settings.l2, invalid[i], CBP_ERROR_PENALTY);
        CHECK_WITH_FIELD(adam, settings.weight_decay, invalid[i], CBP_ERROR_PENALTY);
        CHECK_WITH_FIELD(adam, settings.dropout, &invalid[i], CBP_ERROR_DROPOUT);
        CHECK_WITH_FIELD(adam, settings.beta_1, invalid[i], CBP_ERROR_ADAM);
        CHECK_WITH_FIELD(adam, settings.beta_2, invalid[i], CBP_ERROR_ADAM);
        CHECK_WITH_FIELD(adam, settings.epsilon, invalid[i], CBP_ERROR_ADAM);
        CHECK_WITH_FIELD(sgd, settings.momentum, invalid[i], CBP_ERROR_MOMENTUM);
    }
    CHECK_WITH_FIELD(adam, settings.dropout, &one, CBP_ERROR_DROPOUT);
    CHECK_WITH_FIELD(adam, settings.momentum, 0.9, CBP_ERROR_MOMENTUM);
    CHECK_WITH_FIELD(sgd, settings.nesterov, 1, CBP_ERROR_MOMENTUM);
    CHECK_WITH_FIELD(sgd, settings.optimizer, (cbp_optimizer)2, CBP_ERROR_OPTIMIZER);
    CHECK_WITH_FIELD(sgd, settings.batch_size, 0, CBP_ERROR_BATCH_SIZE);
    CHECK_WITH_FIELD(sgd, state.n_epochs, -1, CBP_ERROR_STATE);
    CHECK_WITH_FIELD(sgd, state.n_steps, INT64_MAX, CBP_ERROR_STATE);
    CHECK_WITH_FIELD(sgd, moments, NULL, CBP_ERROR_NULL);
    CHECK_WITH_FIELD(sgd, workspace, NULL, CBP_ERROR_NULL);
    CHECK_WITH_FIELD(sgd, workspace_size, 100, CBP_ERROR_WORKSPACE);
    CHECK_WITH_FIELD(sgd, workspace_size, 1000, CBP_ERROR_WORKSPACE);
    CHECK_WITH_FIELD(sgd, n_threads, 0, CBP_ERROR_THREADS);
    CHECK_STATUS(cbp_init_train_settings(NULL, CBP_OPTIMIZER_SGD), CBP_ERROR_NULL);
    CHECK(!cbp_train_workspace_size(NULL, 9, 9, 1) && !cbp_train_workspace_size(&p.net, 9, 0, 1));
    CHECK(!cbp_train_workspace_size(&p.net, SIZE_MAX, 9, 1));

    set_element(&p, p.x, 36 * p.x_stride + 2, NAN);
    CHECK_STATUS(run_epoch(&p, &sgd), CBP_ERROR_NOT_FINITE);
    set_element(&p, p.x, 36 * p.x_stride + 2, 0);
    set_element(&p, p.targets, 0, NAN);
    CHECK_STATUS(run_epoch(&p, &sgd), CBP_ERROR_TARGET);
    set_element(&p, p.targets, 0, 0);
    CHECK(memcmp(initial, p.theta, PARAM_COUNT * element_size) == 0 && sgd.state.n_epochs == 0);

    sgd.settings.learning_rate = 1e30;
    CHECK_STATUS(run_epoch(&p, &sgd), CBP_ERROR_DIVERGED);
    free_trainer(&adam);
    free_trainer(&sgd);
    free_problem(&p);
}

void test_training(void)
{
    test_known_answers();
    for (size_t element_size = sizeof(float); element_size <= sizeof(double); element_size *= 2) {
        test_full_batch_step(element_size);
        test_thread_counts(element_size, CBP_OPTIMIZER_ADAM, 64);
        test_thread_counts(element_size, CBP_OPTIMIZER_SGD, 149);
        test_errors_and_divergence(element_size);
    }
}
