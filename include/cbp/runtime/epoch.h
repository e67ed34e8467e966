/* The epoch loop: one pass over the rows in mini-batches, with an optimizer step for each.
 *
 * An epoch runs in segments, between which the caller can handle signals and change the number of
 * workers:
 *
 *     cbp_init_epoch(&epoch, &job.request, ...);
 *     cbp_prepare_job(&job, memory, size);
 *     while (cbp_has_segment(&epoch)) {
 *         const int team_size = cbp_plan_segment(&epoch, &job.plan.schedule);
 *         cbp_init_team(&team);
 *         cbp_execute_segment(&epoch, &job, &team, index, team_size);    on each worker
 *     } */
#ifndef CBP_RUNTIME_EPOCH_H
#define CBP_RUNTIME_EPOCH_H

#include "executor.h"

typedef struct cbp_epoch {
    const int64_t *order;                /* the rows to visit, or NULL for all in turn */
    cbp_int row_count, source_row_count; /* visited, and in the whole objective */
    cbp_int batch_size;
    double learning_rate, penalty;
    /* scikit-learn's rule: the loss and the penalty are divided by the batch's total weight. The
     * request's weights must then be contiguous doubles. */
    int normalizes_per_batch;
    uint64_t seed;

    /* The current segment: rows [first_row, end_row), which follow first_step steps. */
    cbp_int first_row, end_row;
    int64_t first_step;
    /* The segment ends early once the team has lost this many seconds against one thread. */
    double max_lost_seconds;

    /* Progress, which worker 0 writes at the end of a segment. */
    cbp_int next_row;
    int64_t step_count;
    double loss_sum, penalty_sum, counted_rows; /* sums over the batches, weighted by their rows */
    double serial_step_seconds;                 /* measured on one thread; infinite until then */
    double estimated_step_seconds; /* the same, or less if a team's worker 0 suggests so */
} cbp_epoch;

