/* Tests runtime/ without Python: the executor with absent workers, the loss callback, the epoch
 * loop and the governor. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define CBP_IMPLEMENTATION
#define CBP_ALL_OPERATIONS
#define CBP_MULTITHREADED
#define CBP_ONE_LANE
#include "cbp.h"
#include "cbp/runtime/epoch.h"
#include "cbp/runtime/governor.h"

#ifndef LARGE_TEAM_SIZES
#define LARGE_TEAM_SIZES 8, 64, 192
#endif

enum {
    ROW_COUNT = 203,
    INPUT_COUNT = 5,
    PARAM_COUNT = 6 * 40 + 41 * 2,
    TEAM_SIZE = 3,
    BATCH_SIZE = 48
};

static const cbp_net net = {3, (const int[]){INPUT_COUNT, 40, 2},
                            (const cbp_activation[]){CBP_TANH}, CBP_SQUARED_ERROR, 0};
static double x[ROW_COUNT * INPUT_COUNT], y[ROW_COUNT * 2], initial_theta[PARAM_COUNT];
static double y_jacobian[ROW_COUNT * 2 * INPUT_COUNT], jacobian_weights[2 * INPUT_COUNT];
static char memory[1 << 21];
static long check_count, failure_count;

#define CHECK(condition)                                                                           \
    (check_count++,                                                                                \
     (condition) ? 0 : (failure_count++, fprintf(stderr, "line %d: %s\n", __LINE__, #condition)))

typedef struct worker_arguments {
    pthread_t thread;
    const cbp_job *job;
    cbp_epoch *epoch;
    cbp_team *team;
    int index, team_size;
} worker_arguments;

static void *run_worker(void *pointer)
{
    const worker_arguments *worker = pointer;
    if (worker->epoch)
        cbp_execute_segment(worker->epoch, worker->job, worker->team, worker->index,
                            worker->team_size);
    else
        cbp_execute_job(worker->job, worker->team, worker->index, worker->team_size);
    return NULL;
}

/* Starts worker i if bit i % 32 of `mask` is set, and returns the cost. Worker 0 runs on the
 * calling thread, after the others have started. */
static double run_team(const cbp_job *job, cbp_epoch *epoch, int team_size, unsigned mask,
                       int steals_work)
{
    long task_claims[CBP_MAX_TASKS] = {0};
    worker_arguments workers[CBP_MAX_THREADS];
    cbp_team team;
    cbp_init_team(&team);
    if (steals_work) team.task_claims = task_claims;
    for (int i = 0; i < team_size; i++) {
        workers[i] = (worker_arguments){
            .job = job, .epoch = epoch, .team = &team, .index = i, .team_size = team_size};
        if (i > 0 && mask >> i % 32 & 1 &&
            pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]))
            abort();
    }
    if (mask & 1) run_worker(&workers[0]);
    for (int i = 1; i < team_size; i++)
        if (mask >> i % 32 & 1) pthread_join(workers[i].thread, NULL);
    return cbp_sum_cost(job, &team);
}

static void start_request(cbp_job *job, cbp_operation_id operation, const double *theta,
                          int worker_count)
{
    CHECK(cbp_start_request(job, operation, CBP_F64, &net, x, ROW_COUNT, INPUT_COUNT, 1) == CBP_OK);
    cbp_set_row_major(&job->request.y, y, CBP_F64, 2, 2);
    if (operation == CBP_OPERATION_DERIVATIVE_GRADIENT) {
        static cbp_source source;
        cbp_set_row_major(&source, y_jacobian, CBP_F64, 2 * INPUT_COUNT, 2 * INPUT_COUNT);
        job->request.y_jacobian = &source;
        job->request.jacobian_weights = jacobian_weights;
    }
    job->request.theta = theta;
    job->request.max_workers = worker_count;
    job->request.overrides.parallelize = CBP_ALWAYS;
}

/* The squared error as a loss callback, which fails in call number `failing_call`, from 1. */
typedef struct squared_error {
    cbp_loss_callback callback;
    double values[ROW_COUNT * 2], losses[ROW_COUNT];
    pthread_t calling_thread;
    int call_count, failing_call;
} squared_error;

