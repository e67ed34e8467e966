/* A job: a request with its plan, its workspace and the kernel instance that runs it. */
#ifndef CBP_RUNTIME_JOB_H
#define CBP_RUNTIME_JOB_H

#include "../ops/operations.h"
#include "team.h"

struct cbp_job;

/* One instance of the kernel template. */
typedef struct cbp_kernel {
    cbp_type real_type;
    cbp_int lane_count;
    const cbp_activation_record *activation_records;
    size_t activation_count;
    const cbp_loss_record *loss_records;
    size_t loss_count;
    const cbp_operation *operations[CBP_OPERATION_COUNT];
    void (*run_item)(const struct cbp_job *job, const cbp_phase *phase, cbp_int item,
                     cbp_worker *worker);
    int (*is_within)(const void *values, cbp_int count, double low, double high);
    void (*update_and_multiply_symmetric)(void *matrix, cbp_int size, double scale, void *vectors);
} cbp_kernel;

typedef struct cbp_job {
    const cbp_kernel *kernel;
    cbp_request request;
    cbp_plan plan;
    cbp_workspace workspace;
} cbp_job;

/* Starts the request of a job for one worker. The caller adds its data. */
CBP_LOCAL void cbp_init_job(cbp_job *job, const cbp_kernel *kernel, cbp_operation_id operation,
                            const cbp_net *net)
{
    cbp_request *request = &job->request;
    job->kernel = kernel;
    cbp_zero_struct(request, sizeof *request);
    request->operation = kernel->operations[operation];
    request->activation_records = kernel->activation_records;
    request->real_type = kernel->real_type;
    request->lane_count = kernel->lane_count;
    request->net = *net;
    request->loss_scale = 1;
    request->max_workers = 1;
    request->cycles_per_worker = CBP_OPENMP_WORKER_CYCLES;
}

/* Plans the job and returns the bytes of memory that it needs. The job is ready to run if that is
 * no more than `size`. `memory` may have any alignment, and may be NULL if `size` is 0. */
CBP_LOCAL size_t cbp_prepare_job(cbp_job *job, void *memory, size_t size)
{
    const size_t layer_bytes = (size_t)cbp_round_up(
        (job->request.net.n_layers - 1) * (cbp_int)sizeof(cbp_layer), CBP_CACHE_LINE);
    char *start = size >= layer_bytes + CBP_CACHE_LINE
                      ? (char *)memory + (0 - (uintptr_t)memory) % CBP_CACHE_LINE
                      : NULL;
    cbp_make_plan(&job->plan, (cbp_layer *)(void *)start, &job->request);
    const size_t required = CBP_CACHE_LINE + layer_bytes +
                            cbp_lay_out_workspace(&job->workspace, NULL, &job->plan, &job->request);
    if (required <= size)
        cbp_lay_out_workspace(&job->workspace, start + layer_bytes, &job->plan, &job->request);
    return required;
}

/* Before the weights stage or after it: the sum of the weighted losses, or 0 for an operation
 * without a cost. It is NaN or infinite if an input is, or after an overflow. */
CBP_LOCAL double cbp_sum_losses(const cbp_job *job, cbp_team *team)
{
    const cbp_plan *plan = &job->plan;
    const cbp_schedule *schedule = &plan->schedule;
    double loss = cbp_load_counter(&team->nonfinite_count) ? NAN : 0;
    if (!cbp_has_flag(&job->request, CBP_COMPUTES_COST)) return loss;
    for (cbp_int shard = 0; shard < schedule->shard_count; shard++)
        loss += job->workspace.shard_losses[shard];
    if (schedule->shares_tile) {
        const cbp_int offset =
            plan->tile.row_loss_offset * cbp_get_type_size(job->request.real_type);
        const double *row_losses = (const double *)(const void *)(job->workspace.tiles + offset);
        for (cbp_int row = 0; row < job->request.batch.row_count; row++) loss += row_losses[row];
    }
    return loss;
}

/* After the weights stage: the penalty's part of the cost, from before any update. It is NaN if a
 * weight is, even one that was only multiplied by skipped zeros. */
CBP_LOCAL double cbp_sum_penalty(const cbp_job *job)
{
    const cbp_int block_count =
        cbp_has_flag(&job->request, CBP_COMPUTES_COST) ? job->plan.block_count : 0;
    double squares = 0;
    for (cbp_int block = 0; block < block_count; block++)
        squares += job->workspace.block_squares[block];
    return job->request.penalty / 2 * squares;
}

CBP_LOCAL double cbp_sum_cost(const cbp_job *job, cbp_team *team)
{
    return job->request.loss_scale * cbp_sum_losses(job, team) + cbp_sum_penalty(job);
}

#endif
