/* The executor: the function that every worker of a job runs.
 *
 * Whoever starts the workers (OpenMP, a thread pool, or just the calling thread) calls
 * cbp_execute_job on each. A worker takes the same tasks in consecutive jobs, which keeps their
 * data in its cache. */
#ifndef CBP_RUNTIME_EXECUTOR_H
#define CBP_RUNTIME_EXECUTOR_H

#include "job.h"

/* A task is what a worker claims: one item or, if the phase has very many, several. */
CBP_INLINE cbp_int cbp_count_tasks(const cbp_phase *phase)
{
    return cbp_min(phase->item_count, CBP_MAX_TASKS);
}

CBP_INLINE void cbp_run_task(const cbp_job *job, const cbp_phase *phase, cbp_int task,
                             cbp_worker *worker)
{
    const uint64_t mode = cbp_get_float_mode();
    const int flushes_subnormals =
        cbp_has_flag(&job->request, CBP_COMPUTES_COST) || job->request.normal_matrix;
    /* An optimizer step is never left incomplete. */
    const int polls =
        job->plan.schedule.cycles > CBP_POLL_CYCLES &&
        (phase->stage != CBP_STAGE_WEIGHTS || job->request.update.method == CBP_NO_UPDATE);
    if (polls ? cbp_poll_abort(worker) : cbp_is_aborted(worker->team)) return;
    if (flushes_subnormals) cbp_set_float_mode(mode | CBP_FLUSH_TO_ZERO);
    for (cbp_int item = task; item < phase->item_count; item += CBP_MAX_TASKS)
        job->kernel->run_item(job, phase, item, worker);
    cbp_clear_mmx_state();
    if (flushes_subnormals) cbp_set_float_mode(mode);
}

/* The time, for worker 0 of a team with a clock; otherwise 0. */
CBP_INLINE double cbp_read_worker_clock(const cbp_worker *worker)
{
    const int is_timed = worker->index == 0 && worker->team_size > 1 && worker->team->get_seconds;
    return is_timed ? worker->team->get_seconds() : 0;
}

/* The first of the tasks that belong to worker `index`. Worker 0 always has one. */
CBP_INLINE cbp_int cbp_get_first_task(cbp_int task_count, int index, int team_size)
{
    return team_size == 1 ? task_count * index : cbp_ceil_div(task_count * index, team_size);
}

/* Runs the worker's own tasks, and records its arrival at the end of the phase. */
CBP_INLINE void cbp_run_own_tasks(const cbp_job *job, const cbp_phase *phase, cbp_worker *worker)
{
    const cbp_int count = cbp_count_tasks(phase),
                  end = cbp_get_first_task(count, worker->index + 1, worker->team_size);
    const double start = cbp_read_worker_clock(worker);
    for (cbp_int task = cbp_get_first_task(count, worker->index, worker->team_size); task < end;
         task++)
        cbp_run_task(job, phase, task, worker);
    if (worker->team_size == 1) return;
    worker->serial_seconds += worker->team_size * (cbp_read_worker_clock(worker) - start);
    cbp_add_counter(&worker->team->progress, 1);
    worker->expected_progress += worker->team_size;
}

/* Runs the worker's own tasks and then, in reverse order, those that others have not started. A
 * task's claim is the number of the last phase in which it was started. */
CBP_INLINE void cbp_run_claimed_tasks(const cbp_job *job, const cbp_phase *phase,
                                      cbp_worker *worker)
{
    const cbp_int count = cbp_count_tasks(phase);
    const cbp_int first = cbp_get_first_task(count, worker->index, worker->team_size);
    const cbp_int end = cbp_get_first_task(count, worker->index + 1, worker->team_size);
    const long phase_number = ++worker->phase_count;
    double min_seconds = INFINITY, total_seconds = 0;
    long completed = 0;
    worker->expected_progress += (long)count;
    /* A worker without tasks of its own only steals from an owner that is late. */
    if (first == end && cbp_spin_for_progress(worker)) return;
    for (cbp_int i = 0; i < count; i++) {
        const cbp_int task = first + i < end ? first + i : (end + count - 1 - i) % count;
        long *claim = &worker->team->task_claims[task];
        const long previous = cbp_load_counter(claim);
        if (previous >= phase_number || !cbp_compare_exchange(claim, previous, phase_number))
            continue;
        const double start = cbp_read_worker_clock(worker);
        cbp_run_task(job, phase, task, worker);
        const double seconds = cbp_read_worker_clock(worker) - start;
        min_seconds = fmin(min_seconds, seconds);
        total_seconds += seconds;
        completed++;
    }
    /* The fastest task was the least disturbed, but the matrix stage's tasks differ in size. */
    worker->serial_seconds += phase->stage == CBP_STAGE_MATRIX ? worker->team_size * total_seconds
                                                               : (double)count * min_seconds;
    if (completed) cbp_add_counter(&worker->team->progress, completed);
}