/* The output function of SplitMix64. */
CBP_INLINE uint64_t cbp_mix_bits(uint64_t x)
{
    x = (x ^ x >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    x = (x ^ x >> 27) * UINT64_C(0x94D049BB133111EB);
    return x ^ x >> 31;
}

/* `request` is that of the whole objective's gradient, with an update. It becomes that of the first
 * batch. `order` has `row_count` valid rows, or is NULL. `step_count` steps precede the epoch. */
CBP_LOCAL void cbp_init_epoch(cbp_epoch *epoch, cbp_request *request, const int64_t *order,
                              cbp_int row_count, cbp_int batch_size, int64_t step_count,
                              uint64_t seed)
{
    memset(epoch, 0, sizeof *epoch);
    epoch->order = request->batch.order = order;
    epoch->row_count = row_count;
    epoch->source_row_count = request->batch.row_count;
    epoch->batch_size = request->batch.row_count = cbp_min(batch_size, row_count);
    epoch->learning_rate = request->update.learning_rate;
    epoch->penalty = request->penalty;
    epoch->seed = cbp_mix_bits(seed);
    epoch->step_count = step_count;
    epoch->max_lost_seconds = epoch->serial_step_seconds = INFINITY;
    /* Waking a thread must be worthwhile over the whole epoch. */
    request->cycles_per_worker =
        fmax(CBP_STEP_WORKER_CYCLES,
             (double)epoch->batch_size / (double)row_count * CBP_OPENMP_WORKER_CYCLES);
}

CBP_INLINE int cbp_is_long_epoch(const cbp_epoch *epoch)
{
    return epoch->row_count >= CBP_LONG_EPOCH_STEPS * epoch->batch_size;
}

/* False once every row is visited, or the loss is not finite. */
CBP_INLINE int cbp_has_segment(const cbp_epoch *epoch)
{
    return epoch->next_row < epoch->row_count && fabs(epoch->loss_sum) <= DBL_MAX;
}

/* Chooses the rows of the next segment, and returns the number of workers for it. */
CBP_LOCAL int cbp_plan_segment(cbp_epoch *epoch, const cbp_schedule *schedule)
{
    const cbp_int max_steps = (cbp_int)(1 + CBP_POLL_CYCLES / (schedule->cycles + CBP_TASK_CYCLES));
    const int is_untimed =
        epoch->serial_step_seconds > DBL_MAX || epoch->step_count <= CBP_TRIAL_STEPS;
    const int is_trial = is_untimed && cbp_is_long_epoch(epoch) && max_steps >= CBP_TRIAL_STEPS;
    epoch->first_row = epoch->next_row;
    epoch->first_step = epoch->step_count;
    epoch->end_row =
        cbp_min(epoch->first_row + (is_trial ? CBP_TRIAL_STEPS : max_steps) * epoch->batch_size,
                epoch->row_count);
    epoch->estimated_step_seconds = epoch->serial_step_seconds;
    return is_trial ? 1 : schedule->worker_count;
}

/* Points `request` at the batch that starts at `first_row`, for step number `step` from 1. Returns
 * 0 if the batch has no weight and must be skipped. */
CBP_LOCAL int cbp_select_batch(cbp_request *request, const cbp_epoch *epoch, cbp_int first_row,
                               int64_t step)
{
    cbp_batch *batch = &request->batch;
    cbp_update *update = &request->update;
    batch->order = epoch->order ? epoch->order + first_row : NULL;
    batch->first_row = first_row;
    batch->row_count = cbp_min(epoch->batch_size, epoch->row_count - first_row);
    batch->next_row_count =
        cbp_min(epoch->batch_size, epoch->row_count - first_row - batch->row_count);

    double total_weight = (double)batch->row_count;
    if (epoch->normalizes_per_batch && request->weight.data) {
        const double *weights = (const double *)(const void *)request->weight.data;
        total_weight = 0;
        for (cbp_int i = 0; i < batch->row_count; i++)
            total_weight += weights[cbp_get_source_row(batch, i)];
    }
    request->loss_scale = 1 / total_weight;
    request->penalty =
        epoch->penalty *
        (epoch->normalizes_per_batch ? (double)epoch->source_row_count / total_weight : 1);
    request->dropout_key =
        cbp_mix_bits(epoch->seed + (uint64_t)step * UINT64_C(0x9E3779B97F4A7C15));
    if (update->method == CBP_ADAM)
        update->learning_rate = epoch->learning_rate * sqrt(1 - pow(update->beta_2, (double)step)) /
                                (1 - pow(update->beta_1, (double)step));
    return total_weight > 0;
}

/* Worker `index`'s part in the segment. The team has no task_claims, so each worker keeps its
 * blocks of weights and moments in its cache. After an abort, the weights hold a whole number of
 * steps. */
CBP_LOCAL void cbp_execute_segment(cbp_epoch *epoch, const cbp_job *planned_job, cbp_team *team,
                                   int index, int team_size)
{
    cbp_job job = *planned_job;
    cbp_worker worker = cbp_make_worker(team, index, team_size);
    const int is_timed = index == 0 && team->get_seconds;
    const double start = is_timed ? team->get_seconds() : 0;
    /* Only worker 0 uses these. They are local so that no other worker's cache line is written. */
    double loss_sum = 0, penalty_sum = 0, counted_rows = 0, step_seconds = 0;
    if (index == 0) {
        loss_sum = epoch->loss_sum, penalty_sum = epoch->penalty_sum,
        counted_rows = epoch->counted_rows;
        step_seconds = epoch->estimated_step_seconds;
    }
    cbp_int row = epoch->first_row, full_step_count = 0;
    int64_t step = epoch->first_step;
    while (row < epoch->end_row && !team->stops_stepping) {
        const int has_weight = cbp_select_batch(&job.request, epoch, row, step + 1);
        const cbp_int row_count = job.request.batch.row_count;
        row += row_count;
        if (!has_weight) continue;
        worker.serial_seconds = 0;
        cbp_execute_rounds(&job, &worker);
        if (cbp_is_aborted(team)) {
            row -= row_count;
            break;
        }
        if (index == 0) {
            const double loss = job.request.loss_scale * cbp_sum_losses(&job, team);
            const int is_slow =
                is_timed && team_size > 1 && full_step_count > 0 &&
                team->get_seconds() - start - (double)(full_step_count + 1) * step_seconds >
                    epoch->max_lost_seconds;
            loss_sum += (double)row_count * loss;
            counted_rows += (double)row_count;
            /* The others read this after the update phase, which ends with all workers meeting. */
            if (is_slow || !(fabs(loss) <= DBL_MAX)) team->stops_stepping = 1;
        }
        cbp_execute_stage(&job, CBP_STAGE_WEIGHTS, 0, 0, &worker);
        step++;
        if (index != 0) continue;
        penalty_sum += (double)row_count * cbp_sum_penalty(&job);
        if (row_count != epoch->batch_size) continue;
        full_step_count++;
        if (is_timed && team_size > 1) step_seconds = fmin(step_seconds, worker.serial_seconds);
    }
    if (index != 0) return;
    epoch->next_row = row;
    epoch->step_count = step;
    epoch->loss_sum = loss_sum, epoch->penalty_sum = penalty_sum,
    epoch->counted_rows = counted_rows;
    epoch->estimated_step_seconds = step_seconds;
    team->serial_seconds =
        (double)cbp_ceil_div(row - epoch->first_row, epoch->batch_size) * step_seconds;
    if (is_timed && team_size == 1 && full_step_count >= CBP_TRIAL_STEPS)
        epoch->serial_step_seconds = (team->get_seconds() - start) / (double)full_step_count;
}

#endif