static int compute_squared_error(void *context, const cbp_batch *batch)
{
    squared_error *loss = context;
    CHECK(pthread_equal(pthread_self(), loss->calling_thread));
    for (cbp_int i = 0; i < batch->row_count; i++) {
        const double *target = y + 2 * cbp_get_source_row(batch, i);
        double *value = loss->values + 2 * i;
        value[0] -= target[0], value[1] -= target[1];
        loss->losses[i] = (value[0] * value[0] + value[1] * value[1]) / 2;
    }
    return ++loss->call_count == loss->failing_call;
}

static void set_loss_callback(cbp_request *request, squared_error *loss, int failing_call)
{
    *loss = (squared_error){.callback = {compute_squared_error, loss, loss->values, loss->losses},
                            .calling_thread = pthread_self(),
                            .failing_call = failing_call};
    request->loss_callback = &loss->callback;
    request->y.data = NULL;
}

/* Runs a job of five shards in which only the workers in `mask` start, and returns its cost. */
static double run_sharded_job(cbp_job *job, double *gradient, unsigned mask, int steals_work)
{
    job->request.result = gradient;
    job->request.overrides.share_tile = CBP_NEVER;
    job->request.overrides.shard_count = 5;
    const size_t size = cbp_prepare_job(job, NULL, 0);
    void *workspace = memset(malloc(size), 0xff, size);
    cbp_prepare_job(job, workspace, size);
    CHECK(job->plan.schedule.worker_count == job->request.max_workers);
    const double cost = run_team(job, NULL, job->request.max_workers, mask, steals_work);
    free(workspace);
    return cost;
}

/* The fused squared error is the oracle for one worker, and one worker is for a team. */
static void test_loss_callback(cbp_operation_id operation, unsigned mask, int steals_work)
{
    enum { FUSED, SERIAL, TEAM, FAILING, NONFINITE, CASE_COUNT };
    double gradients[CASE_COUNT][PARAM_COUNT] = {{0}}, costs[CASE_COUNT], theta[PARAM_COUNT];
    memcpy(theta, initial_theta, sizeof theta);
    for (int c = 0; c < CASE_COUNT; c++) {
        cbp_job job;
        squared_error loss;
        if (c == NONFINITE) theta[0] = NAN;
        start_request(&job, operation, theta, c < TEAM ? 1 : TEAM_SIZE);
        if (c != FUSED) set_loss_callback(&job.request, &loss, c == FAILING);
        costs[c] = run_sharded_job(&job, gradients[c], c < TEAM ? 1 : mask, steals_work);
        CHECK(c == FUSED || loss.call_count == (c != NONFINITE));
    }
    CHECK(fabs(costs[SERIAL] - costs[FUSED]) < 1e-11 && costs[TEAM] == costs[SERIAL]);
    CHECK(memcmp(gradients[TEAM], gradients[SERIAL], sizeof gradients[TEAM]) == 0);
    CHECK(isnan(costs[NONFINITE]));
    for (int i = 0; i < PARAM_COUNT; i++) {
        CHECK(fabs(gradients[SERIAL][i] - gradients[FUSED][i]) < 1e-11);
        CHECK(gradients[FAILING][i] == 0);
    }
}

/* The cost of derivative training, from the public API. */
static double compute_derivative_cost(const double *theta)
{
    double jacobian[ROW_COUNT * 2 * INPUT_COUNT], cost;
    CHECK(cbp_cost_grad_f64(&net, theta, x, ROW_COUNT, INPUT_COUNT, NULL, y, NULL, 0, &cost, NULL,
                            memory, sizeof memory, 1) == CBP_OK);
    CHECK(cbp_jacobian_f64(&net, theta, x, ROW_COUNT, INPUT_COUNT, jacobian, memory, sizeof memory,
                           1) == CBP_OK);
    cost *= ROW_COUNT;
    for (int i = 0; i < ROW_COUNT * 2 * INPUT_COUNT; i++)
        if (!isnan(y_jacobian[i]))
            cost +=
                jacobian_weights[i % (2 * INPUT_COUNT)] / 2 * pow(jacobian[i] - y_jacobian[i], 2);
    return cost;
}

