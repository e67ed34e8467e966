/* The schedule of a job: its shards, tile size, workers, and the tasks of each stage.
 *
 * Every decision that affects the order of a sum follows from the problem's shape alone, so neither
 * the number of workers nor their timing changes a bit of the result. */
#ifndef CBP_PLAN_SCHEDULE_H
#define CBP_PLAN_SCHEDULE_H

#include "../base/tuning.h"
#include "request.h"

/* The stages in order. Most jobs have only the rows stage and the weights stage. Those from loading
 * to accumulation run once per round, and the forward and backward stages once per layer. Each run
 * of a stage is a phase, whose work items are independent. */
typedef enum cbp_stage {
    CBP_STAGE_ROUND_THETA,  /* an item rounds a part of a float64 theta to float32 */
    CBP_STAGE_LOAD,         /* an item converts some rows of X into a tile */
    CBP_STAGE_K_PARTITIONS, /* an item multiplies all rows by some inputs' weights in layer 0 */
    CBP_STAGE_FORWARD,      /* an item computes some units of one layer, for some rows of a tile */
    CBP_STAGE_OUTPUTS,      /* an item computes a shard's outputs for the loss callback */
    CBP_STAGE_ROWS,         /* an item runs the operation on a shard, or on some rows of a tile */
    CBP_STAGE_BACKWARD,     /* as the forward stage, for the layer's delta */
    CBP_STAGE_ACCUMULATE,   /* an item adds a shard's tiles to one patch of its partial sum */
    CBP_STAGE_MATRIX,       /* an item adds all rows to one patch of the normal matrix */
    CBP_STAGE_WEIGHTS /* an item completes the gradient and penalty of some blocks of weights */
} cbp_stage;

/* There are three ways to divide the work. The last two give the same bits.
 *
 * Shared tile  All rows are in one tile, which the workers divide. The weights stage computes each
 *              block's gradient directly from it.
 * Shards       A worker passes a shard of the rows through its own tile, and adds each tile's
 *              gradient to the shard's partial sum. The weights stage adds those sums in order.
 *              With a loss callback, each tile has memory of its own.
 * Rounds       For more workers than the shards can occupy. Each round takes the next few tiles of
 *              every shard. The workers divide those, and then the additions to the sums. */
typedef struct cbp_schedule {
    int worker_count;
    int shares_tile, uses_rounds;
    /* The workers divide each layer's units too, in the forward and backward stages. */
    int splits_layers;
    int flushes_sums;    /* a shard is so long that its float32 sums pass through float64 */
    cbp_int shard_count; /* 0 with a shared tile */
    cbp_int tile_rows, tile_count;
    cbp_int round_count, tiles_per_shard; /* the latter in memory at once */
    cbp_int k_partition_count;
    cbp_int item_target; /* the work items that a phase should have */
    double cycles;       /* the estimated cost of the whole job on one thread */
    double row_cycles;
    cbp_int prefetch_rate; /* 1/256 bytes of X per vector multiply-add */
} cbp_schedule;

/* Whether several workers work on each tile. */
CBP_INLINE int cbp_divides_tiles(const cbp_schedule *schedule)
{
    return schedule->shares_tile || schedule->uses_rounds;
}

typedef struct cbp_cost_estimate {
    double weight_bytes, row_bytes; /* row_bytes is the size of one row in a tile */
    double row_cycles, shard_cycles;
} cbp_cost_estimate;

