/* Initial weights and epochs of Adam or SGD. Each computation repeats that of the Python package in
 * the same order, so that the bits are equal. */
#ifndef CBP_API_TRAINING_H
#define CBP_API_TRAINING_H

#include "../base/random.h"
#include "../runtime/epoch.h"
#include "api.h"

#if CBP_HAS_TRAINING

CBP_LOCAL cbp_status cbp_init_params(cbp_type real_type, const cbp_net *net, uint64_t seed,
                                     void *theta)
{
    const cbp_activation_record *records =
        cbp_get_kernel(CBP_ISA_BASE, CBP_F64)->activation_records;
    const cbp_status status = cbp_check_net(net);
    if (status != CBP_OK) return status;
    if (!theta) return CBP_ERROR_NULL;
    cbp_random generator = cbp_seed_random(seed);
    for (cbp_int l = 0, index = 0; l < net->n_layers - 1; l++) {
        const cbp_int inputs = net->sizes[l], units = net->sizes[l + 1];
        const int is_rectifier = l < net->n_layers - 2 && records[net->activations[l]].is_rectifier;
        const double bound = sqrt(6 / (double)(is_rectifier ? inputs : inputs + units));
        for (cbp_int i = 0; i < (inputs + 1) * units; i++, index++) {
            /* The first product is exact, so a fused multiply-add gives the same value. */
            double value = (2 * cbp_draw_fraction(&generator) - 1) * bound;
            if (is_rectifier && i < units) value /= sqrt(6.0);
            if (real_type == CBP_F32)
                ((float *)theta)[index] = (float)value;
            else
                ((double *)theta)[index] = value;
        }
    }
    return CBP_OK;
}

CBP_API cbp_status cbp_init_train_settings(cbp_train_settings *settings, cbp_optimizer optimizer)
{
    if (!settings) return CBP_ERROR_NULL;
    memset(settings, 0, sizeof *settings);
    settings->optimizer = optimizer;
    settings->learning_rate = optimizer == CBP_OPTIMIZER_ADAM ? 0.003 : 0.01;
    settings->batch_size = 32;
    settings->shuffle = 1;
    settings->beta_1 = 0.9;
    settings->beta_2 = 0.999;
    settings->epsilon = 1e-8;
    return (unsigned)optimizer <= CBP_OPTIMIZER_SGD ? CBP_OK : CBP_ERROR_OPTIMIZER;
}

CBP_INLINE int cbp_is_fraction(double value) { return value >= 0 && value < 1; }

CBP_LOCAL cbp_status cbp_check_train_settings(const cbp_train_settings *settings,
                                              const cbp_net *net)
{
    if ((unsigned)settings->optimizer > CBP_OPTIMIZER_SGD) return CBP_ERROR_OPTIMIZER;
    if (settings->batch_size < 1) return CBP_ERROR_BATCH_SIZE;
    if (!(settings->learning_rate >= 0 && settings->learning_rate <= DBL_MAX))
        return CBP_ERROR_LEARNING_RATE;
    if (!(settings->weight_decay >= 0 && settings->weight_decay <= DBL_MAX))
        return CBP_ERROR_PENALTY;
    for (int l = 0; settings->dropout && l < net->n_layers - 2; l++)
        if (!cbp_is_fraction(settings->dropout[l])) return CBP_ERROR_DROPOUT;
    if (settings->optimizer == CBP_OPTIMIZER_SGD)
        return cbp_is_fraction(settings->momentum) &&
                       (settings->momentum > 0 || !settings->nesterov)
                   ? CBP_OK
                   : CBP_ERROR_MOMENTUM;
    if (settings->momentum != 0 || settings->nesterov) return CBP_ERROR_MOMENTUM;
    return cbp_is_fraction(settings->beta_1) && cbp_is_fraction(settings->beta_2) &&
                   settings->epsilon >= 1e-30 && settings->epsilon <= DBL_MAX
               ? CBP_OK
               : CBP_ERROR_ADAM;
}

/* A workspace starts with each row's index in the shuffled order, and then each row's weight. */
CBP_INLINE size_t cbp_count_row_bytes(size_t rows)
{
    return sizeof(double) + rows * (sizeof(int64_t) + sizeof(double));
}