static void test_derivative_gradient(void)
{
    const double step = 1e-6;
    double expected[PARAM_COUNT], gradient[PARAM_COUNT], theta[2][PARAM_COUNT], slope = 0;
    cbp_job job;
    start_request(&job, CBP_OPERATION_DERIVATIVE_GRADIENT, initial_theta, 1);
    const double cost = run_sharded_job(&job, expected, 1, 0);
    CHECK(fabs(cost - compute_derivative_cost(initial_theta)) < 1e-10);
    for (int i = 0; i < PARAM_COUNT; i++) {
        theta[0][i] = initial_theta[i] - step * cos(i);
        theta[1][i] = initial_theta[i] + step * cos(i);
        slope += expected[i] * cos(i);
    }
    const double difference = compute_derivative_cost(theta[1]) - compute_derivative_cost(theta[0]);
    CHECK(fabs(difference / (2 * step) - slope) < 1e-6 * fabs(slope));

    /* Mask 0 stands for the whole team without work stealing. */
    for (unsigned mask = 0; mask < 1 << TEAM_SIZE; mask++) {
        start_request(&job, CBP_OPERATION_DERIVATIVE_GRADIENT, initial_theta, TEAM_SIZE);
        memset(gradient, 0, sizeof gradient);
        CHECK(run_sharded_job(&job, gradient, mask ? mask : ~0u, mask != 0) == cost);
        CHECK(memcmp(gradient, expected, sizeof expected) == 0);
    }
}

static void test_any_subset_of_workers_completes_a_job(cbp_choice share_tile)
{
    double gradients[1 << TEAM_SIZE][PARAM_COUNT] = {{0}}, costs[1 << TEAM_SIZE];
    for (unsigned mask = 1; mask < 1 << TEAM_SIZE; mask++) {
        cbp_job job;
        start_request(&job, CBP_OPERATION_GRADIENT, initial_theta, TEAM_SIZE);
        job.request.result = gradients[mask];
        job.request.overrides.share_tile = job.request.overrides.split_layers = share_tile;
        job.request.overrides.shard_count = 5;
        memset(memory, 0xff, sizeof memory);
        CHECK(cbp_prepare_job(&job, memory, sizeof memory) <= sizeof memory);
        CHECK(job.plan.schedule.worker_count == TEAM_SIZE);
        costs[mask] = run_team(&job, NULL, TEAM_SIZE, mask, 1);
        CHECK(costs[mask] == costs[1] && gradients[mask][PARAM_COUNT - 1] != 0);
        CHECK(memcmp(gradients[mask], gradients[1], sizeof gradients[1]) == 0);
    }
}

/* Every way to divide a job gives one thread's bits, with many more workers than cores. */
static void test_large_teams(int team_size, cbp_choice share_tile, cbp_choice use_rounds,
                             cbp_choice split_layers)
{
    enum { row_count = 1700, input_count = 70, param_count = 71 * 250 + 251 * 67 + 68 * 2 };
    const cbp_net wide = {4, (const int[]){input_count, 250, 67, 2},
                          (const cbp_activation[]){CBP_RELU, CBP_SILU}, CBP_SQUARED_ERROR, 0};
    static float inputs[row_count * input_count], theta[param_count], gradients[2][param_count];
    double costs[2];
    for (int i = 0; i < row_count * input_count; i++) inputs[i] = (float)sin(1.0 + i);
    for (int i = 0; i < param_count; i++) theta[i] = (float)(0.1 * sin(2.0 * i + 1));
    for (int is_team = 0; is_team <= 1; is_team++) {
        cbp_job job;
        cbp_request *request = &job.request;
        CHECK(cbp_start_request(&job, CBP_OPERATION_GRADIENT, CBP_F32, &wide, inputs,
                                share_tile == CBP_ALWAYS ? 300 : row_count, input_count,
                                1) == CBP_OK);
        cbp_set_row_major(&request->y, inputs, CBP_F32, 2, 2);
        request->theta = theta;
        request->result = gradients[is_team];
        request->max_workers = is_team ? team_size : 1;
        request->overrides = (cbp_overrides){.parallelize = CBP_ALWAYS,
                                             .share_tile = share_tile,
                                             .shard_count = use_rounds == CBP_ALWAYS ? 2 : 100,
                                             .use_rounds = is_team ? use_rounds : CBP_NEVER,
                                             .split_layers = is_team ? split_layers : CBP_NEVER};
        const size_t size = cbp_prepare_job(&job, NULL, 0);
        void *workspace = memset(malloc(size), 0xff, size);
        cbp_prepare_job(&job, workspace, size);
        CHECK(!is_team || job.plan.schedule.worker_count >= cbp_min(team_size, 100));
        costs[is_team] = run_team(&job, NULL, job.plan.schedule.worker_count, ~0u, 1);
        free(workspace);
    }
    CHECK(costs[0] > 0 && costs[0] == costs[1]);
    CHECK(memcmp(gradients[0], gradients[1], sizeof gradients[0]) == 0);
}

