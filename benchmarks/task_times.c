/* Runs one gradient's plan for WORKERS workers on one thread, and prints the seconds of each task, one
 * line per phase: task_times WORKERS BITS ROWS SIZE SIZE...
 * Build with -O2 -Iinclude and -lm. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <time.h>

#define CBP_IMPLEMENTATION
#include "cbp.h"

static const cbp_kernel *kernel;
static int is_printing;

static double get_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Each item gets the memory of the worker that owns it, so it finds the caches as cold as that would. */
static void time_item(const cbp_job *job, const cbp_phase *phase, cbp_int item, cbp_worker *worker)
{
    cbp_worker owner = *worker;
    owner.index = (int)(item * job->plan.schedule.worker_count / phase->item_count);
    const double start = get_seconds();
    kernel->run_item(job, phase, item, &owner);
    const double seconds = get_seconds() - start;
    if (is_printing) printf("%s%.4g", item == 0 ? "\n" : " ", seconds);
}

static void *make_reals(size_t count, cbp_type type, double scale)
{
    void *values = malloc(count * (size_t)cbp_get_type_size(type));
    uint32_t state = 1;
    for (size_t i = 0; values && i < count; i++) {
        state = state * 1664525 + 1013904223;
        const double value = scale * ((double)(state >> 8) / (1 << 24) - 0.5);
        if (type == CBP_F32)
            ((float *)values)[i] = (float)value;
        else
            ((double *)values)[i] = value;
    }
    return values;
}

int main(int argc, char **argv)
{
    static int sizes[CBP_MAX_LAYERS];
    static const cbp_activation sigmoids[CBP_MAX_LAYERS] = {CBP_SIGMOID};
    const cbp_net net = {argc - 4, sizes, sigmoids, CBP_SQUARED_ERROR, 0};
    for (int l = 0; l < net.n_layers && l < CBP_MAX_LAYERS; l++) sizes[l] = atoi(argv[4 + l]);
    if (cbp_check_net(&net) != CBP_OK || atoi(argv[1]) < 1 || atoi(argv[3]) < 1) {
        fputs("usage: task_times WORKERS BITS ROWS SIZE SIZE...\n", stderr);
        return 2;
    }
    const cbp_type type = atoi(argv[2]) == 32 ? CBP_F32 : CBP_F64;
    const size_t row_count = (size_t)atoi(argv[3]), output_count = (size_t)cbp_count_outputs(&net);
    const void *x = make_reals(row_count * (size_t)sizes[0], type, 2);
    const void *y = make_reals(row_count * output_count, type, 2);

    cbp_job job;
    if (cbp_start_request(&job, CBP_OPERATION_GRADIENT, type, &net, x, row_count, (size_t)sizes[0], 1)) return 1;
    cbp_set_row_major(&job.request.y, y, type, (cbp_int)output_count, (cbp_int)output_count);
    job.request.theta = make_reals(cbp_n_params(&net), type, 0.1);
    job.request.result = make_reals(cbp_n_params(&net), type, 0);
    job.request.max_workers = (int)cbp_min(atoi(argv[1]), CBP_MAX_THREADS);
    const size_t size = cbp_prepare_job(&job, NULL, 0);
    void *workspace = malloc(size);
    if (!x || !y || !job.request.theta || !job.request.result || !workspace) {
        fputs("task_times: out of memory\n", stderr);
        return 1;
    }
    cbp_prepare_job(&job, workspace, size);

    cbp_kernel timed_kernel = *(kernel = job.kernel);
    timed_kernel.run_item = time_item;
    job.kernel = &timed_kernel;
    printf("%d %zu", job.plan.schedule.worker_count, size);
    for (is_printing = 0; is_printing <= 1; is_printing++) { /* the first run maps the workspace */
        cbp_team team;
        cbp_init_team(&team);
        cbp_execute_job(&job, &team, 0, 1);
    }
    putchar('\n');
    return 0;
}
