/* A team: the workers that run one job, and the state that they share. */
#ifndef CBP_RUNTIME_TEAM_H
#define CBP_RUNTIME_TEAM_H

#include "../base/atomic.h"
#include "../base/tuning.h"
#include "../simd/cpu.h"

typedef struct cbp_team {
    /* If not NULL, worker 0 calls this every CBP_POLL_CYCLES, and a non-zero result aborts the job.
     */
    int (*abort_callback)(void *context);
    void *context;
    uint64_t caller_float_mode; /* the callback runs in it */
    /* If not NULL, worker 0 uses this clock to estimate serial_seconds. */
    double (*get_seconds)(void);
    /* With CBP_MAX_TASKS zeroed counters, workers steal each other's tasks, so a worker may be
     * slow, late or absent. With NULL each runs only its own, and all meet at the end of each
     * phase. */
    long *task_claims;

    long is_aborted;
    long nonfinite_count; /* of the items that met NaN or infinity */
    long progress; /* tasks completed or, without task_claims, arrivals at the end of a phase */
    int stops_stepping;    /* see epoch.h */
    double serial_seconds; /* the estimated time of the job on one thread */
} cbp_team;

/* One worker's private state. Worker 0 is the calling thread. */
typedef struct cbp_worker {
    cbp_team *team;
    int index, team_size;
    long expected_progress; /* when the current phase is complete */
    long phase_count;       /* of those that it has entered */
    double unpolled_cycles; /* since it last asked whether to abort */
    double serial_seconds;
} cbp_worker;

CBP_INLINE cbp_worker cbp_make_worker(cbp_team *team, int index, int team_size)
{
    const cbp_worker worker = {team, index, team_size, 0, 0, 0, 0};
    return worker;
}

/* Resets `team` for a job without a callback, a clock or work stealing. */
CBP_INLINE void cbp_init_team(cbp_team *team)
{
    memset(team, 0, sizeof *team);
    team->caller_float_mode = cbp_get_float_mode();
}

CBP_INLINE void cbp_abort_team(cbp_team *team) { cbp_add_counter(&team->is_aborted, 1); }
CBP_INLINE int cbp_is_aborted(cbp_team *team) { return cbp_load_counter(&team->is_aborted) != 0; }

/* Returns whether the job is aborted. Worker 0 first asks the callback. */
CBP_NOINLINE int cbp_poll_abort(const cbp_worker *worker)
{
    cbp_team *team = worker->team;
    if (worker->index == 0 && team->abort_callback && !cbp_is_aborted(team)) {
        const uint64_t task_mode = cbp_get_float_mode();
        cbp_clear_mmx_state();
        cbp_set_float_mode(team->caller_float_mode);
        if (team->abort_callback(team->context)) cbp_abort_team(team);
        cbp_set_float_mode(task_mode);
    }
    return cbp_is_aborted(team);
}

/* Records that `worker` is about to spend `cycles`, and returns whether the job is aborted. */
CBP_INLINE int cbp_should_abort(cbp_worker *worker, double cycles)
{
    if ((worker->unpolled_cycles += cycles) < CBP_POLL_CYCLES) return cbp_is_aborted(worker->team);
    worker->unpolled_cycles = 0;
    return cbp_poll_abort(worker);
}

/* Whether the team reaches worker->expected_progress within a few microseconds. */
CBP_LOCAL int cbp_spin_for_progress(const cbp_worker *worker)
{
    for (int i = 0; i < CBP_SPIN_COUNT; i++)
        if (cbp_load_counter(&worker->team->progress) >= worker->expected_progress) return 1;
    return 0;
}

/* Waits until the team reaches worker->expected_progress. A phase can take a few microseconds, and
 * GNU OpenMP's barrier makes a system call each time. */
CBP_LOCAL void cbp_wait_for_progress(const cbp_worker *worker)
{
    cbp_team *team = worker->team;
    if (cbp_spin_for_progress(worker)) return;
    for (unsigned i = 1; cbp_load_counter(&team->progress) < worker->expected_progress; i++) {
        cbp_yield_thread();
        /* Workers that meet after each phase must all see an abort in the same phase. */
        if (team->task_claims && i % CBP_YIELDS_PER_POLL == 0) cbp_poll_abort(worker);
    }
}

#endif
