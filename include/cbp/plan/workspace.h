/* A workspace: the memory that a plan writes to. It holds nothing between jobs. */
#ifndef CBP_PLAN_WORKSPACE_H
#define CBP_PLAN_WORKSPACE_H

#include "plan.h"

typedef struct cbp_workspace {
    double *shard_losses;
    double *block_squares; /* the sum of each block's squared weights */
    char *rounded_theta;   /* NULL unless theta needs rounding */
    char *tiles;
    char *partials;       /* one per shard */
    double *flushed_sums; /* if sums are flushed: one per shard or one per worker */

    /* Each worker's scratch memory: a panel, then two block buffers. */
    char *scratch;
    cbp_int scratch_bytes;
} cbp_workspace;

/* Whether each shard has float64 sums of its own. Otherwise it uses those of its worker. */
CBP_INLINE int cbp_flushes_by_shard(const cbp_schedule *schedule)
{
    return schedule->uses_rounds || schedule->shard_count <= schedule->worker_count;
}

/* Returns the bytes that `plan` needs. Unless `memory` is NULL, it has that many, starts a cache
 * line, and is divided into `workspace`. */
CBP_INLINE size_t cbp_lay_out_workspace(cbp_workspace *workspace, char *memory,
                                        const cbp_plan *plan, const cbp_request *request)
{
    const cbp_schedule *schedule = &plan->schedule;
    const cbp_int size = cbp_get_type_size(request->real_type), double_size = sizeof(double);
    const cbp_int square_count = cbp_has_flag(request, CBP_COMPUTES_COST) ? plan->block_count : 0;
    const cbp_int flushed_count = !schedule->flushes_sums          ? 0
                                  : cbp_flushes_by_shard(schedule) ? schedule->shard_count
                                                                   : schedule->worker_count;
    const cbp_int scratch_bytes = CBP_PANEL_BYTES + 2 * plan->block_size * size;
    cbp_int total = 0;

    const cbp_int losses = cbp_reserve(&total, schedule->shard_count * double_size, CBP_CACHE_LINE);
    const cbp_int squares = cbp_reserve(&total, square_count * double_size, CBP_CACHE_LINE);
    const cbp_int theta =
        cbp_reserve(&total, plan->rounds_theta ? plan->param_count * size : 0, CBP_CACHE_LINE);
    const cbp_int tiles =
        cbp_reserve(&total, schedule->tile_count * plan->tile.size * size, CBP_CACHE_LINE);
    const cbp_int partials =
        cbp_reserve(&total, schedule->shard_count * plan->partial_size * size, CBP_CACHE_LINE);
    const cbp_int flushed =
        cbp_reserve(&total, flushed_count * plan->partial_size * double_size, CBP_CACHE_LINE);
    const cbp_int scratch =
        cbp_reserve(&total, schedule->worker_count * scratch_bytes, CBP_CACHE_LINE);
    if (memory) {
        workspace->shard_losses = (double *)(void *)(memory + losses);
        workspace->block_squares = (double *)(void *)(memory + squares);
        workspace->rounded_theta = plan->rounds_theta ? memory + theta : NULL;
        workspace->tiles = memory + tiles;
        workspace->partials = memory + partials;
        workspace->flushed_sums = (double *)(void *)(memory + flushed);
        workspace->scratch = memory + scratch;
        workspace->scratch_bytes = scratch_bytes;
    }
    return (size_t)total;
}

#endif
