/* The thread governor, which decides whether a short job runs on one thread.
 *
 * OpenMP's threads spin while they wait, and so do those of BLAS, which SciPy's optimizers wake
 * between evaluations. With more runnable threads than cores, each waits milliseconds for a time
 * slice. So every team is timed against one thread, and after a loss, short jobs back off from
 * threads. Threads never change a result, so callers may race on this state. Times are seconds. */
#ifndef CBP_RUNTIME_GOVERNOR_H
#define CBP_RUNTIME_GOVERNOR_H

#include "../base/tuning.h"
#include "../base/types.h"

typedef struct cbp_governor {
    double credit;               /* what teams may still lose before a backoff */
    double backoff, backoff_end; /* the length and the end of the last backoff */
    double last_query;
} cbp_governor;

CBP_LOCAL void cbp_init_governor(cbp_governor *governor)
{
    governor->credit = CBP_INITIAL_CREDIT_SECONDS;
    governor->backoff = 0;
    governor->backoff_end = governor->last_query = -INFINITY;
}

/* Whether to offer threads to a job of `cycles`, or to a run of steps of that size. */
CBP_LOCAL int cbp_should_parallelize(cbp_governor *governor, double now, double cycles, int is_step)
{
    const int are_threads_asleep = now - governor->last_query > CBP_THREAD_SLEEP_SECONDS;
    governor->last_query = now;
    if (cycles < CBP_BRIEF_JOB_CYCLES && !is_step && are_threads_asleep) return 0;
    return cycles > CBP_SHORT_JOB_CYCLES || now >= governor->backoff_end;
}

/* Records the time that a team lost against one thread, which is negative for a gain. The backoff
 * grows while teams keep losing directly after one. */
CBP_LOCAL void cbp_update_backoff(cbp_governor *governor, double now, double lost_seconds)
{
    governor->credit = fmin(governor->credit - lost_seconds, CBP_MAX_CREDIT_SECONDS);
    if (governor->credit >= 0) return;
    governor->backoff = now - governor->backoff_end < CBP_INITIAL_BACKOFF_SECONDS
                            ? fmin(CBP_BACKOFF_FACTOR * governor->backoff, CBP_MAX_BACKOFF_SECONDS)
                            : CBP_INITIAL_BACKOFF_SECONDS;
    governor->credit = CBP_INITIAL_CREDIT_SECONDS;
    governor->backoff_end = now + governor->backoff;
}

#endif