/* The oracle is a plain loop of momentum steps over the public API's gradients. If the loss
 * callback fails in call number `failing_call`, the weights hold the steps before it. */
static void test_an_epoch_matches_a_plain_loop(int worker_count, int has_callback, int failing_call)
{
    const cbp_int end_row = failing_call ? (failing_call - 1) * BATCH_SIZE : ROW_COUNT;
    double expected[PARAM_COUNT], theta[PARAM_COUNT], gradient[PARAM_COUNT], cost, cost_sum = 0;
    double expected_velocity[PARAM_COUNT] = {0}, velocity[PARAM_COUNT] = {0};
    memcpy(expected, initial_theta, sizeof expected);
    memcpy(theta, initial_theta, sizeof theta);
    for (cbp_int row = 0; row < end_row; row += BATCH_SIZE) {
        const size_t count = (size_t)cbp_min(BATCH_SIZE, ROW_COUNT - row);
        CHECK(cbp_cost_grad_f64(&net, expected, x + row * INPUT_COUNT, count, INPUT_COUNT, NULL,
                                y + row * 2, NULL, 0, &cost, gradient, memory, sizeof memory,
                                1) == CBP_OK);
        cost_sum += (double)count * cost;
        for (int i = 0; i < PARAM_COUNT; i++)
            expected[i] += expected_velocity[i] = 0.9 * expected_velocity[i] - 0.05 * gradient[i];
    }

    cbp_job job;
    cbp_epoch epoch;
    squared_error loss = {0};
    start_request(&job, CBP_OPERATION_GRADIENT, theta, worker_count);
    job.request.update = (cbp_update){
        .method = CBP_MOMENTUM, .first_moment = velocity, .learning_rate = 0.05, .beta_1 = 0.9};
    if (has_callback) set_loss_callback(&job.request, &loss, failing_call);
    job.request.overrides.shard_count = TEAM_SIZE;
    cbp_init_epoch(&epoch, &job.request, NULL, ROW_COUNT, BATCH_SIZE, 0, 0);
    CHECK(cbp_prepare_job(&job, memory, sizeof memory) <= sizeof memory);
    while (cbp_has_segment(&epoch) && (!failing_call || loss.call_count < failing_call))
        run_team(&job, &epoch, cbp_plan_segment(&epoch, &job.plan.schedule), ~0u, 0);
    CHECK(job.plan.schedule.worker_count == worker_count);
    CHECK(epoch.step_count == cbp_ceil_div(end_row, BATCH_SIZE));
    CHECK(!has_callback || loss.call_count == epoch.step_count + (failing_call > 0));
    CHECK(fabs(epoch.loss_sum - cost_sum) < 1e-11);
    for (int i = 0; i < PARAM_COUNT; i++) CHECK(fabs(theta[i] - expected[i]) < 1e-13);
}