CBP_LOCAL cbp_cost_estimate cbp_estimate_costs(const cbp_request *request, cbp_int param_count)
{
    const cbp_net *net = &request->net;
    const double size = (double)cbp_get_type_size(request->real_type);
    const double lanes = (double)request->lane_count, units = (double)cbp_count_units(net);
    const int has_dense_rows = !request->x.indices || request->x_tangent ||
                               cbp_has_flag(request, CBP_DIFFERENTIATES_INPUTS);
    double inputs = net->sizes[0], fma_count = (double)param_count, unread_bytes = 0;
    double row_reals = (has_dense_rows ? inputs : 0) + 2 * units;
    if (cbp_has_flag(request, CBP_PROPAGATES_TANGENTS))
        row_reals += (cbp_has_flag(request, CBP_SECOND_ORDER) ? 5 : 1) * units;
    for (int l = 0; l < net->n_layers - 2; l++)
        if (cbp_needs_derivative_buffer(request, l)) row_reals += net->sizes[l + 1];
    if (request->model && request->x.encoding) row_reals += (double)request->x.column_count;

    cbp_cost_estimate costs;
    costs.weight_bytes = fma_count * size;
    costs.row_bytes = row_reals * size;
    if (request->x.indices) {
        inputs = request->x.stored_per_row;
        const double unread_weights = (net->sizes[0] - inputs) * net->sizes[1];
        fma_count +=
            CBP_SPARSE_EXTRA_COST * inputs * (net->sizes[1] + CBP_SPARSE_ENTRY_COST * lanes) -
            unread_weights;
        unread_bytes =
            fmax(0, unread_weights - (double)request->batch.row_count * inputs * net->sizes[1]) *
            size;
    }
    costs.row_cycles = (fma_count * request->operation->count_passes(net) / CBP_FMA_PER_CYCLE +
                        CBP_ACTIVATION_CYCLES * units + CBP_INPUT_CYCLES * inputs) /
                       lanes;
    if (request->normal_matrix)
        costs.row_cycles += CBP_NORMAL_MATRIX_SHARE * (double)param_count * (double)param_count /
                            CBP_FMA_PER_CYCLE / lanes;
    if (request->model) costs.row_cycles *= request->model->n_members;
    costs.shard_cycles = CBP_TASK_CYCLES;
    if (cbp_has_flag(request, CBP_COMPUTES_COST))
        costs.shard_cycles += (costs.weight_bytes - unread_bytes) / CBP_PARTIAL_BYTES_PER_CYCLE;
    return costs;
}

/* The largest power of two whose partial sums are cheap enough, in time and in memory. */
CBP_LOCAL cbp_int cbp_count_shards(const cbp_request *request, const cbp_cost_estimate *costs)
{
    const cbp_int row_count = request->batch.row_count;
    const cbp_int limit = cbp_min(CBP_MAX_SHARDS, cbp_ceil_div(row_count, CBP_GROUP_SIZE));
    if (request->overrides.shard_count > 0) return cbp_min(request->overrides.shard_count, limit);
    const double work_ratio = (double)row_count * costs->row_cycles / costs->shard_cycles;
    const double partial_bytes = cbp_has_flag(request, CBP_COMPUTES_COST) ? costs->weight_bytes : 0;
    cbp_int shard_count = 1;
    for (int count = 2; count <= limit; count *= 2) {
        const int min_ratio = count <= CBP_FEW_SHARDS    ? CBP_FEW_SHARDS_WORK_RATIO
                              : count <= CBP_MANY_SHARDS ? CBP_MANY_SHARDS_WORK_RATIO
                                                         : CBP_EXTRA_SHARDS_WORK_RATIO;
        const double budget =
            count <= CBP_GUARANTEED_SHARDS ? CBP_GUARANTEED_PARTIAL_BUDGET : CBP_PARTIAL_BUDGET;
        if (work_ratio < count * min_ratio || count * partial_bytes > budget) break;
        shard_count = count;
    }
    return shard_count;
}

/* The parts into which a shared tile's first layer is divided along its inputs, or 0 for none. Each
 * worker then reads only the weights whose gradient it will compute. */
CBP_LOCAL cbp_int cbp_count_k_partitions(const cbp_request *request)
{
    const cbp_int input_count = request->net.sizes[0], size = cbp_get_type_size(request->real_type);
    const cbp_int min_inputs =
        cbp_max(request->bound ? 0 : request->batch.row_count, CBP_K_PARTITION_SPLIT_INPUTS);
    cbp_int count = 1;
    if (request->overrides.k_partition_count > 0)
        count = cbp_min(cbp_min(request->overrides.k_partition_count, CBP_MAX_K_PARTITIONS),
                        input_count / CBP_GROUP_SIZE);
    else if (input_count * request->net.sizes[1] * size >= CBP_MIN_K_PARTITIONED_BYTES)
        while (count < CBP_MAX_K_PARTITIONS && count * min_inputs <= input_count) count *= 2;
    return count > 1 ? count : 0;
}