CBP_API size_t cbp_train_workspace_size(const cbp_net *net, size_t max_rows, size_t max_batch_size,
                                        int n_threads)
{
    const int64_t first_row = 0;
    const size_t rows = cbp_clamp_rows(max_rows);
    size_t max_size = 0;
    if (rows < max_rows || max_batch_size < 1) return 0;
    for (int real_type = CBP_FIRST_REAL_TYPE; real_type <= CBP_LAST_REAL_TYPE; real_type++) {
        cbp_job job;
        if (cbp_check_net(net) ||
            cbp_start_request(&job, CBP_OPERATION_GRADIENT, (cbp_type)real_type, net, NULL,
                              max_batch_size < rows ? max_batch_size : rows, (size_t)net->sizes[0],
                              n_threads))
            return 0;
        job.request.batch.order = &first_row;
        job.request.cycles_per_worker = CBP_STEP_WORKER_CYCLES;
        const size_t size = cbp_bound_job_workspace(&job);
        if (size > max_size) max_size = size;
    }
    return cbp_count_row_bytes(rows) + max_size;
}

CBP_LOCAL void cbp_set_update(cbp_update *update, const cbp_train_settings *settings)
{
    const int is_adam = settings->optimizer == CBP_OPTIMIZER_ADAM;
    update->method = is_adam ? CBP_ADAM : settings->nesterov ? CBP_NESTEROV : CBP_MOMENTUM;
    update->learning_rate = settings->learning_rate;
    update->decay = settings->learning_rate * settings->weight_decay;
    update->beta_1 = is_adam ? settings->beta_1 : settings->momentum;
    update->beta_2 = settings->beta_2;
    update->epsilon = settings->epsilon;
}

/* Whether all rows of the request's x are finite. */
CBP_LOCAL int cbp_has_finite_inputs(const cbp_job *job)
{
    const cbp_source *x = &job->request.x;
    const cbp_int row_count = job->request.batch.row_count;
    const cbp_int run_rows = x->row_stride == x->column_count * x->column_stride ? row_count : 1;
    for (cbp_int row = 0; row < row_count; row += run_rows)
        if (!job->kernel->is_within(x->data + row * x->row_stride, run_rows * x->column_count,
                                    -INFINITY, INFINITY))
            return 0;
    return 1;
}

/* Runs the whole epoch as one segment, since there are no signals to handle. */
CBP_LOCAL void cbp_run_epoch(cbp_epoch *epoch, const cbp_job *job)
{
    cbp_team team;
    cbp_init_team(&team);
    epoch->first_step = epoch->step_count;
    epoch->end_row = epoch->row_count;
#ifdef _OPENMP
    if (job->plan.schedule.worker_count > 1) {
#pragma omp parallel num_threads(job->plan.schedule.worker_count)
        cbp_execute_segment(epoch, job, &team, omp_get_thread_num(), omp_get_num_threads());
        return;
    }
#endif
    cbp_execute_segment(epoch, job, &team, 0, 1);
}