static void test_the_governor_backs_off_and_recovers(void)
{
    const double cycles = 2 * CBP_BRIEF_JOB_CYCLES, backoff = CBP_INITIAL_BACKOFF_SECONDS;
    cbp_governor governor;
    cbp_init_governor(&governor);
    CHECK(!cbp_should_parallelize(&governor, 0, CBP_BRIEF_JOB_CYCLES / 2, 0));
    CHECK(cbp_should_parallelize(&governor, 1e-4, CBP_BRIEF_JOB_CYCLES / 2, 0));
    cbp_update_backoff(&governor, 1, CBP_INITIAL_CREDIT_SECONDS / 2);
    CHECK(cbp_should_parallelize(&governor, 1, cycles, 0));
    cbp_update_backoff(&governor, 2, 1);
    CHECK(!cbp_should_parallelize(&governor, 2 + 0.9 * backoff, cycles, 0));
    CHECK(cbp_should_parallelize(&governor, 2 + 0.9 * backoff, 2 * CBP_SHORT_JOB_CYCLES, 0));
    CHECK(cbp_should_parallelize(&governor, 2 + 1.1 * backoff, cycles, 0));
    cbp_update_backoff(&governor, 2 + 1.1 * backoff, 1);
    CHECK(!cbp_should_parallelize(&governor, 2 + 3 * backoff, cycles, 0));
}

static void test_the_registries_bound_the_valid_networks(void)
{
    const cbp_kernel *kernel = cbp_get_kernel(CBP_ISA_BASE, CBP_F64);
    cbp_activation activation = (cbp_activation)(kernel->activation_count - 1);
    cbp_net last = {3, net.sizes, &activation, (cbp_loss)(kernel->loss_count - 1), 0.5};
    CHECK(cbp_check_net(&last) == CBP_OK);
    last.loss++;
    CHECK(cbp_check_net(&last) == CBP_ERROR_LOSS);
    activation++;
    CHECK(cbp_check_net(&last) == CBP_ERROR_ACTIVATION);
}

int main(void)
{
    for (int i = 0; i < ROW_COUNT * INPUT_COUNT; i++) x[i] = sin(1.0 + i);
    for (int i = 0; i < ROW_COUNT * 2; i++) y[i] = cos(0.3 * i);
    for (int i = 0; i < PARAM_COUNT; i++) initial_theta[i] = 0.2 * sin(2.0 * i + 1);
    /* Some values are unknown, and so are all of those in the last shard. */
    for (int i = 0; i < ROW_COUNT * 2 * INPUT_COUNT; i++)
        y_jacobian[i] = i % 7 == 0 || i >= 150 * 2 * INPUT_COUNT ? NAN : sin(0.7 * i);
    for (int i = 0; i < 2 * INPUT_COUNT; i++) jacobian_weights[i] = 0.25 * i;
    test_any_subset_of_workers_completes_a_job(CBP_NEVER);
    test_any_subset_of_workers_completes_a_job(CBP_ALWAYS);
    for (const int *team_size = (const int[]){LARGE_TEAM_SIZES, 0}; *team_size; team_size++) {
        test_large_teams(*team_size, CBP_NEVER, CBP_NEVER, CBP_NEVER);
        test_large_teams(*team_size, CBP_NEVER, CBP_ALWAYS, CBP_NEVER);
        test_large_teams(*team_size, CBP_NEVER, CBP_ALWAYS, CBP_ALWAYS);
        test_large_teams(*team_size, CBP_ALWAYS, CBP_NEVER, CBP_ALWAYS);
    }
    test_derivative_gradient();
    /* Worker 0 calls the callback, so it is in every mask. */
    for (unsigned mask = 1; mask < 1 << TEAM_SIZE; mask += 2)
        test_loss_callback(CBP_OPERATION_GRADIENT, mask, 1);
    test_loss_callback(CBP_OPERATION_GRADIENT, ~0u, 0);
    test_loss_callback(CBP_OPERATION_DERIVATIVE_GRADIENT, ~0u, 1);
    for (const int *team_size = (const int[]){1, TEAM_SIZE, 0}; *team_size; team_size++) {
        test_an_epoch_matches_a_plain_loop(*team_size, 0, 0);
        test_an_epoch_matches_a_plain_loop(*team_size, 1, 0);
        test_an_epoch_matches_a_plain_loop(*team_size, 1, 3);
    }
    test_the_governor_backs_off_and_recovers();
    test_the_registries_bound_the_valid_networks();
    printf("runtime: %ld checks, %ld failed\n", check_count, failure_count);
    return failure_count > 0;
}