CBP_NOINLINE void cbp_execute_phase(const cbp_job *job, const cbp_phase *phase, cbp_worker *worker)
{
    if (worker->team->task_claims)
        cbp_run_claimed_tasks(job, phase, worker);
    else
        cbp_run_own_tasks(job, phase, worker);
    if (worker->team_size > 1) cbp_wait_for_progress(worker);
}

/* Runs one phase of `stage`, if the plan has any, and returns when it is complete. */
CBP_INLINE void cbp_execute_stage(const cbp_job *job, const cbp_stage stage, cbp_int round,
                                  cbp_int layer_index, cbp_worker *worker)
{
    const cbp_phase phase = cbp_make_phase(&job->plan, &job->request, stage, round, layer_index);
    if (phase.item_count) cbp_execute_phase(job, &phase, worker);
}

/* Runs the outputs stage, and then the loss callback on worker 0 while the others wait. If an
 * output is not finite, the callback is not called, and the cost will be NaN. */
CBP_NOINLINE void cbp_execute_loss_callback(const cbp_job *job, cbp_worker *worker)
{
    const cbp_loss_callback *callback = job->request.loss_callback;
    cbp_team *team = worker->team;
    cbp_execute_stage(job, CBP_STAGE_OUTPUTS, 0, 0, worker);
    if (worker->index == 0 && !cbp_is_aborted(team) && !cbp_load_counter(&team->nonfinite_count)) {
        const double start = cbp_read_worker_clock(worker);
        if (callback->function(callback->context, &job->request.batch)) cbp_abort_team(team);
        worker->serial_seconds += cbp_read_worker_clock(worker) - start;
    }
    if (worker->team_size == 1) return;
    if (worker->index == 0) cbp_add_counter(&team->progress, 1);
    worker->expected_progress++;
    cbp_wait_for_progress(worker);
}

/* Runs the stages that read the batch. */
CBP_LOCAL void cbp_execute_rounds(const cbp_job *job, cbp_worker *worker)
{
    const cbp_schedule *schedule = &job->plan.schedule;
    const cbp_int forward_count = schedule->splits_layers ? job->plan.layer_count : 0;
    const cbp_int backward_count =
        cbp_has_flag(&job->request, CBP_BACKPROPAGATES) ? forward_count - 1 : 0;
    if (CBP_HAS_TRAINING) cbp_execute_stage(job, CBP_STAGE_ROUND_THETA, 0, 0, worker);
    if (CBP_HAS_ALL_OPERATIONS && job->request.loss_callback)
        cbp_execute_loss_callback(job, worker);
    for (cbp_int round = 0; round < schedule->round_count; round++) {
        cbp_execute_stage(job, CBP_STAGE_LOAD, round, 0, worker);
        if (CBP_HAS_TRAINING) cbp_execute_stage(job, CBP_STAGE_K_PARTITIONS, round, 0, worker);
        for (cbp_int l = 0; l < forward_count; l++)
            cbp_execute_stage(job, CBP_STAGE_FORWARD, round, l, worker);
        cbp_execute_stage(job, CBP_STAGE_ROWS, round, 0, worker);
        if (!CBP_HAS_TRAINING) continue;
        for (cbp_int l = backward_count - 1; l >= job->request.frozen.first_trainable_layer; l--)
            cbp_execute_stage(job, CBP_STAGE_BACKWARD, round, l, worker);
        cbp_execute_stage(job, CBP_STAGE_ACCUMULATE, round, 0, worker);
    }
}

/* Worker `index` of `team_size`, which is at most the plan's worker_count. When worker 0 returns,
 * the job is complete or aborted. */
CBP_LOCAL void cbp_execute_job(const cbp_job *job, cbp_team *team, int index, int team_size)
{
    cbp_worker worker = cbp_make_worker(team, index, team_size);
    cbp_execute_rounds(job, &worker);
    if (CBP_HAS_ALL_OPERATIONS) cbp_execute_stage(job, CBP_STAGE_MATRIX, 0, 0, &worker);
    if (CBP_HAS_TRAINING) cbp_execute_stage(job, CBP_STAGE_WEIGHTS, 0, 0, &worker);
    if (index == 0) team->serial_seconds = worker.serial_seconds;
}

#endif