CBP_LOCAL cbp_int cbp_count_useful_workers(const cbp_request *request, double cycles)
{
    const double useful = cycles / request->cycles_per_worker;
    if (request->overrides.parallelize == CBP_NEVER) return 1;
    if (request->overrides.parallelize == CBP_ALWAYS || useful >= request->max_workers)
        return request->max_workers;
    return cbp_max(1, (cbp_int)useful);
}

/* The rate that spreads the next tile's X evenly over the products of the current tile. */
CBP_LOCAL cbp_int cbp_compute_prefetch_rate(const cbp_request *request, cbp_int param_count,
                                            int shares_tile)
{
    const double inputs = request->net.sizes[0];
    const double row_bytes = inputs * (double)cbp_get_type_size(request->x.type);
    const double passes = cbp_has_flag(request, CBP_SUMS_GRADIENT) && !shares_tile ? 2 : 1;
    const double fma_count = passes * (double)param_count + inputs * CBP_TRANSPOSE_COST;
    return 1 + (cbp_int)(256 * CBP_PREFETCH_SPEEDUP * row_bytes * (double)request->lane_count /
                         fma_count);
}

/* The rows of a tile that one worker fills, and of one that all share. */
CBP_INLINE cbp_int cbp_limit_tile_rows(const cbp_cost_estimate *costs, int is_shared)
{
    const cbp_int preferred = is_shared ? CBP_MAX_SHARED_ROWS
                              : costs->weight_bytes > CBP_CACHED_WEIGHT_BYTES
                                  ? CBP_LARGE_NET_TILE_ROWS
                              : costs->row_bytes < CBP_TINY_ROW_BYTES   ? CBP_TINY_TILE_ROWS
                              : costs->row_bytes < CBP_NARROW_ROW_BYTES ? CBP_NARROW_TILE_ROWS
                                                                        : CBP_WIDE_TILE_ROWS;
    if ((double)preferred * costs->row_bytes <= CBP_TILE_BUDGET) return preferred;
    return cbp_max(1, (cbp_int)(CBP_TILE_BUDGET / costs->row_bytes) / CBP_GROUP_SIZE) *
           CBP_GROUP_SIZE;
}

/* Whether a long job's rows alone would make tasks that are too small for its layers. */
CBP_INLINE int cbp_lacks_rows(const cbp_schedule *schedule, const cbp_request *request,
                              cbp_int param_count, cbp_int row_count)
{
    return schedule->cycles > CBP_SHORT_JOB_CYCLES && schedule->worker_count > 1 &&
           param_count >= CBP_WIDE_LAYER_WEIGHTS * (cbp_int)(request->net.n_layers - 1) &&
           row_count < CBP_MIN_UNSPLIT_ROWS * schedule->item_target;
}

CBP_INLINE void cbp_set_worker_count(cbp_schedule *schedule, cbp_int worker_count)
{
    const int should_balance = worker_count > 1 && schedule->cycles > CBP_SHORT_JOB_CYCLES;
    schedule->worker_count = (int)worker_count;
    schedule->item_target = worker_count * (should_balance ? CBP_TASKS_PER_WORKER : 1);
}

/* The tiles of the longest shard. */
CBP_INLINE cbp_int cbp_count_shard_tiles(const cbp_schedule *schedule, cbp_int group_count)
{
    return cbp_ceil_div(cbp_ceil_div(group_count, schedule->shard_count) * CBP_GROUP_SIZE,
                        schedule->tile_rows);
}

/* Chooses the tiles of each round. */
CBP_LOCAL void cbp_schedule_rounds(cbp_schedule *schedule, const cbp_request *request,
                                   const cbp_cost_estimate *costs)
{
    if (!request->bound && request->overrides.parallelize != CBP_ALWAYS &&
        schedule->cycles < CBP_ROUND_WORKER_CYCLES * schedule->worker_count)
        cbp_set_worker_count(schedule,
                             cbp_max(1, (cbp_int)(schedule->cycles / CBP_ROUND_WORKER_CYCLES)));
    const cbp_int worker_count = schedule->worker_count, shard_count = schedule->shard_count;
    const cbp_int group_count = cbp_ceil_div(request->batch.row_count, CBP_GROUP_SIZE);
    const cbp_int shard_tiles = cbp_count_shard_tiles(schedule, group_count);
    const double tile_bytes = (double)cbp_limit_tile_rows(costs, 0) * costs->row_bytes;
    const cbp_int tile_target =
        worker_count *
        (cbp_int)fmax(1, fmin(CBP_TASKS_PER_WORKER, CBP_ROUND_BYTES_PER_WORKER / tile_bytes));
    schedule->round_count = cbp_ceil_div(shard_tiles, cbp_ceil_div(tile_target, shard_count));
    schedule->tiles_per_shard = cbp_ceil_div(shard_tiles, schedule->round_count);
    schedule->tile_count = shard_count * schedule->tiles_per_shard;
    if (request->bound) schedule->tile_count = cbp_min(group_count, tile_target) + shard_count;
}