CBP_LOCAL cbp_status cbp_train_epoch(cbp_type real_type, const cbp_net *net, void *theta,
                                     const void *x, size_t rows, size_t x_stride,
                                     const int32_t *labels, const void *targets,
                                     const void *weights, const cbp_train_settings *settings,
                                     cbp_train_state *state, void *moments, void *workspace,
                                     size_t workspace_size, int n_threads)
{
    cbp_job job;
    cbp_request *request = &job.request;
    double total_weight;
    if (!theta || !x || !settings || !state || !moments) return CBP_ERROR_NULL;
    cbp_status status = cbp_start_request(&job, CBP_OPERATION_GRADIENT, real_type, net, x, rows,
                                          x_stride, n_threads);
    if (status == CBP_OK) status = cbp_check_train_settings(settings, net);
    if (status == CBP_OK)
        status = cbp_set_targets(&job, labels, targets, weights, settings->l2, &total_weight);
    if (status != CBP_OK) return status;
    if (state->n_epochs < 0 || state->n_steps < state->n_epochs || state->n_steps > INT64_MAX / 2)
        return CBP_ERROR_STATE;
    if (!workspace) return CBP_ERROR_NULL;
    if (workspace_size < cbp_count_row_bytes(rows)) return CBP_ERROR_WORKSPACE;

    const cbp_int row_count = (cbp_int)rows, param_count = (cbp_int)cbp_count_params(net);
    const cbp_int moment_count = (settings->optimizer == CBP_OPTIMIZER_ADAM ? 2 : 1) * param_count;
    const cbp_int real_size = cbp_get_type_size(real_type);
    if (!cbp_has_finite_inputs(&job) ||
        !job.kernel->is_within(theta, param_count, -INFINITY, INFINITY))
        return CBP_ERROR_NOT_FINITE;

    int64_t *order =
        (int64_t *)(void *)((char *)workspace + (0 - (uintptr_t)workspace) % sizeof(double));
    double *normalized_weights = (double *)(void *)(order + row_count);
    for (cbp_int i = 0; weights && i < row_count; i++)
        normalized_weights[i] = cbp_read_real(weights, i, real_type) / total_weight * (double)rows;
    cbp_set_row_major(&request->weight, weights ? normalized_weights : NULL, CBP_F64, 1, 1);
    request->theta = theta;
    request->dropout = settings->dropout;
    cbp_set_update(&request->update, settings);
    request->update.first_moment = moments;
    request->update.second_moment = (char *)moments + param_count * real_size;

    /* Generator.integers(2**63) of the caller's seed determines every shuffle and dropout mask. */
    cbp_random generator = cbp_seed_random(settings->seed);
    const uint64_t seed = cbp_draw_bits(&generator) >> 1;
    const int shuffles = settings->shuffle && settings->batch_size < rows;
    if (shuffles) {
        generator = cbp_seed_random(seed);
        cbp_jump_random(&generator, (uint64_t)state->n_epochs);
        cbp_draw_permutation(generator, order, row_count);
    }
    cbp_epoch epoch;
    cbp_init_epoch(&epoch, request, shuffles ? order : NULL, row_count,
                   settings->batch_size < rows ? (cbp_int)settings->batch_size : row_count,
                   state->n_steps, seed);
    const size_t job_size = workspace_size - cbp_count_row_bytes(rows);
    if (cbp_prepare_job(&job, normalized_weights + row_count, job_size) > job_size)
        return CBP_ERROR_WORKSPACE;

    if (state->n_steps == 0) memset(moments, 0, (size_t)(moment_count * real_size));
    cbp_run_epoch(&epoch, &job);
    state->n_epochs++;
    state->n_steps = epoch.step_count;
    state->cost = epoch.loss_sum / epoch.counted_rows + epoch.penalty_sum / epoch.counted_rows;
    return fabs(state->cost) <= DBL_MAX &&
                   job.kernel->is_within(theta, param_count, -INFINITY, INFINITY)
               ? CBP_OK
               : CBP_ERROR_DIVERGED;
}

#define CBP_DEFINE_TRAINING(suffix, type, real_type)                                               \
    CBP_API cbp_status cbp_init_params_##suffix(const cbp_net *net, uint64_t seed, type *theta)    \
    {                                                                                              \
        return cbp_init_params(real_type, net, seed, theta);                                       \
    }                                                                                              \
    CBP_API cbp_status cbp_train_epoch_##suffix(                                                   \
        const cbp_net *net, type *theta, const type *x, size_t rows, size_t x_stride,              \
        const int32_t *labels, const type *targets, const type *weights,                           \
        const cbp_train_settings *settings, cbp_train_state *state, type *moments,                 \
        void *workspace, size_t workspace_size, int n_threads)                                     \
    {                                                                                              \
        return cbp_train_epoch(real_type, CBP_INPUTS, labels, targets, weights, settings, state,   \
                               moments, workspace, workspace_size, n_threads);                     \
    }
#if CBP_HAS_F32
CBP_DEFINE_TRAINING(f32, float, CBP_F32)
#endif
#if CBP_HAS_F64
CBP_DEFINE_TRAINING(f64, double, CBP_F64)
#endif

#endif /* CBP_HAS_TRAINING */
#endif
