/* The phases of a plan, and how each divides its work into independent items. */
#ifndef CBP_PLAN_PHASE_H
#define CBP_PLAN_PHASE_H

#include "matrix_patches.h"

/* One run of a stage. All of its items finish before the next phase starts. */
typedef struct cbp_phase {
    cbp_stage stage;
    cbp_int round, layer_index;
    cbp_int item_count; /* may be 0 */
    /* In a stage that divides tiles, each has row_parts x unit_parts items. */
    cbp_int row_parts, unit_parts;
} cbp_phase;

/* The parts into which to divide `size` rows or units of each of `piece_count` pieces of work:
 * enough to occupy every worker, and then for load balance as long as the parts stay efficient. */
CBP_INLINE cbp_int cbp_count_parts(const cbp_schedule *schedule, cbp_int piece_count, cbp_int size)
{
    if (piece_count >= schedule->item_target) return 1;
    const cbp_int required = cbp_ceil_div(schedule->worker_count, piece_count);
    const cbp_int balanced =
        cbp_min(cbp_ceil_div(schedule->item_target, piece_count), size / CBP_MIN_PART_SIZE);
    return cbp_min(cbp_max(required, balanced), cbp_ceil_div(size, CBP_GROUP_SIZE));
}

/* The parts of layer 0's units in each k partition. */
CBP_INLINE cbp_int cbp_count_k_partition_parts(const cbp_plan *plan)
{
    const cbp_schedule *schedule = &plan->schedule;
    return schedule->splits_layers
               ? cbp_count_parts(schedule, schedule->k_partition_count, plan->layers[0].unit_count)
               : 1;
}

/* Whether X is converted in a phase of its own, because several items read each part of it. */
CBP_INLINE int cbp_has_load_stage(const cbp_plan *plan)
{
    return plan->schedule.splits_layers && !plan->reads_x_in_place &&
           (!plan->schedule.k_partition_count || cbp_count_k_partition_parts(plan) > 1);
}

/* Divides layer l of each tile, in the forward or the backward stage. */
CBP_LOCAL void cbp_divide_layer(cbp_phase *phase, const cbp_plan *plan, cbp_int l)
{
    const cbp_schedule *schedule = &plan->schedule;
    const cbp_layer *weights = &plan->layers[phase->stage == CBP_STAGE_FORWARD ? l : l + 1];
    const int adds_k_partitions = weights == plan->layers && schedule->k_partition_count;
    if (!adds_k_partitions && weights->input_count * weights->unit_count >= CBP_MIN_SPLIT_WEIGHTS)
        phase->unit_parts =
            cbp_count_parts(schedule, schedule->tile_count, plan->layers[l].unit_count);
    phase->row_parts =
        cbp_count_parts(schedule, schedule->tile_count * phase->unit_parts, schedule->tile_rows);
    phase->item_count = schedule->tile_count * phase->row_parts * phase->unit_parts;
}

CBP_INLINE cbp_phase cbp_make_phase(const cbp_plan *plan, const cbp_request *request,
                                    const cbp_stage stage, cbp_int round, cbp_int layer_index)
{
    const cbp_schedule *schedule = &plan->schedule;
    const int computes_cost = cbp_has_flag(request, CBP_COMPUTES_COST);
    cbp_phase phase = {stage, round, layer_index, 0, 1, 1};
    if (stage == CBP_STAGE_ROUND_THETA) {
        phase.item_count = plan->rounds_theta ? schedule->item_target : 0;
    } else if (stage == CBP_STAGE_K_PARTITIONS) {
        if (schedule->k_partition_count) phase.unit_parts = cbp_count_k_partition_parts(plan);
        phase.item_count = schedule->k_partition_count * phase.unit_parts;
    } else if (stage == CBP_STAGE_FORWARD || stage == CBP_STAGE_BACKWARD) {
        cbp_divide_layer(&phase, plan, layer_index);
    } else if (stage == CBP_STAGE_ACCUMULATE) {
        const cbp_int patch_count = request->operation->accumulate_patch ? plan->patch_count : 1;
        phase.item_count =
            schedule->uses_rounds && computes_cost ? schedule->shard_count * patch_count : 0;
    } else if (stage == CBP_STAGE_MATRIX) {
        cbp_matrix_patch patch;
        phase.item_count =
            request->normal_matrix ? cbp_find_matrix_patch(plan, request, -1, &patch) : 0;
    } else if (stage == CBP_STAGE_WEIGHTS) {
        phase.item_count = computes_cost ? schedule->item_target : 0;
    } else if (stage == CBP_STAGE_OUTPUTS ||
               (stage == CBP_STAGE_ROWS && !cbp_divides_tiles(schedule))) {
        phase.item_count = schedule->shard_count;
    } else if (stage == CBP_STAGE_ROWS || cbp_has_load_stage(plan)) {
        phase.row_parts = cbp_count_parts(schedule, schedule->tile_count, schedule->tile_rows);
        phase.item_count = schedule->tile_count * phase.row_parts;
    }
    return phase;
}

#endif