/* Completes the schedule of a job without a shared tile, given its useful workers. */
CBP_LOCAL void cbp_schedule_shards(cbp_schedule *schedule, const cbp_request *request,
                                   const cbp_cost_estimate *costs, cbp_int shard_count,
                                   int lacks_rows)
{
    const cbp_int row_count = request->batch.row_count,
                  group_count = cbp_ceil_div(row_count, CBP_GROUP_SIZE);
    const cbp_int max_tile_rows = cbp_limit_tile_rows(costs, 0),
                  worker_count = schedule->worker_count;
    const int computes_cost = cbp_has_flag(request, CBP_COMPUTES_COST);
    const int is_long = worker_count > 1 && schedule->cycles > CBP_SHORT_JOB_CYCLES &&
                        (double)max_tile_rows * costs->row_cycles >= CBP_MIN_ROUND_TILE_CYCLES;
    const int lacks_shards = shard_count < 2 * worker_count ||
                             (shard_count < schedule->item_target && shard_count % worker_count);
    schedule->uses_rounds =
        cbp_needs_private_tiles(request) ? 0
        : request->bound
            ? request->bound == CBP_BOUND_ROUNDS && is_long
            : cbp_resolve_choice(request->overrides.use_rounds,
                                 is_long && (computes_cost ? lacks_shards : lacks_rows));

    /* A sparse gradient spends most of its time in the weights stage, which any number can share.
     */
    if (!schedule->uses_rounds && !(request->x.indices && computes_cost))
        cbp_set_worker_count(schedule, cbp_min(worker_count, shard_count));
    if (!computes_cost && !request->overrides.shard_count) {
        const int should_balance =
            schedule->worker_count > 1 &&
            row_count > CBP_BALANCED_TILES * schedule->worker_count * max_tile_rows;
        const cbp_int balanced_count =
            cbp_max(schedule->item_target,
                    schedule->worker_count * (should_balance ? CBP_TASKS_PER_WORKER : 1));
        shard_count =
            cbp_min(balanced_count,
                    schedule->uses_rounds ? cbp_ceil_div(row_count, max_tile_rows) : shard_count);
    }
    /* Rounds never have more shards than this. */
    if (request->bound && schedule->uses_rounds)
        shard_count = cbp_min(shard_count, schedule->item_target);
    const cbp_int fewest_shards = request->bound ? 1 : shard_count;
    schedule->shard_count = shard_count;
    schedule->flushes_sums =
        request->real_type == CBP_F32 && row_count / fewest_shards > CBP_FLUSH_ROWS;
    schedule->tile_rows =
        cbp_min(max_tile_rows, cbp_ceil_div(group_count, fewest_shards) * CBP_GROUP_SIZE);
    schedule->tile_count = schedule->worker_count;
    if (schedule->uses_rounds) cbp_schedule_rounds(schedule, request, costs);
    if (!request->loss_callback) return;
    schedule->tiles_per_shard = cbp_count_shard_tiles(schedule, group_count);
    schedule->tile_count = shard_count * schedule->tiles_per_shard;
}

CBP_LOCAL void cbp_make_schedule(cbp_schedule *schedule, const cbp_request *request,
                                 cbp_int param_count)
{
    const cbp_cost_estimate costs = cbp_estimate_costs(request, param_count);
    const cbp_int row_count = request->batch.row_count,
                  shard_count = cbp_count_shards(request, &costs);
    const cbp_int shared_rows = cbp_limit_tile_rows(&costs, !request->model);
    const int computes_cost = cbp_has_flag(request, CBP_COMPUTES_COST),
              is_sparse = request->x.indices != NULL;
    const int can_split_layers =
        !is_sparse && !request->model &&
        !cbp_has_flag(request, CBP_DIFFERENTIATES_INPUTS | CBP_PROPAGATES_TANGENTS);

    cbp_zero_struct(schedule, sizeof *schedule);
    schedule->round_count = schedule->tiles_per_shard = schedule->tile_count = 1;
    schedule->row_cycles = costs.row_cycles;
    schedule->cycles = (double)row_count * costs.row_cycles;
    if (computes_cost || !is_sparse)
        schedule->cycles += costs.weight_bytes / CBP_WEIGHT_BYTES_PER_CYCLE;
    cbp_set_worker_count(schedule, cbp_count_useful_workers(request, schedule->cycles));

    const int is_large = costs.weight_bytes > CBP_CACHED_WEIGHT_BYTES;
    /* Without a cost there are no sums to order, so the worker count may decide. */
    const int has_few_rows =
        computes_cost ? (double)row_count * costs.row_bytes <
                            CBP_SHARED_TILE_WEIGHT_RATIO * costs.weight_bytes
                      : is_large && row_count < CBP_MIN_UNSPLIT_ROWS * schedule->worker_count;
    const int can_share_tile = !(is_sparse && computes_cost) && row_count <= shared_rows &&
                               !cbp_needs_private_tiles(request);
    schedule->shares_tile =
        request->bound ? request->bound == CBP_BOUND_SHARED_TILE
                       : can_share_tile && cbp_resolve_choice(request->overrides.share_tile,
                                                              shard_count == 1 || has_few_rows);
    if (schedule->shares_tile) {
        schedule->tile_rows = cbp_min(shared_rows, row_count);
        schedule->k_partition_count =
            computes_cost && !request->x.encoding ? cbp_count_k_partitions(request) : 0;
    } else {
        cbp_schedule_shards(schedule, request, &costs, shard_count,
                            can_split_layers &&
                                cbp_lacks_rows(schedule, request, param_count, row_count));
    }

    const cbp_int round_rows = schedule->tile_count * schedule->tile_rows;
    const int has_idle_workers =
        is_large && schedule->worker_count > 1 &&
        (double)(cbp_round_up(cbp_ceil_div(round_rows, schedule->worker_count), CBP_GROUP_SIZE) *
                 schedule->worker_count) > CBP_MAX_ROW_IMBALANCE * (double)round_rows;
    schedule->splits_layers =
        can_split_layers && cbp_divides_tiles(schedule) &&
        cbp_resolve_choice(request->overrides.split_layers,
                           has_idle_workers ||
                               cbp_lacks_rows(schedule, request, param_count, round_rows));
    schedule->prefetch_rate =
        cbp_compute_prefetch_rate(request, param_count, schedule->shares_tile);
}

/* The rows of one job with a loss callback, which keeps all of their tiles in memory. */
CBP_LOCAL cbp_int cbp_count_callback_rows(const cbp_request *request)
{
    const cbp_cost_estimate costs =
        cbp_estimate_costs(request, (cbp_int)cbp_count_params(&request->net));
    const double bytes =
        fmax(CBP_CALLBACK_BLOCK_BYTES, CBP_CALLBACK_WEIGHT_RATIO * costs.weight_bytes);
    const cbp_int row_count = request->batch.row_count;
    const cbp_int block_count = (cbp_int)ceil((double)row_count * costs.row_bytes / bytes);
    return cbp_min(row_count, cbp_round_up(cbp_ceil_div(row_count, block_count), CBP_GROUP_SIZE));
}

/* Consecutive rows, inputs or units. */
typedef struct cbp_range {
    cbp_int first, count;
} cbp_range;

/* Part `index` of `part_count` nearly equal parts of `size` elements, in whole groups. It may be
 * empty.
 */
CBP_INLINE cbp_range cbp_divide_range(cbp_int size, cbp_int index, cbp_int part_count)
{
    cbp_range range = {0, size};
    if (part_count == 1) return range;
    const int64_t group_count = cbp_ceil_div(size, CBP_GROUP_SIZE), n = part_count;
    range.first = cbp_min((cbp_int)((group_count * index + n - 1) / n) * CBP_GROUP_SIZE, size);
    range.count =
        cbp_min((cbp_int)((group_count * (index + 1) + n - 1) / n) * CBP_GROUP_SIZE, size) -
        range.first;
    return range;
}

#endif
